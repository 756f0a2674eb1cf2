//! Idle partitions and idle inputs.

use std::time::Duration;

use stylus::node::{Input, Node, Origin, SourceTime};

use crate::hindered::{Call, Hindered};
use crate::rig::{RULES, Rig, batch, node, source, stream, until};
use crate::small;
use crate::tap::{Row, Tap};

pub const SOON_IDLE: SourceTime = SourceTime { idle: Duration::from_millis(30), ..RULES };

pub async fn all_idle(rig: &Rig, node: &Node, shard: u32, stream: &str) {
    let is_idle = async || {
        let entry = rig.entry(node, shard).await;
        entry.step.inputs.get(stream).is_some_and(|reading| reading.places.values().all(|place| place.idle))
    };
    until("the partitions are idle", is_idle).await;
}

async fn a_backlog_that_is_not_fetched_yet_holds_the_watermark(restart: bool) {
    let (rig, tap) = (Rig::new(&[]).await, Tap::default());
    let (node, log) = (node("n", 1, vec![source("a", 2, SOON_IDLE)]), Hindered::new(rig.log(), []));
    let mut running = Some(rig.start(&node, 0, log.clone(), small(), tap.clone()));
    all_idle(&rig, &node, 0, "a").await;
    if let Some(running) = running.take_if(|_| restart) {
        running.stop().await;
    }

    log.stall(Call::fetch("a", 1));
    rig.append([batch("a", 0, [1000]), batch("a", 1, [5])]).await;
    let running = running.unwrap_or_else(|| rig.start(&node, 0, log.clone(), small(), tap.clone()));
    tap.rows(1).await;
    log.resume();
    assert_eq!(tap.rows(2).await[1], Row { input: 0, time: 5, watermark: None });
    running.stop().await;
}

#[tokio::test]
async fn one_commit_wakes_all_of_its_partitions() {
    a_backlog_that_is_not_fetched_yet_holds_the_watermark(false).await;
}

#[tokio::test]
async fn an_idle_flag_does_not_outlast_a_restart() {
    a_backlog_that_is_not_fetched_yet_holds_the_watermark(true).await;
}

#[tokio::test]
async fn a_shard_with_a_backlog_borrows_no_watermark() {
    let (rig, taps) = (Rig::new(&[]).await, [Tap::default(), Tap::default()]);
    let (node, log) = (node("n", 2, vec![source("a", 2, SOON_IDLE)]), Hindered::new(rig.log(), []));
    let running = [0, 1].map(|shard| rig.start(&node, shard, log.clone(), small(), taps[shard as usize].clone()));
    all_idle(&rig, &node, 1, "a").await;

    log.stall(Call::fetch("a", 1));
    rig.append([batch("a", 0, [1000]), batch("a", 1, [5])]).await;
    until("the second shard is awake", async || !rig.entry(&node, 1).await.step.inputs["a"].places[&1].idle).await;
    log.resume();
    assert_eq!(taps[1].rows(1).await, [Row { input: 0, time: 5, watermark: None }]);
    futures::future::join_all(running.map(|it| it.stop())).await;
}

#[tokio::test]
async fn an_idle_shard_borrows_from_the_slowest_of_the_others() {
    let (rig, taps) = (Rig::new(&[stream("a", 3)]).await, [(); 3].map(|()| Tap::default()));
    let [busy, quiet] = [RULES, SOON_IDLE].map(|rules| node("n", 3, vec![source("a", 3, rules)]));
    rig.append([batch("a", 0, [1000]), batch("a", 1, [100])]).await;
    let start = |node, shard: u32| rig.start(node, shard, rig.log(), small(), taps[shard as usize].clone());
    let running = [start(&busy, 0), start(&busy, 1), start(&quiet, 2)];
    taps[2].reaches(&[Some(100)]).await;
    futures::future::join_all(running.map(|it| it.stop())).await;
}

#[tokio::test]
async fn an_idle_input_follows_the_slowest_one_that_moves() {
    let (rig, tap) = (Rig::new(&[stream("b", 1), stream("c", 1)]).await, Tap::default());
    let node = node("n", 1, vec![source("never", 2, SOON_IDLE), source("b", 1, RULES), source("c", 1, RULES)]);
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    rig.append([batch("b", 0, [100]), batch("c", 0, [300])]).await;
    tap.reaches(&[Some(100), Some(100), Some(300)]).await;

    rig.append([batch("never", 0, [50])]).await;
    assert_eq!(tap.rows(3).await[2], Row { input: 0, time: 50, watermark: Some(100) });
    running.stop().await;
}

#[tokio::test]
async fn when_every_input_is_idle_time_stands_at_the_furthest() {
    let (rig, tap) = (Rig::new(&[stream("a", 1), stream("b", 1)]).await, Tap::default());
    let node = node("n", 1, vec![source("a", 1, SOON_IDLE), source("b", 1, SOON_IDLE)]);
    rig.append([batch("a", 0, [100]), batch("b", 0, [300])]).await;
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    all_idle(&rig, &node, 0, "a").await;
    all_idle(&rig, &node, 0, "b").await;
    running.stop().await;
    assert_eq!(tap.watermarks(), [Some(300), Some(300)]);
}

#[tokio::test]
async fn a_silent_node_is_not_idle() {
    let (rig, tap) = (Rig::new(&[stream("b", 1)]).await, Tap::default());
    let silent = node("silent", 1, vec![source("a", 1, RULES)]);
    let origin = Origin::Node { journal: silent.journal() };
    let output = Input { stream: silent.output(), origin, ..source("silent", 1, RULES) };
    let node = node("n", 1, vec![output, source("b", 1, SOON_IDLE)]);
    rig.append([batch("b", 0, [300])]).await;
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    all_idle(&rig, &node, 0, "b").await;
    running.stop().await;
    assert_eq!(tap.watermarks(), [None, Some(300)]);
}
