//! Another number of shards, or more partitions, changes no result.

mod code;
mod past;
mod services;
mod sinks;
mod streams;

use stylus_tests::redis::Redis;
use stylus_tests::{Process, Signal, wait};

use crate::chaos::answer::{self, Answer};
use crate::chaos::load::Load;
use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::ready;

/// A filter, a window over it, a join and running totals. The window over that window, `rollup`, is left alone.
const RESCALED: [&str; 4] = ["kept", "totals", "pairs", "lifetime"];

pub fn pipeline(shards: usize) -> String {
    let set = |file: String, node: &str| {
        let head = format!("[nodes.{node}]\nshards = ");
        let (before, after) = file.split_once(&head).unwrap();
        format!("{before}{head}{shards}{}", &after[1..])
    };
    RESCALED.into_iter().fold(answer::pipeline(), set)
}

/// Replaces the pipeline file at once, as shards that are restarted may be reading it.
fn replace(project: &Project, pipeline: &str) {
    project.write("next.toml", pipeline);
    std::fs::rename(project.path("next.toml"), project.path("pipeline.toml")).unwrap();
}

/// Takes the nodes of [`pipeline`], which `run` has started with one shard each, to three and then two.
pub fn one_three_two(project: &Project, run: Process, broker: &str, events_per_tick: usize) {
    let shard = |node: &str, number: usize| {
        let words = format!("node {node} --shard {number}");
        wait::until_some(&words, || run.child(&words)).unwrap()
    };
    let (load, follower) = (Load::start(project, broker, 7, events_per_tick), project.spawn("consume totals --follow"));
    let await_output = || {
        let before = follower.stdout().len();
        wait::until("more output", || follower.stdout().len() > before).unwrap();
    };
    await_output();
    let downstream = shard("rollup", 0);
    for (from, to) in [(1, 3), (3, 2)] {
        // The file may also name a broker.
        replace(project, &project.read("pipeline.toml").replace(&pipeline(from), &pipeline(to)));
        let command = project.spawn("rescale");
        for node in RESCALED {
            let begun = format!("rescaling node `{node}` from {from} to {to}");
            wait::until(&begun, || run.log().contains(&begun)).unwrap();
            // It is the one that carries the rescale out.
            let _ = shard(node, 0).signal(Signal::KILL);
        }
        assert_exit(0, command.finish().unwrap());
        await_output();
        for node in RESCALED {
            let _ = shard(node, to - 1).signal(Signal::KILL);
            assert_eq!(project.status(node).len(), to);
            assert!(run.child(&format!("node {node} --shard {to}")).is_none());
        }
        await_output();
    }
    let answer = Answer::of(load.finish());
    answer.await_all(project, &follower);
    assert!(downstream.is_alive());
    let log = stop(run).log;
    assert!(!log.contains("not deterministic"), "{log}");
    answer.assert_exact(project, &follower);
}

#[test]
fn from_one_shard_to_three_to_two_under_load_and_kills() {
    let project = Project::new(&pipeline(1));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    one_three_two(&project, run, project.read(".stylus/broker.address").trim(), 5);
}

#[test]
fn run_applies_the_file_and_its_output_file_goes_on() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(80, 3_000));
    let (mut model, mut summary) = (Model::new(2), String::new());
    for (shards, part) in [1, 3, 2].into_iter().zip(events.chunks(1_000)) {
        project.write("pipeline.toml", windowed(2, shards));
        project.produce(part);
        summary = project.run("run --drain --output totals=totals.jsonl").log;
        model = model.feed(part).drain();
        project.assert_totals(&model);
        assert_same(&rows::parse(&project.read("totals.jsonl")), &model.totals());
    }
    let counted = summary.lines().find_map(|line| line.strip_prefix("totals ")?.split_whitespace().next());
    assert_eq!(counted, Some(model.totals().len().to_string().as_str()), "{summary}");
    assert_mentions(&project.run("rescale").log, &["no node needs"]);
}

#[test]
fn open_windows_in_redis_move_too() {
    let (redis, project, events) = (Redis::start().unwrap(), Project::new(""), events::disordered(83, 3_000));
    for (shards, part) in [1, 3, 2].into_iter().zip(events.chunks(1_000)) {
        project.write("pipeline.toml", format!("{}state = \"{}\"\n", windowed(2, shards), redis.url()));
        let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
        project.produce(part);
        project.await_caught_up("totals");
        stop(run);
    }
    project.run("run --drain");
    project.assert_totals(&Model::of(2, &events));
    assert_eq!(project.checkpoints("totals", "server").len(), 2);
    crate::replay::assert_replays(&project, "totals");
}
