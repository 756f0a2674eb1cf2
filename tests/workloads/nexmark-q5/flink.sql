CREATE TABLE bid (
  auction BIGINT, date_time BIGINT,
  ts AS TO_TIMESTAMP_LTZ(date_time, 3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}bid', ${source});

CREATE TABLE results (
  window_end TIMESTAMP_LTZ(3), auction BIGINT, bids BIGINT
) WITH (${sink});

INSERT INTO results
SELECT window_end, auction, bids
FROM (SELECT *, row_number() OVER (PARTITION BY window_start, window_end ORDER BY bids DESC, auction) AS place
      FROM (SELECT window_start, window_end, auction, count(*) AS bids
            FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY window_start, window_end, auction))
WHERE place = 1;
