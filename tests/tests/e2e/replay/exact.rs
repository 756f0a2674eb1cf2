//! A replay gives what the node gave, and changes nothing.

use stylus_tests::examples::{MINUTE, lines, log_merge, trending};
use stylus_tests::redis::Redis;
use stylus_tests::{Signal, wait};

use super::{COUNTS, assert_no_diff, assert_replays, drain_each, now, running, shell};
use crate::support::events::disordered;
use crate::support::pipeline::{chain, node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions, assert_same};

const VOLATILE: &str = "SELECT id, now() AS at, random() AS dice, uuid() AS tag FROM events";

#[test]
fn a_running_pipeline_is_replayed_byte_for_byte_through_a_kill() {
    let project = Project::new(&(chain(3, [2, 2, 1]) + &node("dice", 1, VOLATILE) + &node("counts", 2, COUNTS)));
    let (events, run) = (disordered(1, 6_000), running(&project));
    events[..3_000].chunks(1_000).for_each(|part| project.produce(part));
    run.child("node totals --shard 1").unwrap().signal(Signal::KILL).unwrap();
    project.await_caught_up("dice");
    let middle = now();
    events[3_000..].chunks(1_000).for_each(|part| project.produce(part));
    project.await_caught_up("dice");
    assert_replays(&project, "dice");
    assert_replays(&project, &format!("dice --from {middle}"));
    assert_eq!(project.run(&format!("replay dice --to {middle}")).stdout.lines().count(), 3_000);
    project.run("replay totals");
    assert_eq!(stop(run).log.matches("restarting it").count(), 1, "a replay has fenced a shard");

    project.run("run --drain");
    let files = || shell(&project, "find .stylus/nodes .stylus/store -type f | sort | xargs cksum");
    let before = (files(), project.status("totals")[0]["step"].clone());
    for arguments in ["kept", "totals", "totals.rejects", "totals --from 17", "counts", "rollup"] {
        assert_replays(&project, arguments);
    }
    let halves = [format!("replay totals --to {middle}"), format!("replay totals --from {middle}")];
    assert_same(&rows::parse(&halves.map(|it| project.run(&it).stdout).concat()), &project.consume("totals"));
    assert_eq!(rows::parse(&project.run("replay dice --from 7 --to 9").stdout), project.consume("dice")[7..9]);
    assert_eq!(rows::parse(&project.run("replay totals --rejects").stdout), project.consume("totals.rejects"));
    ["dice", "counts", "totals"].into_iter().for_each(|node| assert_no_diff(&project, node));
    assert_eq!((files(), project.status("totals")[0]["step"].clone()), before);
    assert!(project.list(".stylus/scratch").is_empty());
}

/// Runs `pipeline` on each stream's records, and then on the oldest of them again, which are late.
fn check_example(pipeline: &str, inputs: [(&str, String); 2], nodes: &[&str], strict: &str) {
    let project = Project::new(pipeline);
    for (stream, records) in inputs {
        let oldest = lines(records.lines().take(20));
        project.write(&format!("{stream}.jsonl"), records + &oldest);
        project.run(&format!("produce {stream} {stream}.jsonl"));
    }
    project.run("run --drain");
    for node in nodes {
        assert_replays(&project, node);
        assert_no_diff(&project, node);
    }
    assert_eq!(project.consume(&format!("{strict}.rejects"))[0]["reason"], "late");
    assert_replays(&project, &format!("{strict}.rejects"));
}

#[test]
fn trending_is_replayed_in_sql_and_in_rust() {
    let events = lines(trending::Events::new(7, 40).until(90 * MINUTE));
    for pipeline in [trending::PIPELINE, include_str!("../../../../pipelines/examples/rust/trending.toml")] {
        let inputs = [("pages", lines(trending::pages())), ("events", events.clone())];
        check_example(pipeline, inputs, &["filterer", "joiner", "scorer", "ranker"], "scorer");
    }
}

#[test]
fn log_merge_is_replayed_in_sql_and_in_rust() {
    let searches = log_merge::Searches::new(7, 60, 40 * MINUTE).in_first_centre();
    let in_sql = lines(log_merge::PIPELINE.lines().filter(|line| !line.starts_with("broker")));
    for pipeline in [&in_sql, include_str!("../../../../pipelines/examples/rust/log-merge.toml")] {
        let inputs = [("queries", lines(searches.queries(0))), ("clicks", lines(searches.clicks(0)))];
        check_example(pipeline, inputs, &["merged", "rates"], "merged");
    }
}

#[test]
fn a_script_that_is_not_deterministic_is_found_out() {
    let project = Project::new(&(source(1) + "\n[nodes.it]\npython = 'it.py'\ninputs = ['events']\n"));
    project.write("it.py", "import os\ndef process(record, context):\n    yield {'pid': os.getpid()}\n");
    project.drain(&disordered(2, 5));
    let finished = project.exits(1, "replay it");
    assert_mentions(&finished.log, &["not deterministic", "--diff"]);
    assert_eq!(finished.stdout.lines().count(), 5);
}

#[test]
fn the_history_reaches_steps_that_the_newest_checkpoints_do_not() {
    for history in ["0s", "7d"] {
        let (project, events) = (Project::new(&windowed(1, 1)), disordered(3, 2_500));
        project.edit("[checkpoints]", &format!("[checkpoints]\nhistory = \"{history}\""));
        project.drain(&events[..500]);
        // The steps before a change cannot be repeated, so only a checkpoint leads past it.
        project.edit("GROUP BY", "WHERE n <> 7 GROUP BY");
        assert_mentions(&project.exits(2, "replay totals").log, &["another definition", "--diff"]);
        let [from, ..] = drain_each(&project, [500, 1_000, 1_500, 2_000].map(|first| &events[first..][..500]));
        if history == "7d" {
            assert_replays(&project, &format!("totals --from {from}"));
            continue;
        }
        let log = project.exits(2, &format!("replay totals --from {from}")).log;
        assert_mentions(&log, &["no checkpoint leads to", "`history`"]);
        project.run(&format!("replay totals --from {}", log.split_once("The earliest possible is ").unwrap().1));
    }
}

#[test]
fn remote_state_is_replayed_without_its_server_and_is_not_rewound() {
    let redis = Redis::start().unwrap();
    let project = Project::new(&format!("{}state = \"{}\"\n", windowed(1, 2), redis.url()));
    project.drain(&disordered(6, 1_000));
    drop(redis);
    assert_replays(&project, "totals");
    assert_mentions(&project.exits(2, "reset totals --to start --yes").log, &["remote `state`"]);
}

#[test]
fn a_damaged_checkpoint_is_passed_over() {
    let (project, events) = (Project::new(&windowed(1, 1)), disordered(4, 1_000));
    project.drain(&events[..500]);
    project.produce(&events[500..]);
    let run = running(&project);
    project.await_caught_up("totals");
    stop(run);
    let state = project.run("state totals").stdout;
    shell(&project, "for file in .stylus/nodes/totals/0/checkpoints/*/db/CURRENT; do echo no > $file; done");
    let finished = project.run("state totals");
    assert_mentions(&finished.log, &["passing over"]);
    assert!(!state.is_empty() && finished.stdout == state);
}

#[test]
fn input_that_has_expired_is_named() {
    let project = Project::new(&windowed(1, 1));
    assert_mentions(&project.exits(2, "replay totals").log, &["has taken no step"]);
    project.edit("idle = ", "retention = \"1ms\"\nidle = ");
    let _run = running(&project);
    for part in disordered(5, 1_500).chunks(500) {
        project.produce(part);
        project.await_caught_up("totals");
        crate::support::services::await_upload(&project);
    }
    let refusal = || Some(project.run_with(&[], "replay totals --from 0")).filter(|it| it.code == Some(2));
    assert_mentions(
        &wait::until_some("retention", refusal).unwrap().log,
        &["retention has deleted the input of step 1"],
    );
}
