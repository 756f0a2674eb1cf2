WITH bid AS (
  SELECT *
  FROM read_json('bid.jsonl', format = 'newline_delimited',
                 columns = {bidder: 'BIGINT', date_time: 'BIGINT'})
), marked AS (
  SELECT *, coalesce(date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) >= 10000, true) AS is_first
  FROM bid
), numbered AS (
  SELECT *, sum(is_first::INT) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM marked
)
SELECT bidder, count(*) AS bids, epoch_ms(min(date_time)) AS window_start, epoch_ms(max(date_time) + 10000) AS window_end
FROM numbered
GROUP BY bidder, session
