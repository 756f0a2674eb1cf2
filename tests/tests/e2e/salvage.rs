//! After `verify --salvage`, a node goes on exactly, or refuses and names the command that accepts the loss.

use std::fs;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{chain, node, source, totals, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{assert_mentions, assert_same, parse};
use crate::support::services::{Services, ready};

const COPY: &str = "SELECT id, ts, name, n FROM";

/// Flips a bit in the first segment of `stream`, at the byte that `at` picks by the file's size.
fn flip(project: &Project, stream: &str, at: impl FnOnce(usize) -> usize) {
    let path = &project.segments(stream)[0];
    let mut bytes = fs::read(path).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_refuses(project: &Project, words: &str) {
    assert_mentions(&project.exits(2, "run --drain").log, &[words, "stylus reset"]);
}

#[test]
fn verify_names_the_damage_and_needs_no_pipeline_file() {
    let (project, events) = (Project::new(&source(1)), events::disordered(80, 300));
    events.chunks(100).for_each(|lot| project.produce(lot));
    fs::remove_file(project.path("pipeline.toml")).unwrap();
    fs::rename(project.path(".stylus"), project.path("data")).unwrap();
    assert_mentions(&project.exits(2, "verify").log, &["there is no log"]);
    assert_mentions(&project.run("verify --data data").stdout, &["300 records intact", "0 damaged"]);

    fs::rename(project.path("data"), project.path(".stylus")).unwrap();
    flip(&project, "events", |size| size / 2);
    let file = project.segments("events")[0].display().to_string();
    let lost = "events partition 0, offsets from 100 up to 200";
    assert_mentions(&project.exits(1, "consume events").log, &[&file, "at offset 100", "stylus verify"]);
    assert_mentions(&project.exits(1, "verify").stdout, &[&format!("{file} at byte "), lost, "200 records intact"]);
    assert_mentions(&project.run("verify --salvage").stdout, &[lost, ".1.damaged"]);
    assert_mentions(&project.run("verify").stdout, &[&format!("given up earlier: {lost}"), "0 damaged"]);

    let consumed = project.run("consume events");
    assert_mentions(&consumed.log, &["lost the offsets from 100 up to 200"]);
    assert_eq!(parse(&consumed.stdout), events::rows(&[&events[..100], &events[200..]].concat()));
}

#[test]
fn a_node_stops_at_a_hole_in_its_input_and_a_reset_skips_only_that() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(81, 3_000));
    events.chunks(1_000).for_each(|lot| project.produce(lot));
    flip(&project, "events", |size| size / 2);
    project.run("verify --salvage");

    assert_refuses(&project, "lost the offsets from 1000 up to 2000");
    assert_mentions(&project.run("reset totals --keep-state").log, &["skipping the lost offsets from 1000 up to 2000"]);
    project.run("run --drain");
    project.assert_totals(&Model::of(1, &[&events[..1_000], &events[2_000..]].concat()));
}

#[test]
fn a_node_that_is_past_the_damage_goes_on_exactly() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(82, 3_000));
    let services = Services::new(&project);
    let (broker, node) = (services.broker(), services.node("totals"));
    for lot in events[..2_000].chunks(1_000) {
        project.produce(lot);
        project.await_caught_up("totals");
    }
    [node, broker].into_iter().for_each(|process| drop(stop(process)));
    ["events", "totals.journal"].into_iter().for_each(|stream| flip(&project, stream, |_| 0));
    assert_mentions(&project.run("verify --salvage").stdout, &["2 damaged places"]);

    project.drain(&events[2_000..]);
    project.assert_totals(&Model::of(1, &events));
}

#[test]
fn new_nodes_do_without_a_lost_drain_mark_and_a_lost_entry_of_their_writer() {
    let first = source(1) + &node("copy", 1, &format!("{COPY} events"));
    let (project, events) = (Project::new(&first), events::disordered(83, 2_000));
    events.chunks(1_000).for_each(|lot| drop(project.drain(lot)));
    ["shop.drains", "copy.journal"].into_iter().for_each(|stream| flip(&project, stream, |_| 0));
    project.run("verify --salvage");

    project.write("pipeline.toml", first + &totals("events", 1) + &node("again", 1, &format!("{COPY} copy")));
    project.run("run --drain");
    project.assert_totals(&Model::of(1, &events));
    assert_same(&project.consume("again"), &events::rows(&events));
}

#[test]
fn without_the_write_ahead_log_nodes_refuse_and_a_reset_loses_nothing() {
    let nodes = [("kept", 0), ("totals", 0), ("totals", 1), ("rollup", 0)];
    // The last checkpoints are of the last steps, or of earlier ones.
    for is_killed in [false, true] {
        let (project, events) = (Project::new(&chain(2, [1, 2, 1])), events::disordered(84, 6_000));
        project.edit("every = \"100ms\"", "every = \"1h\"");
        let services = Services::new(&project);
        let broker = services.broker();
        for (lot, is_killed) in events.chunks(2_000).zip([false, is_killed]) {
            let shards = nodes.map(|(node, shard)| ready(services.shard(node, shard)));
            project.produce(lot);
            project.await_caught_up("kept");
            shards.into_iter().filter(|_| !is_killed).for_each(|shard| drop(stop(shard)));
        }
        stop(broker);
        fs::remove_file(project.path(".stylus/broker/wal")).unwrap();
        assert_mentions(&project.exits(1, "consume totals").log, &["wal", "missing", "stylus verify"]);
        assert_mentions(&project.run("verify --salvage").stdout, &["new id", "--keep-state"]);

        let broker = services.broker();
        for node in ["rollup", "kept", "totals"] {
            // Not with `run --drain`, whose mark would close the windows.
            let refusal = assert_exit(2, services.shard(node, 0).finish().unwrap()).log;
            assert_mentions(&refusal, &["cannot go on exactly", "stylus reset"]);
            let log = project.run(&format!("reset {node} --keep-state")).log;
            assert!(!log.contains("warning"), "{log}");
        }
        stop(broker);
        project.drain(&events[4_000..]);
        let model = Model::new(2).feed_where(&events, |event: &Event| event.n >= 0);
        project.assert_totals(&model);
        assert_same(&project.consume("rollup"), &model.rollup());
    }
}

#[test]
fn a_journal_that_lost_its_end_is_mended_by_a_checkpoint_or_else_the_repeats_are_named() {
    for has_checkpoint in [true, false] {
        let project = Project::new(&(source(1) + &node("copy", 1, &format!("{COPY} events"))));
        let events = events::disordered(85, 100);
        project.drain(&events);
        fs::remove_file(&project.segments("copy.journal")[0]).unwrap();
        if !has_checkpoint {
            [".stylus/nodes", ".stylus/store"].into_iter().for_each(|folder| project.lose(folder));
        }
        project.run("verify --salvage");
        project.run("status");

        assert_refuses(&project, "copy.journal partition 0 has lost");
        let log = project.run("reset copy").log;
        assert_eq!(log.contains("from 0 up to 100 of copy partition 0 came from lost steps"), !has_checkpoint, "{log}");
        project.run("run --drain");
        let copies = if has_checkpoint { 1 } else { 2 };
        assert_same(&project.consume("copy"), &vec![events::rows(&events); copies].concat());
    }
}
