//! Three Kafka brokers and a pipeline under load, while leaders and shards are killed.

use std::time::Duration;

use stylus_tests::{Pid, Process, Signal, wait};

use super::cluster::Cluster;
use crate::chaos::answer::{self, Answer, NODES};
use crate::chaos::load::Load;
use crate::chaos::setting;
use crate::support::project::stop;
use crate::support::services::ready;

/// Three JVMs share the machine with the pipeline.
const EVENTS_PER_TICK: usize = 6;
/// Each round kills the leader of one of these.
const TARGETS: [&str; 5] = ["events", "totals.journal", "__transaction_state", "kept", "__consumer_offsets"];

#[tokio::test]
#[ignore = "needs Java"]
async fn results_are_exact_while_leaders_and_shards_die() {
    let (seed, rounds) = (setting("CHAOS_SEED", 1), setting("CHAOS_ROUNDS", 3));
    let (mut cluster, mut random) = (Cluster::start(3), fastrand::Rng::with_seed(seed));
    let pipeline = answer::pipeline().replace("\"100ms\"", "\"1s\"").replace("\"200ms\"", "\"2s\"");
    let project = cluster.project(&pipeline);
    let run = ready(project.spawn("run --http 127.0.0.1:0"));
    let load = Load::start(&project, &cluster.address(), random.u64(..), EVENTS_PER_TICK);
    let follower = project.spawn("consume totals --follow");
    let await_output = || {
        let before = follower.stdout().len();
        wait::until("more output", || follower.stdout().len() > before).unwrap();
    };
    await_output();
    assert_eq!(cluster.leader("totals.journal", 0).1, 3);
    assert_eq!(cluster.setting("totals.journal", "min.insync.replicas").await, "2");

    for target in TARGETS.iter().cycle().take(rounds as usize) {
        let (leader, frozen) = (cluster.leader(target, 0).0, shard(&run, &mut random));
        frozen.signal(Signal::STOP).unwrap();
        cluster.kill(leader);
        for _ in 0..3 {
            // This only spreads the faults over the election.
            std::thread::sleep(Duration::from_millis(random.u64(..2000)));
            let _ = shard(&run, &mut random).signal(Signal::KILL);
        }
        let _ = frozen.signal(Signal::CONT);
        await_output();
        cluster.revive(leader);
        cluster.await_whole();
        println!("killed the leader of {target} and 3 shards, and froze one");
    }

    let answer = Answer::of(load.finish());
    answer.await_all(&project, &follower);
    let log = stop(run).log;
    assert!(!log.contains("not deterministic"), "{log}");
    answer.assert_exact(&project, &follower);
}

fn shard(run: &Process, random: &mut fastrand::Rng) -> Pid {
    let (node, shards) = NODES[random.usize(..NODES.len())];
    let words = format!("node {node} --shard {}", random.usize(..shards));
    wait::until_some(&words, || run.child(&words)).unwrap()
}
