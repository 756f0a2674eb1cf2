//! A test for each thing that a shard can lose.

use std::fs;
use std::path::PathBuf;

use stylus_tests::{Signal, http};

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::{Services, await_upload, metric, ready};

const DISK: &str = ".stylus/nodes/totals/0";
const STORE: &str = ".stylus/store/shop/totals/0";

/// The cut falls inside a window, so the answer is exact only if state survives it.
fn halves(events: &[Event]) -> (&[Event], &[Event]) {
    events.split_at(events.len() / 2)
}

/// Kills a node that has uploaded, does `damage`, and asserts that the next one gives the exact answer.
/// Returns the step that it restored, and its log.
fn recover_from(damage: impl FnOnce(&Project)) -> (f64, String) {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(40, 4_000));
    let (before, after) = halves(&events);
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    assert_eq!(metric(&node, "stylus_restored_step", &[]), 0.0);
    project.produce(before);
    await_upload(&project);
    drop(node);

    damage(&project);
    let node = services.node("totals");
    project.produce(after);
    project.close_and_assert_totals(2, &Model::of(2, &events));
    (metric(&node, "stylus_restored_step", &[]), stop(node).log)
}

/// Overwrites files and keeps their sizes, which only a checksum can notice.
fn spoil(files: impl IntoIterator<Item = PathBuf>) {
    let files: Vec<_> = files.into_iter().collect();
    assert!(!files.is_empty());
    for file in files {
        fs::write(&file, vec![0x5a; fs::read(&file).unwrap().len()]).unwrap();
    }
}

fn local_tables(project: &Project) -> Vec<PathBuf> {
    let checkpoints = project.list(&format!("{DISK}/checkpoints"));
    let files = checkpoints.iter().flat_map(|folder| project.list(folder.join("db").to_str().unwrap()));
    files.filter(|file| file.extension().is_some_and(|extension| extension == "sst")).collect()
}

#[test]
fn a_killed_node_needs_only_its_disk() {
    assert!(recover_from(|project| project.lose(STORE)).0 > 0.0);
}

#[test]
fn a_lost_disk_is_restored_from_the_store() {
    assert!(recover_from(|project| project.lose(DISK)).0 > 0.0);
}

#[test]
fn without_disk_and_store_the_whole_journal_is_repeated() {
    assert_eq!(recover_from(|project| [DISK, STORE].iter().for_each(|folder| project.lose(folder))).0, 0.0);
}

#[test]
fn a_damaged_table_on_disk_is_passed_over() {
    let (_, log) = recover_from(|project| spoil(local_tables(project)));
    assert_mentions(&log, &["passing over the local checkpoint"]);
}

#[test]
fn damaged_manifests_on_disk_are_passed_over_for_the_store() {
    let (restored, log) = recover_from(|project| {
        let manifests = project.list(&format!("{DISK}/checkpoints")).into_iter().map(|it| it.join("manifest"));
        // The kill may have come while an old checkpoint was being removed.
        spoil(manifests.filter(|manifest| manifest.exists()));
    });
    assert!(restored > 0.0);
    assert_mentions(&log, &["passing over the local checkpoint"]);
}

#[test]
fn a_damaged_upload_is_passed_over() {
    let (_, log) = recover_from(|project| {
        project.lose(DISK);
        spoil(project.list(&format!("{STORE}/files")));
    });
    assert_mentions(&log, &["passing over the upload"]);
}

#[test]
fn a_paused_copy_that_wakes_is_fenced() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(41, 6_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let zombie = services.node("totals");
    project.produce(&events[..2_000]);
    zombie.pid().signal(Signal::STOP).unwrap();

    let successor = services.node("totals");
    project.produce(&events[2_000..4_000]);
    await_upload(&project);
    zombie.pid().signal(Signal::CONT).unwrap();
    assert_exit(1, zombie.finish().unwrap());

    // The two shared a disk, so the zombie must also have spared its successor's checkpoints.
    drop(successor);
    let third = services.node("totals");
    assert!(metric(&third, "stylus_restored_step", &[]) > 0.0);
    project.produce(&events[4_000..]);
    project.close_and_assert_totals(2, &Model::of(2, &events));
}

#[test]
fn a_node_waits_for_its_broker_and_outlives_it() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(42, 2_000));
    let (before, after) = halves(&events);
    let services = Services::new(&project);
    let node = services.shard("totals", 0);
    let address = node.http_address().unwrap();
    assert_eq!(http::get(&address, "/healthz").unwrap().0, 200);
    assert_eq!(http::get(&address, "/readyz").unwrap().0, 503);

    let broker = services.broker();
    let node = ready(node);
    project.produce(before);
    drop(broker);
    let _broker = services.broker();
    project.produce(after);
    project.close_and_assert_totals(2, &Model::of(2, &events));
    stop(node);
}

#[test]
fn a_new_log_is_refused_until_the_state_is_carried_onto_it() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(43, 2_000));
    let (before, after) = halves(&events);
    let services = Services::new(&project);
    let broker = services.broker();
    let running = services.node("totals");
    project.produce(before);
    await_upload(&project);
    let on_the_old_log = project.consume("totals");
    drop(broker);
    project.lose(".stylus/broker");

    let _broker = services.broker();
    for node in [running, services.shard("totals", 0)] {
        assert_mentions(&assert_exit(2, node.finish().unwrap()).log, &["stylus reset totals --keep-state"]);
    }
    project.run("reset totals --keep-state");
    let _node = services.node("totals");
    project.produce(after);
    project.produce(&events::closing(1));
    project.await_caught_up("totals");
    assert_same(&[on_the_old_log, project.consume("totals")].concat(), &Model::of(1, &events).totals());
}

#[test]
fn a_reset_that_keeps_state_loses_none_if_its_checkpoint_is_never_written() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(45, 2_000));
    let (before, after) = halves(&events);
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(before);
    project.await_caught_up("totals");
    drop(node);
    project.run("reset totals --keep-state");
    project.lose(DISK);
    project.lose(STORE);

    let _node = services.node("totals");
    project.produce(after);
    project.close_and_assert_totals(1, &Model::of(1, &events));
}

#[test]
fn a_missing_checkpoint_is_refused_when_the_journal_cannot_replace_it() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(44, 2_000));
    let (before, after) = halves(&events);
    project.drain(before);
    // The steps before a reset cannot be repeated.
    project.run("reset totals");
    project.lose(DISK);
    project.lose(STORE);

    assert_mentions(&project.exits(2, "run --drain").log, &["needs a checkpoint", "stylus reset totals"]);
    project.run("reset totals");
    // With its state the node has lost track of what it emitted, so only new windows are compared.
    let after: Vec<_> = after.iter().map(|it| Event { seconds: it.seconds + events::DAY, ..it.clone() }).collect();
    project.drain(&after);
    project.assert_totals(&Model::of(1, before).drain().feed(&after));
}
