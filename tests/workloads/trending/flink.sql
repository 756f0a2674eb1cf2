CREATE TABLE events (
  ts TIMESTAMP_LTZ(3), kind STRING, page BIGINT, tag STRING,
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('topic' = '${prefix}events', ${source});

CREATE TABLE results (
  window_start TIMESTAMP_LTZ(3), topic STRING, tag STRING, posts BIGINT, score BIGINT
) WITH (${sink});

-- page_topic looks a page up in a copy of `pages` in memory.
CREATE VIEW joined AS
SELECT * FROM (SELECT ts, page_topic(page) AS topic, tag FROM events WHERE kind = 'post') WHERE topic IS NOT NULL;

CREATE VIEW recent AS
SELECT window_time AS ts, topic, tag, count(*) AS posts
FROM TABLE(TUMBLE(TABLE joined, DESCRIPTOR(ts), INTERVAL '5' MINUTE))
GROUP BY window_start, window_end, window_time, topic, tag;

-- A window join needs the same windows on both sides, so the last hour is summed from the five-minute counts.
CREATE VIEW scored AS
SELECT ts, topic, tag, posts, 100 * 12 * posts / (sum(posts) OVER last_hour + 120) AS score
FROM recent
WINDOW last_hour AS (PARTITION BY topic, tag ORDER BY ts RANGE BETWEEN INTERVAL '55' MINUTE PRECEDING AND CURRENT ROW);

INSERT INTO results
SELECT window_start, topic, tag, posts, score
FROM (SELECT *, row_number() OVER (PARTITION BY window_start, window_end, topic ORDER BY score DESC, tag) AS place
      FROM TABLE(TUMBLE(TABLE scored, DESCRIPTOR(ts), INTERVAL '5' MINUTE)))
WHERE place <= 3;
