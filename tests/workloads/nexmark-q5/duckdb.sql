WITH bid AS (
  SELECT *
  FROM read_json('bid.jsonl', format = 'newline_delimited',
                 columns = {auction: 'BIGINT', date_time: 'BIGINT'})
), slices AS (
  SELECT date_time // 2000 AS slice, auction, count(*) AS bids FROM bid GROUP BY ALL
), windows AS (
  SELECT epoch_ms((slice + later) * 2000) AS window_end, auction, sum(bids)::BIGINT AS bids
  FROM slices, range(1, 6) AS steps (later)
  GROUP BY ALL
)
SELECT * FROM windows QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY bids DESC, auction) = 1
