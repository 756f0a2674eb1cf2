WITH bid AS (
  SELECT *
  FROM read_json('bid.jsonl', format = 'newline_delimited',
                 columns = {auction: 'BIGINT', price: 'BIGINT'})
)
SELECT auction, price FROM bid WHERE auction % 123 = 0
