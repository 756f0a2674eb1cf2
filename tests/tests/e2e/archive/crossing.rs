//! A new node starts in the archive and crosses to the log, after retention has deleted the start of its input.

use stylus_tests::wait;

use super::{BRIEF, ODD, archived, ask, expire, files, leave_only_in_archive, query};
use crate::replay::{assert_no_diff, assert_replays, now};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, totals};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;

const ALL: &str = "SELECT * FROM events";

fn add(project: &Project, nodes: &str) {
    project.write("pipeline.toml", project.read("pipeline.toml") + nodes);
}

#[test]
fn a_new_node_crosses_from_the_archive_exactly_once_through_kills() {
    let (project, events) = (Project::new(&archived(2, BRIEF)), events::disordered(11, 60_000));
    project.produce(&events[..50_000]);
    leave_only_in_archive(&project);
    let services = Services::new(&project);
    let _broker = services.broker();
    // With no writer running, these are only in the log.
    project.produce(&events[50_000..]);

    // With so little memory, a step is a batch or two.
    add(&project, &(totals("events", 1) + "memory = \"32MiB\"\n"));
    for _ in 0..3 {
        let before = project.status("totals")[0]["step"].as_u64();
        let shard = services.shard("totals", 0);
        let has_moved = |it: &serde_json::Value| it["step"].as_u64() > before || it["lag_records"] == 0;
        wait::until("a step", || has_moved(&project.status("totals")[0])).unwrap();
        drop(shard);
        // So its steps are repeated, from the archive.
        project.lose(".stylus/nodes");
        project.lose(".stylus/store");
    }
    let shard = services.node("totals");
    project.close_and_assert_totals(2, &Model::of(2, &events));
    assert_eq!(project.status("totals")[0]["differing_steps"], 0, "{}", shard.log());
}

#[test]
fn a_node_that_reads_archived_results_gives_what_its_live_twin_gave() {
    let kept = node("kept", 1, "SELECT * FROM events") + BRIEF + "archive = { to = \"kept\", every = \"30ms\" }\n";
    let (project, events) =
        (Project::new(&(archived(1, BRIEF) + &kept + &totals("kept", 1))), events::disordered(12, 4_000));
    project.drain_lines([events::lines(&events).as_bytes(), ODD].concat());
    expire(&project, "events");
    expire(&project, "kept");

    // What is late for `twin` is told by the headers of the archived results.
    add(&project, &totals("kept", 1).replace("nodes.totals", "nodes.twin"));
    add(&project, &node("again", 1, ALL));
    project.run("run --drain");
    assert_same(&project.consume("twin"), &project.consume("totals"));
    assert_same(&project.consume("twin.rejects"), &project.consume("totals.rejects"));
    assert_same(&project.consume("again"), &query(&project, "SELECT * FROM kept"));
    let places: Vec<_> = project.consume("again.rejects").iter().map(|it| it["offset"].clone()).collect();
    assert_eq!(places, [4_000, 4_001, 4_002]);
}

#[test]
fn a_node_that_reads_an_archived_stream_can_be_rescaled() {
    let (project, events) = (Project::new(&(archived(2, "") + &node("copy", 1, ALL))), events::disordered(16, 400));
    project.drain(&events[..200]);
    project.edit("shards = 1", "shards = 2");
    project.drain(&events[200..]);
    assert_same(&project.consume("copy"), &events::rows(&events));
}

/// Makes five parts of 100 events, of which the log has the last two, and returns the time before each.
fn five_parts(project: &Project, events: &[Event]) -> [String; 5] {
    std::array::from_fn(|part| {
        let before = now();
        project.produce(&events[part * 100..][..100]);
        if part < 3 {
            leave_only_in_archive(project);
        }
        before
    })
}

fn starting(name: &str, shards: usize, start: &str) -> String {
    node(name, shards, ALL) + &format!("start = \"{start}\"\n")
}

#[test]
fn a_start_time_is_found_in_the_archive_or_in_the_log() {
    let (project, events) = (Project::new(&archived(2, BRIEF)), events::disordered(14, 500));
    let times = five_parts(&project, &events);
    for (part, time) in times.iter().enumerate() {
        add(&project, &starting(&format!("from{part}"), 1 + part % 2, time));
    }
    project.run("run --drain");
    for part in 0..times.len() {
        assert_same(&project.consume(&format!("from{part}")), &events::rows(&events[part * 100..]));
    }
}

#[test]
fn a_missing_file_stops_a_node_that_needs_it_until_a_reset_accepts_the_loss() {
    let (project, events) = (Project::new(&archived(1, BRIEF)), events::disordered(13, 500));
    let times = five_parts(&project, &events);
    let lost = files(&project).into_iter().find(|it| it.to_string_lossy().contains("/0_000000000100_"));
    std::fs::remove_file(lost.unwrap()).unwrap();
    add(&project, &(node("rest", 1, ALL) + &starting("later", 1, &times[3])));
    let services = Services::new(&project);
    let _broker = services.broker();
    let _later = services.node("later");
    project.await_rows("later", &events::rows(&events[300..]));

    let words = ["has no file for the offsets from 100 up to 200", "stylus reset rest"];
    assert_mentions(&project.exits(2, "node rest").log, &words);
    project.run("reset rest --keep-state");
    let _rest = services.node("rest");
    let rest = events::rows(&[&events[..100], &events[200..]].concat());
    project.await_rows("rest", &rest);
    let asked = ask(&project, 0, "", ALL);
    assert_same(&rows::parse(&asked.stdout), &rest);
    assert_mentions(&asked.log, &["lacks the offsets from 100 up to 200"]);
}

#[test]
fn a_replay_and_a_rewind_read_what_only_the_archive_has() {
    let pipeline = archived(2, BRIEF) + &totals("events", 2) + &node("copy", 1, ALL);
    let (project, events) = (Project::new(&pipeline), events::disordered(15, 3_000));
    project.drain(&events[..2_000]);
    project.drain(&events[2_000..]);
    // Retention spares the input of the upload before the last, too.
    project.run("run --drain");
    expire(&project, "events");
    for name in ["totals", "copy"] {
        assert_replays(&project, name);
        assert_no_diff(&project, name);
    }

    project.run("reset copy --to start --yes");
    project.run("run --drain");
    assert_same(&project.consume("copy"), &events::rows(&[&events[..], &events].concat()));
}
