//! `stylus reset` keeps or drops exactly the state that it says, or else changes nothing.

use std::fs;
use std::process::Command;

use crate::support::events::Event;
use crate::support::pipeline::source;
use crate::support::project::{Project, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::Services;

const KEYS: usize = 10;
const LOG: &str = ".stylus/broker";
const DISKS: &str = ".stylus/nodes";
const STORE: &str = ".stylus/store";

fn counting(shards: usize) -> Project {
    let sql = "SELECT name, count(*) AS hits FROM events GROUP BY name";
    Project::new(&format!("{}\n[nodes.totals]\nshards = {shards}\nsql = \"{sql}\"\n", source(1)))
}

fn produce_each_key(project: &Project) {
    project.produce(&(0..KEYS).map(|id| Event::new(id, 0, &format!("name-{id}"), 1)).collect::<Vec<_>>());
}

/// Counts each key once more, and asserts where that leaves them all.
#[track_caller]
fn assert_counts_to(project: &Project, count: u64) {
    produce_each_key(project);
    project.run("run --drain");
    let rows = project.consume("totals");
    for name in (0..KEYS).map(|id| format!("name-{id}")) {
        assert_eq!(rows.iter().rfind(|row| row["name"] == name).unwrap()["hits"], count, "{name}");
    }
}

fn copy(project: &Project, from: &str, to: &str) {
    project.lose(to);
    assert!(Command::new("cp").arg("-a").args([from, to].map(|it| project.path(it))).status().unwrap().success());
}

#[test]
fn without_the_store_no_shard_is_reset() {
    let project = counting(2);
    assert_counts_to(&project, 1);
    fs::rename(project.path(STORE), project.path("away")).unwrap();
    project.write(STORE, "");
    project.exits(1, "reset totals");
    fs::remove_file(project.path(STORE)).unwrap();
    fs::rename(project.path("away"), project.path(STORE)).unwrap();
    assert_counts_to(&project, 2);
}

#[test]
fn a_new_log_gets_the_newest_state_even_beside_a_stale_disk() {
    let project = counting(1);
    assert_counts_to(&project, 1);
    copy(&project, DISKS, "stale");
    assert_counts_to(&project, 2);
    copy(&project, "stale", DISKS);
    project.lose(LOG);
    project.run("reset totals --keep-state");
    assert_counts_to(&project, 3);
}

#[test]
fn a_log_that_is_restored_from_a_copy_goes_on_from_there() {
    for (reset, count) in [("reset totals --keep-state", 2), ("reset totals", 1)] {
        let project = counting(1);
        assert_counts_to(&project, 1);
        copy(&project, LOG, "backup");
        (2..=6).for_each(|count| assert_counts_to(&project, count));
        copy(&project, "backup", LOG);
        assert_mentions(&project.exits(2, "run --drain").log, &["stylus reset totals --keep-state"]);
        project.run(reset);
        assert_eq!(project.list(&format!("{DISKS}/totals/0/work")).len(), 1);
        assert_counts_to(&project, count);
    }
}

#[test]
fn state_that_was_dropped_does_not_come_back_from_an_older_log() {
    let project = counting(1);
    assert_counts_to(&project, 1);
    copy(&project, STORE, "old");
    project.lose(LOG);
    project.run("reset totals");
    project.lose(DISKS);
    copy(&project, "old", STORE);
    assert_mentions(&project.exits(2, "reset totals --keep-state").log, &["needs a checkpoint"]);
}

#[test]
fn a_reset_that_is_refused_leaves_the_running_node_alone() {
    let project = counting(1);
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    produce_each_key(&project);
    project.await_caught_up("totals");
    project.edit("count(*)", "max(n)");
    assert_mentions(&project.exits(2, "reset totals --keep-state").log, &["has changed"]);
    produce_each_key(&project);
    project.await_caught_up("totals");
    stop(node);
}

#[test]
fn a_changed_query_whose_upload_is_damaged_is_told_what_to_do() {
    let project = counting(1);
    assert_counts_to(&project, 1);
    let newest = project.list(&format!("{STORE}/shop/totals/0/manifests")).into_iter().max().unwrap();
    let mut bytes = fs::read(&newest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(newest, bytes).unwrap();
    project.edit("GROUP BY", "WHERE n > 0 GROUP BY");
    assert_mentions(&project.exits(2, "run --drain").log, &["last upload is damaged", "Start it as it was"]);
}
