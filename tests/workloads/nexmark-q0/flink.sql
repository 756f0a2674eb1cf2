CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING
) WITH ('topic' = '${prefix}bid', ${source});

CREATE TABLE results (
  auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP_LTZ(3), extra STRING
) WITH (${sink});

INSERT INTO results
SELECT auction, bidder, price, TO_TIMESTAMP_LTZ(date_time, 3), extra FROM bid;
