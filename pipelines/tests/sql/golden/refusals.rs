//! Queries that cannot run on a stream. Each refusal names the node, the reason and a form that works.

use super::file;
use crate::harness::rig::plan;

/// A second node, for queries that read running totals.
const TOTALS: &str = "[nodes.totals]\nsql = \"SELECT k, count(*) AS n FROM events GROUP BY k\"\n";

#[track_caller]
fn refused(sql: &str, words: &[&str]) {
    let Err(error) = plan(&(file(sql, 1) + TOTALS)) else { panic!("accepted: {sql}") };
    let message = error.to_string();
    for word in ["node `out`"].iter().chain(words) {
        assert!(message.contains(word), "{sql}\nwas refused without {word:?}:\n{message}");
    }
}

#[test]
fn sorting_and_cutting_a_stream_with_no_end() {
    refused("SELECT k FROM events ORDER BY v", &["no end", "QUALIFY"]);
    refused("SELECT k FROM events LIMIT 10", &["no LIMIT", "QUALIFY"]);
    refused(
        "SELECT window_start, k, count(*) AS n FROM TUMBLE(events, ts, INTERVAL '1' MINUTE)
         GROUP BY window_start, k ORDER BY n DESC LIMIT 3",
        &["no LIMIT", "QUALIFY"],
    );
}

#[test]
fn a_join_that_would_keep_rows_for_ever() {
    for on in ["e.k = c.k", "e.k = c.k AND c.ts >= e.ts", "e.k = c.k AND c.ts < e.ts + INTERVAL '1' MINUTE"] {
        refused(&format!("SELECT e.v FROM events e JOIN clicks c ON {on}"), &["every row for ever", "BETWEEN"]);
    }
    refused("SELECT e.v FROM events e CROSS JOIN clicks c", &["every row for ever", "BETWEEN"]);
}

#[test]
fn a_look_up_that_keeps_the_tables_rows() {
    refused("SELECT e.v, t.team FROM events e FULL JOIN teams t ON e.k = t.k", &["never known to be unmatched"]);
}

#[test]
fn a_look_up_by_another_column_than_the_key() {
    refused("SELECT e.v, t.k FROM events e JOIN teams t ON e.k = t.team", &["the table's `key`"]);
}

#[test]
fn state_that_grows_with_no_window_to_end_it() {
    refused("SELECT DISTINCT k FROM events", &["DISTINCT", "for ever", "TUMBLE"]);
    refused("SELECT k FROM events UNION SELECT k FROM clicks", &["UNION without ALL", "for ever"]);
    refused("SELECT k, array_agg(v) AS vs FROM events GROUP BY k", &["`array_agg`", "every value for ever", "TUMBLE"]);
}

#[test]
fn other_uses_of_over() {
    refused(
        "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY ts) AS so_far FROM events",
        &["only one row_number()", "GROUP BY"],
    );
    refused("SELECT k, lag(v) OVER (PARTITION BY k ORDER BY ts) AS previous FROM events", &["only one row_number()"]);
    refused("SELECT k, row_number() OVER (PARTITION BY k ORDER BY ts) AS place FROM events", &["no limit", "QUALIFY"]);
    refused(
        "SELECT k FROM events QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 3",
        &["no window in PARTITION BY"],
    );
    refused("SELECT k FROM events QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1", &["a later row"]);
}

#[test]
fn reading_running_totals_as_if_each_row_were_final() {
    refused("SELECT sum(n) AS n FROM totals", &["running totals", "TUMBLE"]);
    refused(
        "SELECT n, count(*) AS keys FROM (SELECT k, count(*) AS n FROM events GROUP BY k) GROUP BY n",
        &["running totals", "TUMBLE"],
    );
    refused("SELECT c.k, t.n FROM clicks c JOIN totals t ON c.k = t.k", &["running totals", "TUMBLE"]);
}

#[test]
fn forms_that_would_silently_mean_something_else() {
    refused("SELECT k, v FROM teams RIGHT JOIN events USING (k)", &["coalesce"]);
    refused("SELECT DISTINCT ON (k) k, v FROM events ORDER BY k, ts", &["DISTINCT ON", "QUALIFY"]);
    refused("SELECT k FROM events TABLESAMPLE BERNOULLI (10)", &["random()"]);
    refused("SELECT k FROM events WHERE j.a = 'x'", &["->>"]);
    refused("SELECT j ->> '$.a' AS a FROM events", &["one step at a time"]);
}

#[test]
fn a_time_to_live_finds_event_time_through_a_look_up() {
    let sql = "SELECT team, count(*) AS n FROM events e JOIN teams t ON e.k = t.k GROUP BY team";
    assert_eq!(plan(&(file(sql, 1) + "ttl = \"1h\"\n")).unwrap().nodes[0].node.inputs[1].times, ["ts"]);
}
