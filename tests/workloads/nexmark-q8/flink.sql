CREATE TABLE person (
  id BIGINT, name STRING, date_time BIGINT,
  ts AS TO_TIMESTAMP_LTZ(date_time, 3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}person', ${source});

CREATE TABLE auction (
  seller BIGINT, date_time BIGINT,
  ts AS TO_TIMESTAMP_LTZ(date_time, 3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}auction', ${source});

CREATE TABLE results (
  window_start TIMESTAMP_LTZ(3), id BIGINT, name STRING
) WITH (${sink});

INSERT INTO results
SELECT p.window_start, p.id, p.name
FROM (SELECT window_start, window_end, id, name
      FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(ts), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, id, name) AS p
JOIN (SELECT window_start, window_end, seller
      FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, seller) AS a
  ON p.window_start = a.window_start AND p.window_end = a.window_end AND p.id = a.seller;
