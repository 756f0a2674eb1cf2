WITH bid AS (
  SELECT *
  FROM read_json('bid.jsonl', format = 'newline_delimited',
                 columns = {auction: 'BIGINT', bidder: 'BIGINT', price: 'BIGINT', date_time: 'BIGINT', extra: 'VARCHAR'})
)
SELECT auction, bidder, price, epoch_ms(date_time) AS date_time, extra FROM bid
