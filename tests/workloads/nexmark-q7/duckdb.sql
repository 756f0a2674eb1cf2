WITH bid AS (
  SELECT *
  FROM read_json('bid.jsonl', format = 'newline_delimited',
                 columns = {auction: 'BIGINT', bidder: 'BIGINT', price: 'BIGINT', date_time: 'BIGINT', extra: 'VARCHAR'})
)
SELECT epoch_ms((bid.date_time // 10000 + 1) * 10000) AS window_end, auction, bidder, price,
       epoch_ms(bid.date_time) AS date_time, extra
FROM bid
QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY price DESC, bid.date_time, auction, bidder) = 1
