CREATE TABLE requests (
  ts TIMESTAMP_LTZ(3), client STRING, `bytes` BIGINT,
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}requests', ${source});

CREATE TABLE results (
  window_start TIMESTAMP_LTZ(3), client STRING, hits BIGINT, `bytes` BIGINT
) WITH (${sink});

INSERT INTO results
SELECT window_start, client, count(*), sum(`bytes`)
FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, client;
