//! Services killed at random under load still give the exact answer.

use std::time::Duration;

use stylus_tests::{Process, Signal};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::chain;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_same;
use crate::support::services::{Services, metric, ready};

const PARTITIONS: usize = 3;
const SHARDS: [(&str, usize); 5] = [("kept", 0), ("kept", 1), ("totals", 0), ("totals", 1), ("rollup", 0)];
/// In each round the broker and every shard are killed once, in a random order.
const ROUNDS: usize = 4;
const EVENTS_PER_KILL: usize = 2_000;

#[test]
fn through_killed_processes() {
    survive(30, &[]);
}

#[test]
fn through_lost_disks() {
    survive(31, &["nodes"]);
}

#[test]
fn through_lost_disks_and_a_lost_store() {
    survive(32, &["nodes", "store/shop"]);
}

/// A killed shard loses its folder under each of `lost`.
fn survive(seed: u64, lost: &[&str]) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut victims: Vec<_> = (0..ROUNDS).flat_map(|_| 0..=SHARDS.len()).collect();
    victims.chunks_mut(SHARDS.len() + 1).for_each(|round| random.shuffle(round));
    let events = events::disordered(seed, victims.len() * EVENTS_PER_KILL);

    let project = Project::new(&chain(PARTITIONS, [2, 2, 1]));
    let services = Services::new(&project);
    let mut broker = services.broker();
    let mut shards = SHARDS.map(|(node, shard)| Some(services.shard(node, shard)));
    let mut producer = project.spawn(&format!("produce events --broker {}", services.address));
    for (victim, load) in victims.into_iter().zip(events.chunks(EVENTS_PER_KILL)) {
        producer.write(events::lines(load).as_bytes()).unwrap();
        // This only spreads the kills over the stages of a step. No outcome depends on it.
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        let Some(&(node, shard)) = SHARDS.get(victim) else {
            kill(broker);
            broker = services.broker();
            continue;
        };
        kill(shards[victim].take().unwrap());
        lost.iter().for_each(|folder| project.lose(&format!(".stylus/{folder}/{node}/{shard}")));
        // Half get to recover, so that a slow machine does not kill only processes that are starting.
        let started = services.shard(node, shard);
        shards[victim] = Some(if random.bool() { ready(started) } else { started });
    }
    assert_exit(0, producer.finish().unwrap());

    let model = Model::new(PARTITIONS).feed_where(&events, |event| event.n >= 0);
    assert_same(&project.consume("events"), &events::rows(&events));
    project.close_and_assert_totals(PARTITIONS, &model);
    project.await_rows("rollup", &model.rollup());
    for shard in shards.into_iter().flatten().map(ready) {
        assert_eq!(metric(&shard, "stylus_differing_steps_total", &[]), 0.0);
        stop(shard);
    }
    // Nothing came after the rows that were waited for.
    project.assert_totals(&model);
    assert_same(&project.consume("rollup"), &model.rollup());
    stop(broker);
}

/// Asserts that it had not died by itself, nor repeated a step wrongly.
fn kill(process: Process) {
    let killed = process.stop(Signal::KILL).unwrap();
    assert_eq!(killed.code, None, "{}", killed.log);
    assert!(!killed.log.contains("panicked") && !killed.log.contains("not deterministic"), "{}", killed.log);
}
