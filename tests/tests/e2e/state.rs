//! What a node's state does not depend on: the nodes around it, its input's partitions, its number of operators.

use std::fs;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, totals, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_same;
use crate::support::services::{Services, await_upload, metric};

/// Many keys in one window, which stays open.
fn one_window() -> Vec<Event> {
    (0..600).map(|id| Event::new(id, 5, &format!("name-{}", id % 200), id as i64)).collect()
}

#[test]
fn state_stays_with_its_node_when_another_with_the_same_query_is_put_before_it() {
    let (project, events) = (Project::new(&windowed(1, 1)), one_window());
    let services = Services::new(&project);
    let _broker = services.broker();
    let first = services.node("totals");
    project.produce(&events);
    project.await_caught_up("totals");
    stop(first);

    let added = totals("events", 1).replace("nodes.totals", "nodes.added");
    project.write("pipeline.toml", source(1) + &added + &totals("events", 1));
    let nodes = ["added", "totals"].map(|name| services.node(name));
    assert_eq!(nodes.each_ref().map(|node| metric(node, "stylus_restored_step", &[]) > 0.0), [false, true]);
    project.produce(&events);
    let model = Model::of(1, &events).feed(&events);
    project.close_and_assert_totals(1, &model);
    project.await_rows("added", &model.totals());
}

/// A stream's partitions are fixed, so it takes a new log to have more.
#[test]
fn state_is_carried_onto_a_stream_with_another_number_of_partitions() {
    let (project, events) = (Project::new(&windowed(2, 1)), one_window());
    project.edit("partitions = 2", "partitions = 2\nkey = \"name\"");
    let services = Services::new(&project);
    let broker = services.broker();
    let node = services.node("totals");
    project.produce(&events);
    project.await_caught_up("totals");
    stop(node);
    drop(broker);

    project.lose(".stylus/broker");
    project.edit("partitions = 2", "partitions = 5");
    let _broker = services.broker();
    project.run("reset totals --keep-state");
    project.drain(&events);
    assert_same(&project.consume("totals"), &Model::of(1, &events).feed(&events).totals());
}

/// Caches and memtables are sized for each database, so a second would take the budget again.
#[test]
fn all_the_operators_and_partitions_of_a_shard_share_one_database() {
    let sql = "SELECT window_start, name, count(*) AS hits FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) \
               GROUP BY window_start, name \
               QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY count(*) DESC, name) <= 3";
    let project = Project::new(&(source(8) + &node("totals", 1, sql)));
    let services = Services::new(&project);
    let _broker = services.broker();
    let shard = services.node("totals");
    project.produce(&one_window());
    await_upload(&project);
    project.produce(&events::closing(8));
    await_upload(&project);
    assert_eq!(project.consume("totals").len(), 3);

    // RocksDB keeps a file of this name open for each database.
    let open = fs::read_dir(format!("/proc/{}/fd", shard.pid().0)).unwrap().flatten();
    assert_eq!(open.filter_map(|it| fs::read_link(it.path()).ok()).filter(|file| file.ends_with("LOCK")).count(), 1);
}
