//! What a local backfill does with the machine: its cores, its disk, its terminal, and the servers that a pipeline names.

use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::path::PathBuf;

use stylus_tests::wait;

use super::cases::{SCRIPT, SCRIPTED};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::terminal::terminal;

const PYTHON: &str = "\n[nodes.it]\npython = \"it.py\"\ninputs = [\"events\"]\n";
const BACKFILL: &str = "backfill it --input events=events.jsonl";

/// The files in a folder of the backfill that is under way.
fn files(project: &Project, folder: &str) -> Vec<PathBuf> {
    let job = project.list(".stylus/backfills").pop();
    job.map_or_else(Vec::new, |job| project.list(job.join(folder).to_str().unwrap()))
}

#[test]
fn a_task_runs_on_every_core_at_once() {
    let cores = std::thread::available_parallelism().unwrap().get().min(64);
    let (project, all) = (Project::new(&(source(cores) + PYTHON)), events::disordered(1, cores));
    // No task gets past its first record until all have reached theirs.
    let script = format!(
        "import glob, os, time\n\
         def process(record, context):\n    open(f'began-{{os.getpid()}}', 'w').close()\n    \
         while len(glob.glob('began-*')) < {cores}: time.sleep(0.01)\n    return record\n"
    );
    project.write("it.py", script);
    project.write("events.jsonl", events::lines(&all));
    let finished = project.run(BACKFILL);
    assert_eq!(rows::parse(&finished.stdout).len(), cores);
    assert!(!finished.log.contains("reduce"), "a stateless node has a reduce stage: {}", finished.log);
}

#[test]
fn state_past_the_budget_spills_to_disk() {
    const KEYS: usize = 36_000;
    let project = Project::new(&windowed(1, 1));
    let event = |key: usize| Event::new(key, 0, &format!("{key:x<1000}"), key as i64);
    let all: Vec<_> = (0..KEYS).chain((0..KEYS).step_by(7)).map(event).collect();
    project.write("events.jsonl", events::lines(&all));
    let mut backfill = project.spawn("backfill totals --input events=events.jsonl --memory 32MiB --save-every 1h");
    let has_spilled = || {
        assert!(backfill.is_running(), "it ended with no table on disk");
        files(&project, "tasks/1.0/live").iter().any(|file| file.extension().is_some_and(|it| it == "sst"))
    };
    wait::until("state on disk", has_spilled).unwrap();
    assert_same(&rows::parse(&assert_exit(0, backfill.finish().unwrap()).stdout), &Model::of(1, &all).totals());
}

#[test]
fn monoids_and_aggregates_combine_before_the_shuffle() {
    let nodes = "\n[nodes.merged]\nprocessor = \"merged totals\"\nwindow = \"1m\"\ninputs = [\"events\"]\n\
                 \n[nodes.timed]\nprocessor = \"timed totals\"\ninputs = [\"events\"]\n";
    let project = Project::new(&(windowed(2, 1) + nodes + PYTHON));
    // The last node fails, so the spools stay.
    project.write("it.py", "raise ValueError('stop here')");
    let all: Vec<_> = (0..10_000).map(|id| Event::new(id, id as i64 / 100, &format!("name-{}", id % 5), 1)).collect();
    project.write("events.jsonl", events::lines(&all));
    let log = project.exits(2, "backfill --input events=events.jsonl --output timed=out --shards 2").log;
    assert_mentions(&log, &["merged, map", "merged, reduce", "timed, map", "timed, reduce", "stop here"]);
    let shuffled = |node: &str| {
        let is_its = |file: &PathBuf| file.to_string_lossy().contains(&format!("/{node}.repartition-1@"));
        files(&project, "spools").into_iter().filter(is_its).map(|it| it.metadata().unwrap().len()).sum::<u64>()
    };
    let (whole, combined) = (shuffled("timed"), [shuffled("merged"), shuffled("totals")]);
    assert!(combined.iter().all(|bytes| (1..whole / 10).contains(bytes)), "{combined:?} bytes, against {whole}");
}

#[test]
fn a_terminal_shows_progress() {
    let project = Project::new(&(source(1) + PYTHON));
    let script = "import os, time\ndef process(record, context):\n    \
                  while record['id'] == 19_999 and not os.path.exists('go'): time.sleep(0.01)\n";
    project.write("it.py", script);
    project.write("events.jsonl", events::lines(&events::disordered(1, 20_000)));
    let ((mut screen, terminal), mut text) = (terminal(), Vec::new());
    let mut backfill =
        project.command(&format!("{BACKFILL} --shards 1 --memory 32MiB")).stderr(terminal).spawn().unwrap();
    let has_bar = || {
        drop(screen.read_to_end(&mut text));
        String::from_utf8_lossy(&text).contains("[##########")
    };
    let shown = wait::until("a bar that is half full", has_bar);
    project.write("go", "");
    assert!(backfill.wait().unwrap().success());
    shown.unwrap();
}

#[test]
fn no_broker_state_server_or_sink_is_touched() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let state = format!("state = \"redis://{address}\"\n");
    let sinks = format!(
        "\n[nodes.saved]\ninputs = [\"totals\"]\nsink = {{ files = \"saved\" }}\n\
         \n[nodes.posted]\ninputs = [\"events\"]\nsink = {{ webhook = \"http://{address}/\" }}\n"
    );
    let project = Project::new(&format!("broker = \"{address}\"\n{}{state}{SCRIPTED}{state}{sinks}", windowed(2, 2)));
    let all = events::disordered(2, 2_000);
    project.write("count.py", SCRIPT);
    project.write("events.jsonl", events::lines(&all));
    let finished =
        project.run("backfill --input events=events.jsonl --output totals=- --output scripted=scripted.jsonl");
    assert_same(&rows::parse(&finished.stdout), &Model::of(2, &all).totals());
    assert!(!project.read("scripted.jsonl").is_empty());
    assert_mentions(&project.exits(2, "backfill saved --input events=events.jsonl").log, &["`saved` is a sink"]);

    assert!(!project.path("saved").exists());
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
