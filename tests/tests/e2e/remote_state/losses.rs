//! The server, the shard's machine or the log fails.

use std::collections::BTreeMap;

use stylus_tests::redis::Redis;
use stylus_tests::{Signal, wait};

use super::{KEYS, await_saved, state, totals_in};
use crate::chaos::answer::PARTITIONS;
use crate::chaos::counts;
use crate::retention::{CANARY, await_fewer};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::{Services, metric, ready};

#[test]
fn an_outage_is_waited_out_and_a_new_machine_has_nothing_to_download() {
    let (mut redis, events) = (Redis::start().unwrap(), events::disordered(301, 3_000));
    let project = totals_in(&redis);
    let services = Services::new(&project);
    let (_broker, mut node) = (services.broker(), services.node("totals"));
    project.produce(&events[..1_000]);
    await_saved(&project);
    redis.kill();
    project.produce(&events[1_000..2_000]);
    node.logged_after("waiting for ").unwrap();
    redis.restart().unwrap();
    let step = await_saved(&project);
    assert!(node.is_running());

    drop(node);
    assert!(project.checkpoints("totals", "local").is_empty() && project.checkpoints("totals", "store").is_empty());
    project.lose(".stylus/nodes");
    let node = services.node("totals");
    assert_eq!(metric(&node, "stylus_restored_step", &[]), step as f64);
    project.produce(&events[2_000..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
}

#[test]
fn lost_writes_and_keys_are_noticed_and_caught_up_in_sql_rust_and_python() {
    let (mut redis, events) = (Redis::start().unwrap(), events::disordered(302, 2_400));
    let project = counts::project(&source(PARTITIONS), &redis.url());
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let mut loads = events.chunks(600);
    // Returns once every shard has sent the server another checkpoint.
    let mut load = |redis: &Redis| {
        let shards =
            counts::REMOTE.iter().flat_map(|(name, shards)| (0..*shards).map(move |it| format!("{name}/{it}")));
        let checkpoint = |shard: &String| -> Option<Vec<u8>> {
            redis.ask(&format!("HGET stylus:{{shop/{shard}}}:head checkpoint")).unwrap()
        };
        let before: Vec<_> = shards.map(|shard| (checkpoint(&shard), shard)).collect();
        project.produce(loads.next().unwrap());
        let is_new = |(old, shard): &(_, String)| checkpoint(shard).is_some_and(|new| Some(new) != *old);
        wait::until("checkpoints on the server", || before.iter().all(is_new)).unwrap();
    };
    let await_log = |words: &str, times| wait::until(words, || run.log().matches(words).count() >= times).unwrap();

    load(&redis);
    let earlier = redis.written_bytes().unwrap();
    load(&redis);
    redis.lose_after(earlier).and_then(|()| redis.restart()).unwrap();
    await_log("has lost this shard's latest writes", 6);
    load(&redis);
    for (name, _) in counts::REMOTE {
        assert_eq!(redis.ask::<u8>(&format!("DEL stylus:{{shop/{name}/1}}:255")).unwrap(), 1);
    }
    await_log("has lost some of this shard's keys", 3);
    await_log("has lost a part of this shard's state; rebuilding it from step 0", 3);
    for (name, _) in counts::REMOTE {
        let is_whole = || redis.ask(&format!("EXISTS stylus:{{shop/{name}/1}}:255")).unwrap();
        wait::until("the shard to take its keys", is_whole).unwrap();
    }
    load(&redis);
    redis.lose_after(0).and_then(|()| redis.restart()).unwrap();
    await_log("has no state of this shard; rebuilding it from step 0", 6);

    project.produce(&events::closing(PARTITIONS));
    counts::await_all(&project, &counts::expected(&events));
    assert!(!stop(run).log.contains("not deterministic"));
    counts::assert_exact(&project, &counts::expected(&events));
}

#[test]
fn a_zombie_neither_reads_nor_spoils_its_successors_state() {
    let (redis, events) = (Redis::start().unwrap(), events::disordered(303, 3_000));
    let project = totals_in(&redis);
    let services = Services::new(&project);
    let (_broker, zombie) = (services.broker(), services.node("totals"));
    project.produce(&events[..1_000]);
    await_saved(&project);
    zombie.pid().signal(Signal::STOP).unwrap();
    let mut successor = services.node("totals");
    project.produce(&events[1_000..2_000]);
    await_saved(&project);
    zombie.pid().signal(Signal::CONT).unwrap();
    project.produce(&events[2_000..]);
    assert_mentions(&assert_exit(1, zombie.finish().unwrap()).log, &["was claimed by epoch 2"]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    assert!(successor.is_running());
}

#[test]
fn what_overflowed_the_cache_since_the_checkpoint_is_taken_back() {
    const NAMES: usize = 25_000;
    let mut redis = Redis::start().unwrap();
    let totals = node("totals", 1, "SELECT name, count(*) AS hits FROM events GROUP BY name");
    let project = Project::new(&(source(1) + &totals + "memory = \"32MiB\"\n" + &state(&redis.url())));
    project.edit("\"100ms\"", "\"1h\"");
    let each_name: Vec<_> = (0..NAMES).map(|id| Event::new(id, 0, &format!("name-{id}"), 1)).collect();
    project.drain(&each_name);
    project.drain(&each_name);

    // The server is left as it was before the last write that ran ahead of a checkpoint.
    let last = std::fs::read(redis.writes()).unwrap().windows(6).rposition(|it| it == b"HSETNX").unwrap();
    redis.lose_after(last as u64).and_then(|()| redis.restart()).unwrap();
    assert!(redis.ask::<usize>(&format!("HLEN {KEYS}undo")).unwrap() > 1_000);
    assert!(!project.drain(&each_name).log.contains("not deterministic"));
    let mut hits = BTreeMap::<String, Vec<u64>>::new();
    for row in project.consume("totals") {
        hits.entry(row["name"].to_string()).or_default().push(row["hits"].as_u64().unwrap());
    }
    assert_eq!(hits.values().filter(|hits| **hits == [1, 2, 3]).count(), NAMES);
}

#[test]
fn retention_spares_the_input_of_recent_checkpoints_and_a_greater_loss_is_refused() {
    let (mut redis, events) = (Redis::start().unwrap(), events::disordered(304, 2_000));
    let project = totals_in(&redis);
    project.write("pipeline.toml", project.read("pipeline.toml") + CANARY);
    project.edit("idle = ", "retention = \"1ms\"\nidle = ");
    project.edit("\"200ms\"", "\"1h\"");
    let services = Services::new(&project);
    let (_broker, node) = (services.broker(), services.node("totals"));
    project.produce(&events);
    await_saved(&project);
    stop(node);
    project.run("produce canary produced.jsonl");
    await_fewer(&project, "canary", 1);

    redis.ask::<()>("FLUSHALL").unwrap();
    project.edit("upload_every = \"1h\"", "upload_every = \"200ms\"");
    let node = services.node("totals");
    project.close_and_assert_totals(1, &Model::of(1, &events));
    await_fewer(&project, "events", events.len());

    redis.lose_after(0).and_then(|()| redis.restart()).unwrap();
    assert_mentions(&assert_exit(1, node.finish().unwrap()).log, &["has lost this shard's state"]);
    let refusal = assert_exit(2, services.shard("totals", 0).finish().unwrap()).log;
    assert_mentions(&refusal, &["has no state of this shard", "offsets from 0 up to", "stylus reset totals"]);
    project.run("reset totals");
    stop(services.node("totals"));
}
