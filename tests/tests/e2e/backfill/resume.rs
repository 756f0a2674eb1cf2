//! Backfills that are killed, and results that go into streams.

use std::path::PathBuf;

use stylus_tests::{Signal, wait};

use super::cases::{self, Case, SCRIPT, SCRIPTED};
use crate::support::events;
use crate::support::pipeline::{chain, node, source};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};

const OFTEN: &str = "--memory 32MiB --save-every 0s";
const EVENTS: usize = 40_000;

fn scripted() -> Project {
    let project = Project::new(&(source(2) + SCRIPTED));
    project.write("count.py", SCRIPT);
    project.write("events.jsonl", cases::faulty_events(EVENTS));
    project
}

/// Has the script kill its next run at the first record from `id` on that is not late.
fn kill_at(project: &Project, id: usize) {
    let all = events::disordered(9, EVENTS);
    let id = all[id..].iter().find(|event| event.seconds >= events::START + event.id as i64 / 5).unwrap().id;
    project.write(&format!("kill-at-{id}"), "");
}

fn folder(project: &Project) -> PathBuf {
    project.list(".stylus/backfills").pop().unwrap_or_else(|| project.path("none yet"))
}

/// Runs a backfill, and kills it once `is_time`, unless it has ended.
fn kill_when(project: &Project, arguments: &str, is_time: impl Fn() -> bool) {
    let mut backfill = project.spawn(arguments);
    wait::until("the time to kill", || is_time() || !backfill.is_running()).unwrap();
    let finished = backfill.stop(Signal::KILL).unwrap();
    assert!(matches!(finished.code, None | Some(0)), "{}", finished.log);
}

#[test]
fn a_killed_backfill_goes_on_from_its_state_and_does_little_twice() {
    let case = Case::new(scripted(), "--input events=events.jsonl", "scripted scripted.rejects");
    let project = &case.project;
    // One shard reads the files itself, and two read spools.
    for shards in [1, 2] {
        let backfill = case.backfill(&format!("{OFTEN} --shards {shards}"));
        project.write("calls", "");
        for id in [EVENTS * 3 / 4, EVENTS - 100] {
            kill_at(project, id);
            assert_eq!(project.run_with(&[], &backfill).code, None);
        }
        assert_mentions(&project.run(&backfill).log, &["resuming the backfill"]);
        case.assert_as_live();
        // Starting over would take more than twice the calls.
        let calls = project.read("calls").len();
        assert!(calls < EVENTS * 3 / 2, "{calls} calls on {shards} shards");
    }
}

#[test]
fn kills_in_every_stage_change_nothing() {
    let project = Project::new(&chain(3, [2, 2, 1]));
    project.write("events.jsonl", cases::faulty_events(2 * EVENTS));
    let case = Case::new(project, "--input events=events.jsonl", "kept totals totals.rejects rollup");
    for task in ["1.0", "2.0", "2.1", "3.0", "4.1"] {
        let has_saved = || folder(&case.project).join("tasks").join(task).join("point").exists();
        kill_when(&case.project, &case.backfill(OFTEN), has_saved);
    }
    case.check(OFTEN);
}

#[test]
fn changed_input_starts_over_and_a_damaged_spool_is_named() {
    let (project, backfill) = (scripted(), format!("backfill scripted --input events=events.jsonl {OFTEN} --shards 2"));
    kill_at(&project, 10);
    assert_eq!(project.run_with(&[], &backfill).code, None);
    for spool in std::fs::read_dir(folder(&project).join("spools")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&spool).unwrap();
        bytes.last_mut().into_iter().for_each(|last| *last ^= 1);
        std::fs::write(&spool, bytes).unwrap();
    }
    assert_mentions(&project.exits(1, &backfill).log, &["scripted.repartition-1@", "is damaged", "checksum"]);

    project.write("events.jsonl", events::lines(&events::disordered(1, 1)));
    let finished = project.run(&backfill);
    assert_mentions(&finished.log, &["starting over"]);
    assert_eq!(rows::parse(&finished.stdout).len(), 1);
}

#[test]
fn results_go_into_a_stream_once_however_often_it_is_run() {
    let history = "\n[streams.history]\npartitions = 2\nkey = \"name\"\ncolumns = { name = \"text\" }\n";
    let project = Project::new(&(source(2) + history + &node("copy", 2, "SELECT * FROM events")));
    let all = events::disordered(5, 3 * EVENTS);
    project.write("events.jsonl", events::lines(&all));
    let backfill = "backfill copy --input events=events.jsonl --into copy=history";
    let logged = || !project.list(".stylus/broker").is_empty();
    let appended = || project.segments("history").iter().filter_map(|it| it.metadata().ok()).any(|it| it.len() > 0);
    kill_when(&project, backfill, logged);
    kill_when(&project, backfill, appended);
    project.run(backfill);
    assert_mentions(&project.run(backfill).log, &["an earlier run has appended"]);
    // The stream remembers too.
    project.lose(".stylus/backfills");
    assert_mentions(&project.run(backfill).log, &["appended 0 new records"]);
    assert_same(&project.consume("history"), &events::rows(&all));
}

/// `events`, with an archive, and its `copy`.
fn archived(more: &str) -> Project {
    Project::new(&(source(1) + "archive = \"history\"\n" + more + &node("copy", 1, "SELECT * FROM events")))
}

#[test]
fn a_reader_that_has_had_enough_leaves_no_job_to_resume() {
    let (project, all) = (archived(""), events::disordered(6, 200));
    project.drain(&all[..100]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(project.command("backfill copy").stdout(writer).status().unwrap().success());
    project.drain(&all[100..]);
    assert_same(&rows::parse(&project.run("backfill copy").stdout), &events::rows(&all));
}

#[test]
fn a_later_run_says_that_it_leaves_out_what_has_been_archived_since() {
    let (project, all) = (archived("\n[streams.kept]\ncolumns = { name = \"text\" }\n"), events::disordered(7, 200));
    let (into, to_file) = ("backfill copy --into copy=kept", "backfill copy --output copy=out.jsonl");
    project.drain(&all[..100]);
    project.run(into);
    assert!(!project.run(into).log.contains("archived since"));
    // This is in the way of its file, so it fails at the very end.
    std::fs::create_dir(project.path(".out.jsonl.part")).unwrap();
    project.exits(1, to_file);
    project.lose(".out.jsonl.part");
    project.drain(&all[100..]);

    assert_mentions(&project.run(into).log, &["archived since that run is not appended"]);
    assert_same(&project.consume("kept"), &events::rows(&all[..100]));
    assert_mentions(&project.run(to_file).log, &["archived since it began is left out"]);
    assert_same(&rows::parse(&project.read("out.jsonl")), &events::rows(&all[..100]));
    project.run(to_file);
    assert_same(&rows::parse(&project.read("out.jsonl")), &events::rows(&all));
}
