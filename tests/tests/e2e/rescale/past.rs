//! Going back in the past of a node that has been rescaled.

use serde_json::{Value, json};

use crate::replay::{COUNTS, assert_no_diff, assert_replays, now};
use crate::support::events::{self, Event, disordered};
use crate::support::pipeline::{chain, node, source};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};

/// Drains a part with 1, 3 and 2 shards, and two more parts after those. Returns the time after each.
fn history(file: impl Fn(usize) -> String, events: &[Event]) -> (Project, Vec<String>) {
    let project = Project::new("");
    let drain = |(shards, part): (usize, &[Event])| {
        project.write("pipeline.toml", file(shards));
        project.drain(part);
        now()
    };
    let times = [1, 3, 2, 2, 2].into_iter().zip(events.chunks(events.len() / 5)).map(drain).collect();
    (project, times)
}

#[test]
fn a_replay_crosses_rescales_and_a_comparison_stays_between_them() {
    let (project, times) = history(|shards| chain(2, [shards, shards, 1]), &disordered(89, 3_000));
    for arguments in ["kept", "totals", "rollup", "totals --from 30", &format!("totals --from {}", times[0])] {
        assert_replays(&project, arguments);
    }
    let lines = |arguments: String| project.run(&format!("replay totals {arguments}")).stdout;
    let (before, after) = (lines(format!("--to {}", times[1])), lines(format!("--from {}", times[1])));
    assert!(!before.is_empty() && !after.is_empty() && before + &after == lines("--to end".into()));
    assert_same(&rows::parse(&lines("--rejects".into())), &project.consume("totals.rejects"));

    for arguments in ["totals", "rollup", &format!("totals --to {}", times[1]), &format!("totals --to {}", times[0])] {
        assert_no_diff(&project, arguments);
    }
    let across = project.exits(2, &format!("replay totals --diff --from {}", times[0]));
    assert_mentions(&across.log, &["was rescaled at"]);
    project.edit("n >= 0", "n >= 1");
    assert!(project.exits(1, "replay kept --diff").stdout.lines().all(|line| line.ends_with("\"n\":0}")));
}

#[test]
fn state_is_shown_at_any_time_and_a_rewind_goes_back_to_the_last_rescale_or_the_start() {
    let events = disordered(90, 1_000);
    let (project, times) = history(|shards| source(2) + &node("counts", shards, COUNTS), &events);
    // The number of shards that hold any state, and the records that it counts.
    let held = |at: &str| {
        let lines = rows::parse(&project.run(&format!("state counts --at {at}")).stdout);
        let hits = lines.iter().flat_map(|line| line["value"].as_object().unwrap().values());
        assert_eq!(lines.len(), 20);
        (
            lines.iter().map(|line| line["shard"].as_u64().unwrap() + 1).max().unwrap(),
            hits.filter_map(Value::as_u64).sum::<u64>(),
        )
    };
    assert_eq!([times[0].as_str(), &times[1], &times[2], "end"].map(held), [(1, 200), (3, 400), (2, 600), (2, 1_000)]);

    let refused = project.exits(2, &format!("reset counts --to {} --yes", times[0]));
    assert_mentions(&refused.log, &["rescaled since"]);
    let earliest = refused.log.split_once("The earliest possible is ").unwrap().1.trim();
    for (to, state) in [(times[2].as_str(), 600), (earliest, 400)] {
        project.run(&format!("reset counts --to {to} --yes"));
        assert_eq!(held("end"), (2, state));
        project.run("run --drain");
        assert_eq!(held("end"), (2, 1_000));
    }
    project.run("reset counts --to start --yes");
    project.edit("shards = 2", "shards = 3");
    project.run("run --drain");
    assert_eq!(held("end"), (3, 1_000));
}

#[test]
fn rejects_are_fed_back_after_a_rescale() {
    let file = |shards, sql| source(3) + &node("it", shards, sql);
    let (wrong, right) = ("SELECT id FROM events WHERE 100 / n > 0", "SELECT id FROM events");
    let events: Vec<_> = (0..120).map(|id| Event::new(id, 0, "a", id as i64 % 2)).collect();
    let project = Project::new(&file(1, wrong));
    project.drain(&events[..60]);
    project.write("pipeline.toml", file(3, wrong));
    assert_mentions(&project.exits(2, "retry it").log, &["stylus rescale it"]);
    project.drain(&events[60..]);

    project.write("pipeline.toml", file(2, right));
    project.run("rescale");
    assert_mentions(
        &project.run("retry it").stdout,
        &["takes 50 rejected", "10 rejects of shards that a rescale has removed"],
    );
    // The request is still waiting when this begins.
    project.write("pipeline.toml", file(3, right));
    project.run("rescale");
    assert_mentions(&project.run("retry it").stdout, &["takes 10 rejected"]);
    project.run("run --drain");
    assert_same(&project.consume("it"), &(0..120).map(|id| json!({ "id": id })).collect::<Vec<_>>());
}

#[test]
fn a_node_that_starts_at_the_end_skips_the_results_of_removed_shards_and_can_be_rescaled() {
    let (project, events) = (Project::new(""), disordered(91, 400));
    let all = |shards| source(3) + &node("copy", shards, "SELECT * FROM events");
    let late = |shards| node("late", shards, "SELECT * FROM copy") + "start = \"end\"\n";
    for (file, part) in [all(3), all(1), all(1) + &late(1), all(3) + &late(2)].iter().zip(events.chunks(100)) {
        project.write("pipeline.toml", file);
        project.drain(part);
    }
    assert_same(&project.consume("late"), &events::rows(&events[200..]));
}
