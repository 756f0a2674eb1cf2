//! Tables are read ahead of the records that are looked up in them.

use stylus::drain;
use stylus::node::{Input, Node, Origin};
use stylus::reject::Reason;
use stylus_client::batch::Builder;
use stylus_client::protocol::{Append, PartitionId};

use crate::hindered::{Call, Hindered};
use crate::rig::{RULES, Rig, batch, node, source, stream, until};
use crate::tap::Tap;
use crate::{backlog, small};

async fn looking_up(shards: u32) -> (Rig, Node) {
    let table = Input { times: Vec::new(), origin: Origin::Table, ..source("table", 2, RULES) };
    (Rig::new(&[stream("table", 2), stream("a", 1)]).await, node("n", shards, vec![table, source("a", 1, RULES)]))
}

#[tokio::test]
async fn a_table_is_read_to_its_end_first_and_again_for_later_records() {
    let ((rig, node), tap) = (looking_up(1).await, Tap::default());
    let log = Hindered::new(rig.log(), []);
    let running = rig.start(&node, 0, log.clone(), small(), tap.clone());
    for round in 1..=2 {
        log.stall(Call::fetch("table", 1));
        rig.append([backlog("table", 0, 3000, 1), backlog("table", 1, 3000, 1)].concat()).await;
        rig.append([batch("a", 0, [7])]).await;
        until("the record has been fetched", async || log.fetched("a", 0) == round as u64).await;
        until("half of the table has been read", async || tap.count(0) == round * 6000 - 3000).await;
        log.resume();
        assert_eq!(tap.rows(round * 6001).await.last().map(|row| row.input), Some(1));
    }
    running.stop().await;
}

#[tokio::test]
async fn a_table_that_keeps_growing_starves_no_stream() {
    let ((rig, node), tap) = (looking_up(1).await, Tap::default());
    rig.append(backlog("table", 0, 10_000, 1)).await;
    rig.append([batch("a", 0, [7])]).await;
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    // The table is kept many steps ahead of its reader.
    let is_through = async || {
        let written = rig.client.stream("table").await.unwrap().partitions[0].end.0 as usize;
        assert!(written < 500_000, "the record is still waiting");
        if written < tap.count(0) + 20_000 {
            rig.append(backlog("table", 0, 20_000, 1)).await;
        }
        tap.count(1) == 1
    };
    until("the record is through", is_through).await;
    running.stop().await;
}

#[tokio::test]
async fn a_table_written_after_a_drain_mark_does_not_block_the_drain() {
    let ((rig, node), tap) = (looking_up(1).await, Tap::default());
    rig.append([batch("table", 0, [1]), batch("a", 0, [7])]).await;
    let number = drain::mark(&rig.client, &node.drains, &[stream("table", 2), stream("a", 1)]).await.unwrap();
    rig.append(backlog("table", 0, 3000, 1)).await;
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    until("the drain is done", async || rig.entry(&node, 0).await.drained("n") == number).await;
    assert_eq!(tap.count(1), 1);
    running.stop().await;
}

#[tokio::test]
async fn every_shard_reads_a_table_and_only_the_first_rejects() {
    let (rig, node) = looking_up(2).await;
    let mut malformed = Builder::new();
    malformed.push(b"not JSON");
    rig.append([Append { to: PartitionId::new("table", 1), batch: malformed.finish() }, batch("table", 1, [1])]).await;
    for (shard, rejects) in [(0, 1), (1, 0)] {
        let tap = Tap::default();
        let running = rig.start(&node, shard, rig.log(), small(), tap.clone());
        tap.rows(1).await;
        running.stop().await;
        let entry = rig.entry(&node, shard).await;
        assert_eq!(entry.rejects.get(Reason::Malformed), rejects);
        assert!(entry.times["table"].watermarks.is_empty());
    }
}
