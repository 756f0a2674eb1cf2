WITH recent AS (
  SELECT time_bucket(INTERVAL 5 MINUTE, ts) AS window_start, topic, tag, count(*) AS posts
  FROM read_json('events.jsonl', format = 'newline_delimited',
                 columns = {ts: 'TIMESTAMP', kind: 'VARCHAR', page: 'BIGINT', tag: 'VARCHAR'})
  JOIN read_json('pages.jsonl', format = 'newline_delimited', columns = {page: 'BIGINT', topic: 'VARCHAR'}) USING (page)
  WHERE kind = 'post'
  GROUP BY ALL
), scored AS (
  SELECT *, (100 * 12 * posts // (sum(posts) OVER last_hour + 120))::BIGINT AS score
  FROM recent
  WINDOW last_hour AS (PARTITION BY topic, tag ORDER BY window_start RANGE INTERVAL 55 MINUTE PRECEDING)
)
SELECT * FROM scored QUALIFY row_number() OVER (PARTITION BY window_start, topic ORDER BY score DESC, tag) <= 3
