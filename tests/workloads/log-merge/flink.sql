CREATE TABLE queries (
  ts TIMESTAMP_LTZ(3), id BIGINT, market STRING, query STRING,
  WATERMARK FOR ts AS ts - INTERVAL '30' SECOND
) WITH ('topic' = '${prefix}queries', ${source});

CREATE TABLE clicks (
  ts TIMESTAMP_LTZ(3), query_id BIGINT, `position` BIGINT,
  WATERMARK FOR ts AS ts - INTERVAL '30' SECOND
) WITH ('topic' = '${prefix}clicks', ${source});

CREATE TABLE results (
  ts TIMESTAMP_LTZ(3), id BIGINT, market STRING, query STRING, clicked_at TIMESTAMP_LTZ(3), `position` BIGINT
) WITH (${sink});

INSERT INTO results
SELECT q.ts, q.id, q.market, q.query, CAST(c.ts AS TIMESTAMP_LTZ(3)), c.`position`
FROM queries AS q
LEFT JOIN clicks AS c ON q.id = c.query_id AND c.ts BETWEEN q.ts AND q.ts + INTERVAL '10' MINUTE;
