//! The broker's disk fills or fails. A limit on the size of its files stands for a full one, and needs no root.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use stylus_tests::sandbox::private_address;
use stylus_tests::{Pid, Signal, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

fn limit_files(broker: Pid, current: Option<u64>) {
    let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
    prlimit(rustix::process::Pid::from_raw(broker.0.cast_signed()), Resource::Fsize, limit).unwrap();
}

/// Leaves room for only a part of the next write.
fn fill(project: &Project, broker: Pid) {
    limit_files(broker, Some(project.path(".stylus/broker/wal").metadata().unwrap().len() + 20));
}

fn free(broker: Pid) {
    limit_files(broker, getrlimit(Resource::Fsize).current);
}

#[test]
fn a_full_disk_refuses_producers_and_holds_up_nodes_until_there_is_room() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(70, 2_000));
    let (before, after) = events.split_at(1_000);
    let services = Services::new(&project);
    let (broker, node) = (services.broker(), services.node("totals"));
    node.pid().signal(Signal::STOP).unwrap();
    project.produce(before);
    fill(&project, broker.pid());
    node.pid().signal(Signal::CONT).unwrap();

    project.write("more.jsonl", events::lines(after));
    let refused = project.exits(1, "produce events more.jsonl");
    assert_mentions(&refused.log, &["more.jsonl from line 1", "the broker's disk is full", ".stylus/broker/"]);
    node.logged_after("the broker's disk is full").unwrap();
    assert_same(&project.consume("events"), &events::rows(before));

    free(broker.pid());
    project.run("produce events more.jsonl");
    project.close_and_assert_totals(2, &Model::of(2, &events));
    stop(node);
    assert_mentions(&stop(broker).log, &["the broker's disk is full", "has room for records again"]);
    project.run("verify");
}

#[test]
fn a_run_outlasts_a_full_disk() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(71, 2_000));
    let (before, after) = events.split_at(1_000);
    let mut run = project.spawn("run --input events=- --drain");
    run.write(events::lines(before).as_bytes()).unwrap();
    run.broker_address().unwrap();
    project.await_rows("events", &events::rows(before));
    let broker = wait::until_some("the broker", || run.child("broker")).unwrap();
    fill(&project, broker);
    run.write(events::lines(after).as_bytes()).unwrap();
    wait::until("the loader to wait", || run.log().contains("stylus: warning: waiting for the broker")).unwrap();

    free(broker);
    let log = assert_exit(0, run.finish().unwrap()).log;
    assert!(log.contains("the broker's disk is full") && !log.contains("restarting"), "{log}");
    project.assert_totals(&Model::of(2, &events));
}

#[test]
fn a_failed_fsync_is_told_to_the_producer_and_stops_the_broker() {
    let (project, events) = (Project::new(&source(2)), events::disordered(72, 1));
    let services = Services::new(&project);
    let broker = services.broker();
    project.produce(&events);
    // The other partition's first segment will take writes and fail every fsync.
    let [written] = &project.segments("events")[..] else { panic!("one record made other than one segment") };
    let failing = written.with_file_name(written.file_name().unwrap().to_str().unwrap().replace("-0of2-", "-1of2-"));
    std::os::unix::fs::symlink("/dev/null", &failing).unwrap();

    project.write("large.jsonl", format!("\"{}\"\n", "x".repeat(300_000)));
    assert_mentions(&project.exits(1, "produce events large.jsonl").log, &["cannot sync", "-1of2-"]);
    assert_mentions(&assert_exit(1, broker.finish().unwrap()).log, &["cannot sync"]);
    fs::remove_file(failing).unwrap();
    let _broker = services.broker();
    assert_same(&project.consume("events"), &events::rows(&events));
}

#[test]
fn a_second_broker_cannot_open_the_folder_even_by_another_path() {
    let (project, events) = (Project::new(&source(1)), events::disordered(73, 10));
    let first = Services::new(&project).broker();
    let second = format!("broker --listen {}", private_address().unwrap());
    assert_mentions(&project.exits(1, &second).log, &["another broker is using the data folder"]);
    assert_mentions(&project.exits(1, "verify --salvage").log, &["another broker is using the data folder"]);

    // Another data folder has another address file, so only the log's own lock is in the way.
    fs::create_dir(project.path("other")).unwrap();
    std::os::unix::fs::symlink(project.path(".stylus/broker"), project.path("other/broker")).unwrap();
    let second = project.spawn(&format!("{second} --data other"));
    second.logged_after("waiting for another command").unwrap();
    project.produce(&events);
    drop(first);
    assert_eq!(project.run("consume events --data other").stdout, events::lines(&events));
}
