SELECT q.ts, q.id, q.market, q.query, c.ts AS clicked_at, c.position
FROM read_json('queries.jsonl', format = 'newline_delimited',
               columns = {ts: 'TIMESTAMP', id: 'BIGINT', market: 'VARCHAR', query: 'VARCHAR'}) AS q
LEFT JOIN read_json('clicks.jsonl', format = 'newline_delimited',
                    columns = {ts: 'TIMESTAMP', query_id: 'BIGINT', position: 'BIGINT'}) AS c
  ON q.id = c.query_id AND c.ts BETWEEN q.ts AND q.ts + INTERVAL 10 MINUTE
