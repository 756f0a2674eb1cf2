CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING,
  ts AS TO_TIMESTAMP_LTZ(date_time, 3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}bid', ${source});

CREATE TABLE results (
  window_end TIMESTAMP_LTZ(3), auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP_LTZ(3), extra STRING
) WITH (${sink});

INSERT INTO results
SELECT window_end, auction, bidder, price, TO_TIMESTAMP_LTZ(date_time, 3), extra
FROM (SELECT *, row_number() OVER (PARTITION BY window_start, window_end
                                   ORDER BY price DESC, date_time, auction, bidder) AS place
      FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '10' SECOND)))
WHERE place = 1;
