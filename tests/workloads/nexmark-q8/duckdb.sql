WITH person AS (
  SELECT *
  FROM read_json('person.jsonl', format = 'newline_delimited',
                 columns = {id: 'BIGINT', name: 'VARCHAR', date_time: 'BIGINT'})
), auction AS (
  SELECT *
  FROM read_json('auction.jsonl', format = 'newline_delimited',
                 columns = {seller: 'BIGINT', date_time: 'BIGINT'})
)
SELECT DISTINCT epoch_ms(person.date_time // 10000 * 10000) AS window_start, id, name
FROM person SEMI JOIN auction ON id = seller AND person.date_time // 10000 = auction.date_time // 10000
