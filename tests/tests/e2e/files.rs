//! `--input` adds nothing twice, and `--output` leaves each record once.

use stylus_tests::{Signal, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions, assert_same};

const COPY: &str = "run --input events=events.jsonl --output copy=copy.jsonl --drain";

fn copying() -> Project {
    Project::new(&(source(3) + &node("copy", 2, "SELECT id, ts, name, n FROM events")))
}

#[test]
fn the_same_command_again_adds_only_what_the_file_has_gained() {
    let (project, events) = (copying(), events::disordered(10, 3_000));
    for count in [1_000, 1_000, 3_000] {
        project.write("events.jsonl", events::lines(&events[..count]));
        project.run(COPY);
        assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events[..count]));
    }
}

#[test]
fn an_output_file_that_was_cut_or_removed_is_completed() {
    let (project, events) = (copying(), events::disordered(11, 1_000));
    project.write("events.jsonl", events::lines(&events));
    project.run(COPY);

    let whole = project.read("copy.jsonl");
    project.write("copy.jsonl", &whole[..whole.len() / 2]);
    project.run(COPY);
    assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events));

    std::fs::remove_file(project.path("copy.jsonl")).unwrap();
    project.run(COPY);
    assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events));
}

#[test]
fn inputs_and_outputs_can_be_repeated() {
    let (project, events) = (copying(), events::disordered(12, 1_000));
    project.write("first.jsonl", events::lines(&events[..400]));
    project.write("second.jsonl", events::lines(&events[400..]) + "not json\n");
    for _ in 0..2 {
        project.run(
            "run --input events=first.jsonl --input events=second.jsonl --drain \
             --output copy=copy.jsonl --output copy.rejects=rejects.jsonl",
        );
        assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events));
        assert_eq!(rows::parse(&project.read("rejects.jsonl")).len(), 1);
    }
}

#[test]
fn a_run_that_is_killed_while_loading_carries_on_exactly() {
    let (project, events) = (Project::new(&windowed(3, 2)), events::disordered(13, 300_000));
    let files = "--input events=events.jsonl --output totals=totals.jsonl";
    // The file grows each time, so that there is a load to interrupt however fast the machine is.
    for count in [100_000, 200_000, 300_000] {
        project.write("events.jsonl", events::lines(&events[..count]));
        let loaded = project.run("consume events").stdout.lines().count();
        let run = project.spawn(&format!("run {files} --listen 127.0.0.1:0"));
        let address = run.broker_address().unwrap();
        let follower = project.spawn(&format!("consume events --follow --from {} --broker {address}", loaded / 3));
        // Its first lines may be the last of the load before.
        wait::until("the load to go on", || follower.stdout().lines().nth(3).is_some()).unwrap();
        let children = run.pid().children();
        run.stop(Signal::KILL).unwrap();
        wait::until("the children to end", || children.iter().all(|child| !child.is_alive())).unwrap();
    }
    project.run(&format!("run {files} --drain"));

    let model = Model::of(3, &events);
    assert_same(&rows::parse(&project.read("totals.jsonl")), &model.totals());
    project.assert_totals(&model);
}

#[test]
fn an_output_fills_while_the_pipeline_runs() {
    let (project, events) = (copying(), events::disordered(14, 500));
    project.write("events.jsonl", events::lines(&events));
    let run = project.spawn("run --input events=events.jsonl --output copy=copy.jsonl --listen 127.0.0.1:0");
    let lines = || std::fs::read_to_string(project.path("copy.jsonl")).unwrap_or_default().matches('\n').count();
    wait::until("the output", || lines() >= events.len()).unwrap();
    stop(run);
    assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events));
}

#[test]
fn an_output_written_from_another_log_is_not_emptied() {
    let (project, events) = (copying(), events::disordered(15, 200));
    project.write("copy.jsonl", "a file that no run wrote\n");
    project.write("events.jsonl", events::lines(&events[..100]));
    project.run(COPY);
    let results = project.read("copy.jsonl");
    assert_same(&rows::parse(&results), &events::rows(&events[..100]));

    [".stylus/broker", ".stylus/nodes", ".stylus/store"].into_iter().for_each(|folder| project.lose(folder));
    project.write("events.jsonl", events::lines(&events[100..]));
    assert_mentions(&project.exits(2, COPY).log, &["copy.jsonl", "another log", "Move the file"]);
    assert_eq!(project.read("copy.jsonl"), results);
    assert!(project.consume("events").is_empty());

    std::fs::rename(project.path("copy.jsonl"), project.path("kept.jsonl")).unwrap();
    for _ in 0..2 {
        project.run(COPY);
        assert_same(&rows::parse(&project.read("copy.jsonl")), &events::rows(&events[100..]));
    }
}

#[test]
fn a_half_written_last_line_waits_for_its_other_half() {
    let (project, events) = (copying(), events::disordered(16, 10));
    let lines = events::lines(&events);
    project.write("events.jsonl", &lines[..lines.len() - 10]);
    let run = project.spawn("run --input events=events.jsonl --listen 127.0.0.1:0");
    assert_eq!(run.logged_after("loaded ").unwrap(), "9");
    assert_mentions(&stop(run).log, &["events.jsonl:10", "half written"]);

    project.drain_lines(&lines[lines.len() - 10..]);
    assert_same(&project.consume("copy"), &events::rows(&events));
    assert!(project.consume("copy.rejects").is_empty());
}

#[test]
fn a_half_line_that_a_drain_rejected_is_loaded_once_it_is_whole() {
    let (project, events) = (copying(), events::disordered(17, 10));
    let lines = events::lines(&events);
    let (first, last) = (10, lines.len() - 10);
    // Each torn line is one reject, however often the file is loaded. So is a bad line that only gains its end.
    let growth = [(&lines[..first], 1), ("", 1), (&lines[first..last], 2), (&lines[last..], 2), ("{", 3), ("\n", 3)];
    for (more, rejects) in growth {
        project.drain_lines(more);
        assert_eq!(project.consume("copy.rejects").len(), rejects, "after {more:?}");
    }
    assert_same(&project.consume("copy"), &events::rows(&events));
}

#[test]
fn a_whole_last_line_needs_no_newline_and_is_loaded_once() {
    let (project, events) = (copying(), events::disordered(18, 10));
    project.write("events.jsonl", events::lines(&events[..5]).trim_end());
    let run = project.spawn("run --input events=events.jsonl --listen 127.0.0.1:0");
    assert_eq!(run.logged_after("loaded ").unwrap(), "5");
    stop(run);
    project.drain_lines("");
    project.drain_lines(format!("\n{}", events::lines(&events[5..])));
    assert_same(&project.consume("events"), &events::rows(&events));
}
