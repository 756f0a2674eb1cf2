//! During catch-up, what is ahead in event time waits for the rest.

use stylus::drain;
use stylus::node::{Input, Origin};

use crate::rig::{RULES, Rig, node, source, stream, until};
use crate::tap::{Row, Tap};
use crate::{backlog, small};

const RECORDS: i64 = 40_000;
/// Puts all but the first record of a sparse backlog after all of a dense one.
const SPARSE: i64 = 1000;

/// Taken in turn, the sparse backlog would be all in state by the time that the dense one ends.
#[track_caller]
fn assert_paced(rows: &[Row]) {
    let dense_end = rows.iter().position(|row| row.time == RECORDS - 1).unwrap();
    let early = rows[..dense_end].iter().filter(|row| row.time >= RECORDS).count();
    assert!(early < RECORDS as usize / 4, "{early} records were taken long before their time");
}

#[tokio::test]
async fn a_partition_that_is_ahead_is_paused() {
    let (rig, tap) = (Rig::new(&[stream("a", 2)]).await, Tap::default());
    rig.append([backlog("a", 0, RECORDS, 1), backlog("a", 1, RECORDS, SPARSE)].concat()).await;
    let running = rig.start(&node("n", 1, vec![source("a", 2, RULES)]), 0, rig.log(), small(), tap.clone());
    assert_paced(&tap.rows(2 * RECORDS as usize).await);
    running.stop().await;
}

#[tokio::test]
async fn a_node_output_that_is_ahead_is_paused() {
    let (rig, taps) = (Rig::new(&[stream("a", 1), stream("b", 1)]).await, [Tap::default(), Tap::default()]);
    rig.append([backlog("a", 0, RECORDS, 1), backlog("b", 0, RECORDS, SPARSE)].concat()).await;
    let first = node("first", 1, vec![source("b", 1, RULES)]);
    let running = rig.start(&first, 0, rig.log(), small(), taps[0].clone());
    taps[0].rows(RECORDS as usize).await;
    running.stop().await;

    let origin = Origin::Node { journal: first.journal() };
    let output = Input { stream: first.output(), origin, ..source("first", 1, RULES) };
    let running = rig.start(&node("n", 1, vec![source("a", 1, RULES), output]), 0, rig.log(), small(), taps[1].clone());
    assert_paced(&taps[1].rows(2 * RECORDS as usize).await);
    running.stop().await;
}

#[tokio::test]
async fn nothing_waits_for_a_partition_that_is_empty_or_at_a_drain_mark() {
    let (rig, tap) = (Rig::new(&[stream("a", 3)]).await, Tap::default());
    let node = node("n", 1, vec![source("a", 3, RULES)]);
    rig.append([backlog("a", 0, 100, 1), backlog("a", 1, RECORDS, SPARSE)].concat()).await;
    let number = drain::mark(&rig.client, &node.drains, &[stream("a", 3)]).await.unwrap();
    // The first partition is behind and has a backlog, but cannot move until the second reaches the mark.
    rig.append(backlog("a", 0, 100, 1)).await;
    let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
    until("the drain is done", async || rig.entry(&node, 0).await.drained("n") == number).await;
    assert_eq!(tap.rows(RECORDS as usize + 200).await.len(), RECORDS as usize + 200);
    running.stop().await;
}
