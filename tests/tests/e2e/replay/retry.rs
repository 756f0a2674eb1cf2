//! `stylus retry`.

use serde_json::{Value, json};

use super::{assert_replays, now, running};
use crate::support::events::Event;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};

fn ids(ids: impl IntoIterator<Item = usize>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

#[test]
fn a_fixed_query_takes_each_reject_once_and_no_other_reader_does() {
    let nodes = node("it", 2, "SELECT id FROM events WHERE 100 / n > 0") + &node("other", 1, "SELECT id FROM events");
    let project = Project::new(&(source(2) + &nodes));
    // Enough for several steps.
    let events: Vec<_> = (0..6_000).map(|id| Event::new(id, 0, "a", i64::from(id % 3 == 0))).collect();
    project.drain(&events);
    assert_mentions(&project.run("retry it --dry-run").stdout, &["would take 4000 rejected records"]);

    // Those that fail again are rejected again, and wait for the next fix.
    project.edit("100 / n", "100 / (n + id % 3 - 2 + 2 * n) <> 0 AND 1");
    assert_mentions(&project.run("retry it").stdout, &["takes 4000 rejected records"]);
    project.run("run --drain");
    assert_same(&project.consume("it"), &ids((0..6_000).filter(|id| id % 3 < 2)));
    project.edit("100 / (n + id % 3 - 2 + 2 * n)", "1");
    let from = now();
    assert_mentions(&project.run("retry it").stdout, &["takes 2000 rejected records"]);
    project.run("run --drain");
    assert_mentions(&project.run("retry it").stdout, &["no rejected record"]);
    project.run("run --drain");
    ["it", "other"].into_iter().for_each(|stream| assert_same(&project.consume(stream), &ids(0..6_000)));
    assert_replays(&project, &format!("it --from {from}"));
}

#[test]
fn a_running_script_takes_them_into_its_state_and_recovers_that() {
    let keys = "python = 'it.py'\ninputs = ['events']\nkey_by = 'name'\norder = 'arrival'\nshards = 2";
    let project = Project::new(&format!("{}\n[nodes.it]\n{keys}\n", source(1)));
    let script = |check: &str| {
        format!(
            "def process(record, context):\n    {check}\n    context.state['n'] = context.state.get('n', 0) + 1\n    yield {{'id': record['id']}}\n"
        )
    };
    project.write("it.py", script("assert record['id'] % 2"));
    project.drain(&(0..40).map(|id| Event::new(id, 0, &format!("name-{}", id / 4), 1)).collect::<Vec<_>>());
    project.write("it.py", script("pass"));
    let run = running(&project);
    project.run("retry it");
    project.await_rows("it", &ids(0..40));
    stop(run);
    project.lose(".stylus/nodes");
    project.run("run --drain");
    assert_same(&project.consume("it"), &ids(0..40));
    assert_eq!(project.run("state it").stdout.matches(r#"{"n":4}"#).count(), 10);
}

#[test]
fn late_records_are_left_out_and_a_rewind_voids_what_it_reads_again() {
    let project = Project::new(&windowed(1, 1));
    project.drain(&[Event::new(0, 600, "a", 1), Event::new(1, 0, "a", 1)]);
    let to = now();
    project.drain_lines(b"{\"n\": \"one\"}\n\xff\n");
    let counts = ["would take 1 rejected record", "1 late record", "1 reject that"];
    assert_mentions(&project.run("retry totals --dry-run").stdout, &counts);
    project.run(&format!("reset totals --to {to} --yes"));
    project.run("run --drain");
    assert_eq!(project.consume("totals.rejects").len(), 5);
    assert_mentions(&project.run("retry totals --dry-run").stdout, &counts);
}
