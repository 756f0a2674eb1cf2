//! One stream, read from two other brokers.

use std::sync::Arc;
use std::time::Duration;

use stylus::brokers::{Brokers, Spread};
use stylus::node::{Node, SourceTime};
use stylus_broker::Options;
use stylus_client::protocol::{Retention, StreamConfig};

use crate::hindered::{Call, Hindered};
use crate::idle::{SOON_IDLE, all_idle};
use crate::rig::{RULES, Rig, Running, batch, node, source, stream, until};
use crate::small;
use crate::tap::{Row, Tap};

struct Centres {
    home: Rig,
    rigs: [Rig; 2],
    logs: [Arc<Hindered>; 2],
    stream: StreamConfig,
    node: Node,
    tap: Tap,
}

impl Centres {
    /// Retention deletes at once whatever no reader holds, if the stream `expires`.
    async fn new(rules: SourceTime, expires: bool) -> Self {
        let retention = Retention { age: expires.then_some(Duration::ZERO), ..Retention::default() };
        let streams = [StreamConfig { retention, ..stream("a", 2) }];
        let options = Options { segment_bytes: 1, retention_interval: Duration::from_millis(10), ..Options::default() };
        let rigs = [Rig::with(options.clone(), &streams).await, Rig::with(options, &streams).await];
        let (logs, [stream]) = (rigs.each_ref().map(|rig| Hindered::new(rig.log(), [])), streams);
        let node = node("n", 1, vec![source("a", 4, rules)]);
        Self { home: Rig::new(&[]).await, rigs, logs, stream, node, tap: Tap::default() }
    }

    fn start(&self) -> Running {
        let sources = [Spread { stream: self.stream.clone(), brokers: vec!["0".into(), "1".into()] }];
        let log = Brokers::start(self.home.log(), &self.node, &sources, |it| self.logs[usize::from(it == "1")].clone());
        self.home.start(&self.node, 0, Arc::new(log), small(), self.tap.clone())
    }

    async fn append(&self, centre: usize, time: i64) {
        self.rigs[centre].append([batch("a", 0, [time]), batch("a", 1, [time])]).await;
    }

    /// None until the shard is known there.
    async fn lag(&self, centre: usize) -> Option<u64> {
        let readers = self.rigs[centre].client.readers().await.unwrap();
        Some(readers.first()?.lags.iter().map(|lag| lag.records).sum())
    }

    async fn start_offset(&self, centre: usize) -> u64 {
        self.rigs[centre].client.stream("a").await.unwrap().partitions[0].start.0
    }
}

#[tokio::test]
async fn a_dead_broker_holds_the_watermark_and_nothing_else() {
    let centres = Centres::new(SOON_IDLE, false).await;
    centres.append(0, 5).await;
    centres.append(1, 100).await;
    centres.logs[0].stall(Call::Any);
    let running = centres.start();
    let is_idle = async || {
        let entry = centres.home.entry(&centres.node, 0).await;
        entry.step.inputs.get("a").is_some_and(|it| it.places.values().map(|it| it.idle).eq([false, false, true, true]))
    };
    until("the living broker's partitions are idle", is_idle).await;
    assert_eq!((centres.tap.count(0), centres.tap.watermarks()), (2, vec![None]));

    centres.logs[0].resume();
    assert_eq!(centres.tap.rows(4).await[2..], [Row { input: 0, time: 5, watermark: None }; 2]);
    running.stop().await;
}

#[tokio::test]
async fn the_partitions_of_a_broker_that_stalls_stop_being_idle() {
    let centres = Centres::new(SOON_IDLE, false).await;
    let running = centres.start();
    all_idle(&centres.home, &centres.node, 0, "a").await;
    centres.logs[0].stall(Call::Any);
    centres.append(0, 5).await;
    centres.append(1, 100).await;
    centres.tap.rows(2).await;
    centres.logs[0].resume();
    assert_eq!(centres.tap.rows(4).await[2..], [Row { input: 0, time: 5, watermark: None }; 2]);
    running.stop().await;
}

#[tokio::test]
async fn records_flow_while_metadata_is_stalled() {
    let centres = Centres::new(RULES, false).await;
    let running = centres.start();
    for time in [1, 2] {
        centres.append(0, time).await;
        centres.append(1, time).await;
        centres.tap.reaches(&[Some(time)]).await;
        centres.logs.iter().for_each(|log| log.stall(Call::Metadata));
    }
    assert_eq!(centres.tap.count(0), 8);
    running.stop().await;
}

#[tokio::test]
async fn each_broker_shows_its_lag_and_spares_what_is_unread() {
    let centres = Centres::new(RULES, true).await;
    let running = centres.start();
    until("the shard is known", async || centres.lag(1).await.is_some()).await;
    centres.append(1, 1).await;
    centres.append(1, 2).await;
    centres.tap.rows(4).await;
    until("the lag is gone", async || centres.lag(1).await == Some(0)).await;
    assert_eq!(centres.start_offset(1).await, 0, "no upload has released them");

    running.stop().await;
    centres.append(1, 3).await;
    centres.append(1, 4).await;
    until("what was read has expired", async || centres.start_offset(1).await >= 2).await;
    assert_eq!((centres.lag(1).await, centres.start_offset(1).await), (Some(4), 2));
}

#[tokio::test]
async fn a_broker_that_answers_late_is_read_from_its_oldest_record() {
    let centres = Centres::new(RULES, true).await;
    centres.append(0, 1).await;
    centres.append(0, 2).await;
    until("records have expired", async || centres.start_offset(0).await > 0).await;
    centres.logs[0].stall(Call::Any);
    let running = centres.start();
    // Until then, retention would delete the records unread.
    until("the living broker knows the shard", async || centres.lag(1).await.is_some()).await;
    centres.append(1, 2).await;
    until("it has started", async || centres.home.entry(&centres.node, 0).await.number.0 > 0).await;
    centres.logs[0].resume();
    until("the shard is known", async || centres.lag(0).await.is_some()).await;
    centres.append(0, 3).await;
    until("the new records have come", async || centres.tap.pieces().concat().iter().any(|it| it.time == 3)).await;
    running.stop().await;
    assert!(centres.tap.pieces().concat().iter().all(|row| row.time > 1));
}
