//! Retention waits for uploads, up to its cap, and results wait for neither.

use std::fs;

use stylus_tests::wait;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::{Services, await_upload, metric, ready};

/// A stream that no node reads. Once it is empty, retention has been applied.
pub const CANARY: &str = "\n[streams.canary]\nretention = \"1ms\"\ncolumns = { n = \"int\" }\n";

/// A file where the store's folder for the pipeline should be stops even root from writing there.
fn block_store(project: &Project) {
    fs::create_dir_all(project.path(".stylus/store")).unwrap();
    project.write(".stylus/store/shop", "");
}

/// Retention may overtake a look, which then fails and is tried again.
pub fn await_fewer(project: &Project, stream: &str, than: usize) {
    let is_trimmed = || {
        let consumed = project.run_with(&[], &format!("consume {stream}"));
        consumed.code == Some(0) && consumed.stdout.lines().count() < than
    };
    wait::until(&format!("retention to trim {stream}"), is_trimmed).unwrap();
}

#[test]
fn results_do_not_wait_for_a_store_that_cannot_be_written() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(90, 2_000));
    block_store(&project);
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(&events[..1_000]);
    wait::until("an upload to fail", || metric(&node, "stylus_upload_failures_total", &[]) > 0.0).unwrap();
    project.produce(&events[1_000..]);
    project.close_and_assert_totals(2, &Model::of(2, &events));
    assert_eq!(metric(&node, "stylus_uploads_total", &[]), 0.0);
    assert_mentions(&node.log(), &["was not uploaded"]);

    // The store need not even have its folder.
    project.lose(".stylus/store");
    await_upload(&project);
}

#[test]
fn retention_spares_what_a_node_has_not_uploaded() {
    let (project, events) = (Project::new(&(windowed(1, 1) + CANARY)), events::disordered(91, 1_000));
    project.edit("idle = ", "retention = \"1ms\"\nidle = ");
    block_store(&project);
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(&events);
    project.await_caught_up("totals");
    project.run("produce canary produced.jsonl");
    await_fewer(&project, "canary", 1);
    assert_same(&project.consume("events"), &events::rows(&events));

    // With no checkpoint anywhere, what was spared is enough to recover from.
    drop(node);
    project.lose(".stylus/nodes");
    project.lose(".stylus/store");
    let _node = services.node("totals");
    project.close_and_assert_totals(1, &Model::of(1, &events));
    project.produce(&events::closing(1));
    await_fewer(&project, "events", events.len());
}

#[test]
fn retention_spares_what_was_produced_before_a_node_first_ran() {
    let (project, events) = (Project::new(&(windowed(1, 1) + CANARY)), events::disordered(92, 1_000));
    project.edit("idle = ", "retention = \"1ms\"\nidle = ");
    project.produce(&events);
    project.run("produce canary produced.jsonl");
    // This broker is never told of the node.
    project.write("bare.toml", "name = \"bare\"");
    let _broker = ready(project.spawn("broker -f bare.toml --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    await_fewer(&project, "canary", 1);
    assert_same(&project.consume("events"), &events::rows(&events));
}

#[test]
fn input_lost_to_the_cap_is_refused_until_a_reset_accepts_it() {
    let sql = "SELECT window_start, name, count(*) AS hits FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) \
               GROUP BY window_start, name";
    let project = Project::new(&(source(1) + &node("totals", 1, sql)));
    project.edit("idle = ", "retention = { size = \"1KB\", cap = \"1KB\" }\nidle = ");
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(&[Event::new(0, 0, "kept", 1)]);
    project.await_caught_up("totals");
    stop(node);

    let flood = vec![Event::new(1, 1, "flood", 1); 30_000];
    (0..3).for_each(|_| project.produce(&flood));
    project.produce(&[Event::new(2, 2, "kept", 1)]);
    await_fewer(&project, "events", 2 * flood.len());
    let words = ["retention has deleted", "stylus reset totals --keep-state"];
    assert_mentions(&project.exits(2, "run --drain").log, &words);

    project.run("reset totals --keep-state");
    project.run("run --drain");
    let kept: Vec<_> = project.consume("totals").into_iter().filter(|row| row["name"] == "kept").collect();
    assert!(matches!(&kept[..], [row] if row["hits"] == 2), "one from each side of the gap should count: {kept:?}");
}
