//! `replay --diff`, against a second node that runs the changed query live.

use serde_json::Value;

use super::{COUNTS, assert_no_diff, assert_replays, drain_each, now, running};
use crate::support::events::{Event, disordered};
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;

const TABLE: &str = "\n[tables.names]\nkey = \"name\"\ncolumns = { name = \"text\", team = \"text\" }\n";

fn minutes(select: &str, filter: &str) -> String {
    format!(
        "SELECT window_start, name, {select} FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) {filter} \
         GROUP BY window_start, name"
    )
}

/// Asserts that the diff turns the rows of `it` into those of `changed`, and that it is the least that does.
#[track_caller]
fn assert_turns_into_changed(project: &Project) {
    let finished = project.exits(1, "replay it --diff -f changed.toml");
    let signed = |sign| -> Vec<Value> {
        finished.stdout.lines().filter_map(|line| line.strip_prefix(sign)).flat_map(rows::parse).collect()
    };
    let (dropped, added) = (signed("- "), signed("+ "));
    assert!(dropped.iter().all(|row| !added.contains(row)));
    assert_mentions(
        &finished.log,
        &[&format!("{} would be dropped, and {} would be added", dropped.len(), added.len())],
    );
    assert_same(&[project.consume("it"), added].concat(), &[project.consume("changed"), dropped].concat());
}

#[test]
fn it_shows_what_a_changed_query_gives_whatever_its_state_and_shards() {
    let (plain, counts) = ("SELECT id FROM events WHERE n > 90".to_owned(), minutes("count(*) AS hits", ""));
    let top = format!(
        "SELECT * FROM ({counts}) QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY hits DESC, name) <= 2"
    );
    let changes = [
        (1, &counts, minutes("count(*) AS hits", "WHERE n <> 13")),
        (2, &counts, minutes("max(n) AS hits", "")),
        (2, &counts, top.clone()),
        (2, &top, plain.clone()),
        (3, &plain, top.clone()),
        (2, &plain, "SELECT id, team FROM events JOIN names ON events.name = names.name".into()),
    ];
    let head = source(2) + TABLE;
    let events = disordered(10, 2_000);
    for (shards, old, new) in changes {
        let project = Project::new(&(head.clone() + &node("it", shards, old) + &node("changed", 1, &new)));
        project.write("changed.toml", head.clone() + &node("it", shards, &new));
        project.write("names.jsonl", "{\"name\":\"name-3\",\"team\":\"red\"}\n");
        project.run("produce names names.jsonl");
        drain_each(&project, [&events[..1_200], &events[1_200..]]);
        assert_turns_into_changed(&project);
    }
}

#[test]
fn an_unchanged_node_has_none_from_checkpoints_with_rows_between_its_shards() {
    let (project, events) = (Project::new(&(source(2) + &node("it", 2, COUNTS))), disordered(11, 3_000));
    project.edit("[checkpoints]", "[checkpoints]\nhistory = \"1s\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    // Shard 0 saves a checkpoint of rows that shard 1 has yet to read.
    project.produce(&events[..1_000]);
    let first = services.node("it");
    stylus_tests::wait::until("a step", || !project.consume("it").is_empty()).unwrap();
    stop(first);
    let from = now();
    project.produce(&events[1_000..]);
    project.run(&format!("run --drain --broker {}", services.address));
    let log = project.run(&format!("replay it --diff --from {from}")).log;
    assert_mentions(&log, &["shard 0 runs as if it had been changed at", "no difference in"]);
}

#[test]
fn a_changed_script_is_compared_beside_the_running_node() {
    let keyed = |name: &str, script: &str| {
        format!("\n[nodes.{name}]\npython = '{script}'\ninputs = ['events']\nkey_by = 'name'\nshards = 2\n")
    };
    let script = |limit: i64| {
        format!(
            "def process(record, context):\n    context.state['sum'] = context.state.get('sum', 0) + record['n']\n    \
             if context.state['sum'] > {limit}:\n        yield {{'id': record['id'], 'sum': context.state.pop('sum')}}\n"
        )
    };
    let project = Project::new(&(source(1) + &keyed("it", "old.py") + &keyed("changed", "new.py")));
    project.write("changed.toml", source(1) + &keyed("it", "new.py"));
    project.write("old.py", script(300));
    project.write("new.py", script(310));
    project.drain(
        &(0..600).map(|id| Event::new(id, id as i64, &format!("name-{}", id % 7), id as i64 % 50)).collect::<Vec<_>>(),
    );
    let _run = running(&project);
    assert_replays(&project, "it");
    assert_no_diff(&project, "it");
    assert_turns_into_changed(&project);
}

#[test]
fn a_stream_that_the_node_never_read_is_refused() {
    let project =
        Project::new(&(source(1) + &node("a", 1, "SELECT id FROM events") + &node("it", 1, "SELECT id FROM a")));
    project.drain(&disordered(12, 10));
    project.edit("FROM a", "FROM events");
    assert_mentions(&project.exits(2, "replay it --diff").log, &["did not read `events`"]);
}
