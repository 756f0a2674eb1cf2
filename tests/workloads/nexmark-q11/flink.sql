CREATE TABLE bid (
  bidder BIGINT, date_time BIGINT,
  ts AS TO_TIMESTAMP_LTZ(date_time, 3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}bid', ${source});

CREATE TABLE results (
  bidder BIGINT, bids BIGINT, window_start TIMESTAMP_LTZ(3), window_end TIMESTAMP_LTZ(3)
) WITH (${sink});

INSERT INTO results
SELECT bidder, count(*), window_start, window_end
FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;
