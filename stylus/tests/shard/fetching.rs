//! Splitting hot partitions, stalled sources, and fetching ahead.

use stylus::node::SourceTime;

use crate::hindered::{Call, Hindered};
use crate::rig::{RULES, Rig, node, source, stream, until};
use crate::tap::Tap;
use crate::{backlog, small};

#[tokio::test]
async fn a_range_is_split_at_the_threshold_in_order_and_alike_when_repeated() {
    let batch_bytes = backlog("a", 0, 100, 1)[0].batch.len();
    for (split_bytes, largest) in [(1, 100), (2 * batch_bytes, 200), (usize::MAX, 800)] {
        let (rig, tap, again) = (Rig::new(&[stream("a", 1)]).await, Tap::default(), Tap::default());
        let node = node("n", 1, vec![source("a", 1, SourceTime { split_bytes, ..RULES })]);
        rig.append(backlog("a", 0, 800, 1)).await;
        let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
        assert!(tap.rows(800).await.iter().map(|row| row.time).eq(0..800));
        assert_eq!(tap.pieces().iter().map(Vec::len).max(), Some(largest));

        until("it is committed", async || rig.client.stream("n").await.unwrap().partitions[0].end.0 == 800).await;
        running.kill().await;
        let running = rig.start(&node, 0, rig.log(), small(), again.clone());
        again.rows(800).await;
        assert_eq!(again.pieces(), tap.pieces());
        running.stop().await;
    }
}

#[tokio::test]
async fn a_stalled_source_stops_no_other_even_if_it_is_behind() {
    let (rig, tap) = (Rig::new(&[stream("a", 1), stream("b", 1)]).await, Tap::default());
    let log = Hindered::new(rig.log(), []);
    log.stall(Call::fetch("b", 0));
    rig.append([backlog("a", 0, 20_000, 1), backlog("b", 0, 100, 1)].concat()).await;
    let node = node("n", 1, vec![source("a", 1, RULES), source("b", 1, RULES)]);
    let running = rig.start(&node, 0, log.clone(), small(), tap.clone());
    tap.reaches(&[Some(19_999), None]).await;
    assert_eq!((tap.count(0), tap.count(1)), (20_000, 0));
    log.resume();
    tap.reaches(&[Some(19_999), Some(99)]).await;
    running.stop().await;
}

#[tokio::test]
async fn fetching_runs_ahead_of_processing_as_far_as_its_budget() {
    const FETCH_BYTES: usize = 1 << 20;
    let (rig, tap) = (Rig::new(&[stream("a", 1)]).await, Tap::default());
    let log = Hindered::new(rig.log(), []);
    log.stall(Call::Commit);
    let backlog = backlog("a", 0, 60_000, 1);
    let budgeted = FETCH_BYTES * 100 / backlog[0].batch.len();
    rig.append(backlog).await;
    let (node, budget) = (node("n", 1, vec![source("a", 1, RULES)]), small().with_fetch_bytes(FETCH_BYTES));
    let running = rig.start(&node, 0, log.clone(), budget, tap.clone());
    let ahead = || (log.fetched("a", 0) as usize).saturating_sub(tap.count(0));
    until("the budget is used", async || ahead() >= budgeted).await;

    // The last fetch can pass the budget by half, and a few steps lie between intake and the processor.
    log.resume();
    let is_done = async || {
        assert!(ahead() < 2 * budgeted, "{} records are waiting", ahead());
        tap.count(0) == 60_000
    };
    until("all is processed", is_done).await;
    running.stop().await;
}
