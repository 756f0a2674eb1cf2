//! `stylus checkpoints`, and checkpoints that the log has left behind.

use std::fs;
use std::process::Command;

use serde_json::Value;
use stylus_tests::wait;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions};
use crate::support::services::{Services, await_upload, metric};

const DISK: &str = ".stylus/nodes/totals/0";
const STORE: &str = ".stylus/store/shop/totals/0";

/// A stopped node that has saved and uploaded once in each of two epochs.
fn stopped_twice() -> Project {
    let project = Project::new(&windowed(1, 1));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    for id in 0..2 {
        let node = services.node("totals");
        project.produce(&[Event::new(id, 0, "a", 1)]);
        project.await_caught_up("totals");
        stop(node);
    }
    project
}

fn states(checkpoints: &[Value]) -> Vec<&str> {
    checkpoints.iter().map(|it| it["state"].as_str().unwrap()).collect()
}

fn rename(project: &Project, from: &str, to: &str) {
    fs::rename(project.path(from), project.path(to)).unwrap();
}

#[test]
fn both_places_are_listed_while_nothing_runs() {
    let project = stopped_twice();
    let (local, uploaded) = (project.checkpoints("totals", "local"), project.checkpoints("totals", "store"));
    assert_eq!([states(&local), states(&uploaded)], [["usable"; 2]; 2]);
    let newest = project.list(&format!("{DISK}/checkpoints")).into_iter().max().unwrap();
    let files = project.list(newest.join("db").to_str().unwrap());
    let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    for it in [&local[1], &uploaded[1]] {
        assert_eq!(it["step"], project.status("totals")[0]["step"]);
        assert!(it["epoch"] == 2 && it["files"] == files.len() && it["bytes"] == bytes, "{it}");
        assert!(it["age_seconds"].as_f64().unwrap() < 3_600.0, "{it}");
    }
    let table = project.run("checkpoints totals").stdout;
    assert_eq!(table.lines().count(), 5, "{table}");
    assert_mentions(&table, &["SHARD  PLACE  STEP", "local", "store", "KiB", "usable"]);
    assert_mentions(&project.exits(2, "checkpoints total").log, &["`totals`"]);
}

#[test]
fn each_kind_of_file_is_verified_and_named_when_damaged() {
    let project = stopped_twice();
    let newest = project.list(&format!("{DISK}/checkpoints")).into_iter().max().unwrap();
    let mut files = vec![newest.join("manifest")];
    for folder in [newest.join("db").to_str().unwrap(), &format!("{STORE}/files"), &format!("{STORE}/manifests")] {
        files.extend(project.list(folder));
    }
    assert!(files.len() > 10);
    for file in files {
        let whole = fs::read(&file).unwrap();
        fs::write(&file, if whole.is_empty() { vec![0] } else { whole.iter().map(|byte| byte ^ 1).collect() }).unwrap();
        let finished = project.exits(1, "checkpoints totals --json");
        assert_mentions(&finished.log, &[file.file_name().unwrap().to_str().unwrap(), "damaged checkpoint"]);
        assert!(states(rows::parse(&finished.stdout)[0]["checkpoints"].as_array().unwrap()).contains(&"damaged"));
        fs::write(&file, whole).unwrap();
    }
    project.run("checkpoints totals");
}

#[test]
fn what_the_log_or_the_node_has_left_behind_is_marked() {
    let project = stopped_twice();
    project.edit("sum(n)", "max(n)");
    assert_eq!(states(&project.checkpoints("totals", "store")), ["too-old", "other-layout"]);
    project.run("reset totals");
    assert_eq!(states(&project.checkpoints("totals", "store")), ["too-old", "usable"]);

    project.lose(".stylus/broker");
    assert_eq!(states(&project.checkpoints("totals", "store")), ["whole"; 2]);
    assert!(!project.path(".stylus/broker").exists());
    fs::create_dir(project.path(".stylus/broker")).unwrap();
    assert_eq!(states(&project.checkpoints("totals", "store")), ["other-log"; 2]);
}

#[test]
fn a_running_node_that_replaces_its_checkpoints_shows_no_damage() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(73, 3_000));
    project.edit("\"200ms\"", "\"10ms\"");
    project.edit("\"100ms\"", "\"10ms\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    let _shards = [services.shard("totals", 0), services.shard("totals", 1)];
    std::thread::scope(|scope| {
        let feed = scope.spawn(|| events.chunks(100).for_each(|chunk| project.produce(chunk)));
        while !feed.is_finished() {
            project.run("checkpoints totals");
        }
    });
    let has_both = |found: Vec<Value>| (0..2).all(|shard| found.iter().any(|it| it["shard"] == shard));
    wait::until("an upload of each shard", || has_both(project.checkpoints("totals", "store"))).unwrap();
    project.close_and_assert_totals(2, &Model::of(2, &events));
}

#[test]
fn what_a_killed_upload_left_in_a_folder_is_cleaned_up() {
    let project = stopped_twice();
    let unfinished = ["files", "manifests"].map(|folder| {
        let path = format!("{}#1", project.list(&format!("{STORE}/{folder}"))[0].display());
        project.write(&path, "half");
        project.path(&path)
    });
    project.run("checkpoints totals");
    project.run("run --drain");
    assert!(unfinished.iter().all(|path| !path.exists()));
}

#[test]
fn a_checkpoint_of_steps_that_the_log_has_lost_and_replaced_is_passed_over() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(74, 1_000));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    project.run("status");
    let copied = Command::new("cp").arg("-a").args([".stylus/broker", "backup"].map(|it| project.path(it))).status();
    assert!(copied.unwrap().success());
    let services = Services::new(&project);
    let broker = services.broker();
    let node = services.node("totals");
    project.produce(&[Event::new(0, 0, "lost", 1)]);
    project.await_caught_up("totals");
    stop(node);
    drop(broker);
    rename(&project, DISK, "disk");
    rename(&project, STORE, "store");
    project.lose(".stylus/broker");
    rename(&project, "backup", ".stylus/broker");

    // The same log id, and the same epoch and step numbers once more.
    let _broker = services.broker();
    let node = services.node("totals");
    for chunk in events.chunks(250) {
        project.produce(chunk);
        project.await_caught_up("totals");
    }
    drop(node);
    project.lose(DISK);
    rename(&project, "disk", DISK);
    rename(&project, "store", STORE);
    assert_eq!(states(&project.checkpoints("totals", "local")), ["other-history"]);
    let node = services.node("totals");
    assert_eq!(metric(&node, "stylus_restored_step", &[]), 0.0);
    assert_mentions(&node.log(), &["passing over the local", "passing over the upload", "another step"]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
}

#[test]
fn a_stale_disk_whose_input_is_gone_needs_the_store_and_does_not_advise_a_reset() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(75, 2_000));
    project.edit("idle = ", "retention = \"1ms\"\nidle = ");
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(&events[..500]);
    project.await_caught_up("totals");
    stop(node);
    rename(&project, DISK, "stale");
    let node = services.node("totals");
    for chunk in events[500..].chunks(500) {
        project.produce(chunk);
        await_upload(&project);
    }
    stop(node);
    project.lose(DISK);
    rename(&project, "stale", DISK);
    // Retention may overtake a look, which then fails and is tried again.
    let is_trimmed = || {
        let consumed = project.run_with(&[], "consume events");
        consumed.code == Some(0) && consumed.stdout.lines().count() <= 1_000
    };
    wait::until("retention", is_trimmed).unwrap();
    assert_eq!(states(&project.checkpoints("totals", "local")).last(), Some(&"too-old"));

    // A file in the place of its folder makes the store fail.
    rename(&project, STORE, "store");
    project.write(STORE, "");
    let log = project.exits(1, "node totals").log;
    assert!(log.contains("cannot list the store") && !log.contains("reset"), "{log}");
    assert_mentions(&project.exits(1, "checkpoints totals").stdout, &["local"]);

    fs::remove_file(project.path(STORE)).unwrap();
    rename(&project, "store", STORE);
    let _node = services.node("totals");
    project.close_and_assert_totals(1, &Model::of(1, &events));
}
