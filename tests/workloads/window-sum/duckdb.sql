SELECT date_trunc('minute', ts) AS window_start, client, count(*) AS hits, sum(bytes)::BIGINT AS bytes
FROM read_json('requests.jsonl', format = 'newline_delimited',
               columns = {ts: 'TIMESTAMP', client: 'VARCHAR', bytes: 'BIGINT'})
GROUP BY ALL
