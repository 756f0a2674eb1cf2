//! One case for each lesson, its baseline first.

use std::sync::Arc;
use std::time::Duration;

use stylus::brokers::{Brokers, Spread};
use stylus::log::Log;
use stylus::node::{Node, SPLIT_BYTES, SourceTime};

use crate::hindered::{Call, Hindered};
use crate::measure::{RECORDS, batches, budget, latency, rate};
use crate::on_path::OnPath;
use crate::rig::{RULES, Rig, source, stream};

/// A rig whose stream `a` has one partition of `records`.
async fn loaded(records: usize) -> Rig {
    let rig = Rig::new(&[stream("a", 1), stream("b", 1)]).await;
    for batches in batches("a", records).chunks(16) {
        rig.append(batches.to_vec()).await;
    }
    rig
}

pub async fn splitting() {
    println!("\n1. One hot partition");
    let thresholds = [("never split", usize::MAX), ("split = 1MiB", SPLIT_BYTES), ("split = 128KiB", 128 << 10)];
    let input = |split_bytes| source("a", 1, SourceTime { split_bytes, ..RULES });
    let rig = loaded(RECORDS).await;
    for (label, bytes) in thresholds {
        rate(&format!("a backlog, {label}"), &rig, &[input(bytes)], budget(), |_| rig.log()).await;
    }
    for (label, bytes) in thresholds {
        latency(&format!("a burst of 2 MiB, {label}"), input(bytes)).await;
    }
}

pub async fn stalled_source() {
    const TIME_OUT: Duration = Duration::from_millis(50);
    println!("\n2. A healthy source beside a stalled one");
    let (rig, inputs) = (loaded(RECORDS).await, [source("a", 1, RULES), source("b", 1, RULES)]);
    let stalled = Hindered::new(rig.log(), []);
    stalled.stall(Call::fetch("b", 0));
    // A loop over the sources gives up on the stalled one once in each turn.
    let in_turn = Arc::new(OnPath { inner: stalled.clone(), stream: "a", chore: || tokio::time::sleep(TIME_OUT) });
    rate("fetched in turn with a 50 ms time-out (modelled)", &rig, &inputs, budget(), |_| in_turn.clone()).await;
    rate("fetched separately", &rig, &inputs, budget(), |_| stalled.clone()).await;
    rate("for comparison, with neither stalled", &rig, &inputs, budget(), |_| rig.log()).await;
    rig.append(batches("b", 1)).await;
    rate("separately, after 1 s of waiting for the other's backlog", &rig, &inputs, budget(), |_| stalled.clone())
        .await;
}

pub async fn metadata() {
    println!("\n3. Two brokers, whose metadata takes 50 ms");
    let (home, centres) = (Rig::new(&[]).await, [loaded(RECORDS / 2).await, loaded(RECORDS / 2).await]);
    let slow = centres.each_ref().map(|rig| Hindered::new(rig.log(), [(Call::Metadata, Duration::from_millis(50))]));
    let on_path = slow.clone().map(|log| {
        let inner = log.clone();
        let chore = move || {
            let log = log.clone();
            async move { drop(log.stream("a").await) }
        };
        Arc::new(OnPath { inner, stream: "a", chore }) as Arc<dyn Log>
    });
    let sources = [Spread { stream: stream("a", 1), brokers: vec!["0".into(), "1".into()] }];
    let background = slow.map(|log| log as Arc<dyn Log>);
    for (label, logs) in [("refreshed before each fetch", on_path), ("refreshed in the background", background)] {
        let connect = |address: &str| logs[usize::from(address == "1")].clone();
        let log = |node: &Node| Arc::new(Brokers::start(home.log(), node, &sources, connect)) as Arc<dyn Log>;
        rate(label, &home, &[source("a", 2, RULES)], budget(), log).await;
    }
}

pub async fn fetching_ahead() {
    println!("\n4. A broker whose fetches take 5 ms");
    let (rig, inputs) = (loaded(RECORDS).await, [source("a", 1, RULES)]);
    let far = Hindered::new(rig.log(), [(Call::fetch("a", 0), Duration::from_millis(5))]);
    rate("one batch ahead", &rig, &inputs, budget().with_fetch_bytes(1), |_| far.clone()).await;
    rate("8 MiB ahead, the default", &rig, &inputs, budget(), |_| far.clone()).await;
}
