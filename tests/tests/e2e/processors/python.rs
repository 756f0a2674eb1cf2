//! `python = "…"`, with the `python3` on the `PATH`.

use std::process::Command;

use serde_json::{Value, json};
use stylus_tests::Signal;

use super::{assert_ended, column, details, events, follow};
use crate::support::events::{Event, lines};
use crate::support::pipeline::source;
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::ready;

pub(super) fn project(keys: &str, script: &str) -> Project {
    let project =
        Project::new(&format!("{}\n[nodes.it]\npython = \"it.py\"\ninputs = [\"events\"]\n{keys}\n", source(1)));
    project.write("it.py", script);
    project
}

#[test]
fn the_guide_gives_what_it_shows() {
    let guide = include_str!("../../../../docs/python.md");
    follow(guide);
    follow(&guide.replace("python = \"score.py\"", "python = \"scores.py\""));
}

#[test]
fn an_exception_undoes_its_call_and_is_rejected_with_its_traceback() {
    let script = r#"
def share(n):
    return 60 // n

def process(record, context):
    print("saw", record["id"])
    context.state.setdefault("all", []).append(record["n"])
    context.emit_to("copies", record)
    yield {"all": context.state["all"], "unit": context.params["unit"]}
    share(record["n"])
"#;
    let project = project("key_by = \"name\"\nparams = { unit = \"é\" }\noutputs.copies = {}", script);
    let log = project.drain(&events([1, 0, 2])).log;

    assert_eq!(project.consume("it"), [json!({ "all": [1], "unit": "é" }), json!({ "all": [1, 2], "unit": "é" })]);
    assert_eq!(column(&project.consume("it.copies"), "n"), [1, 2]);
    assert_eq!(project.rejected_ids("it", "error"), [1]);
    assert_mentions(&details(&project, "it")[0], &["ZeroDivisionError", "it.py:3 in share", "it.py:10 in process"]);
    assert_mentions(&log, &["it/0: saw 2", "Traceback"]);
}

#[test]
fn a_reject_says_where_its_record_was_read_after_a_wait_on_another_shard() {
    let node = "\n[nodes.it]\npython = 'it.py'\ninputs = ['events']\nkey_by = 'id'\nshards = 2\n";
    let project = Project::new(&(source(1) + node));
    project.write("it.py", "def process(record, context):\n    1 // record['n']\n");
    // They wait for the watermark, and so go through a checkpoint.
    project.produce(&events([1, 0, 0, 0, 1, 0, 0, 0]));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.await_caught_up("it");
    stop(run);
    project.run("run --drain");

    let place = |it: &Value| json!([it["stream"], it["partition"], it["offset"]]);
    let places: Vec<_> = project.consume("it.rejects").iter().map(place).collect();
    assert_same(&places, &[1, 2, 3, 5, 6, 7].map(|offset| json!(["events", 0, offset])));
}

#[test]
fn results_are_bounded_for_a_call_and_not_for_a_batch() {
    let script = r#"
def process(record, context):
    while record["n"] < 0:
        yield {"endless": "x" * 1_000_000}
    yield {"id": record["id"], "padding": "x" * record["n"]}
"#;
    let project = project("", script);
    let log = project.drain(&events([5_000_000, 5_000_000, 1, -1, 2])).log;
    assert_eq!(column(&project.consume("it"), "id"), [0, 1, 2, 4]);
    assert_eq!(project.rejected_ids("it", "error"), [3]);
    assert_mentions(&details(&project, "it")[0], &["have passed 32 MiB"]);
    assert!(!log.contains("restarting"), "{log}");
}

#[test]
fn state_can_be_replaced_and_the_two_zeros_are_one_key() {
    let project = project(
        "key_by = 'n'",
        "def process(_, context):\n    context.state = {'seen': len(context.state)}\n    return context.state\n",
    );
    project.edit("n = \"int\"", "n = \"float\"");
    project.drain_lines(lines(&events([7, 8])).replace("\"n\":7", "\"n\":0.0").replace("\"n\":8", "\"n\":-0.0"));
    assert_eq!(column(&project.consume("it"), "seen"), [0, 1]);
}

#[test]
fn a_file_beside_the_script_does_not_replace_a_module_of_the_workers() {
    let project = project("", "from helper import ANSWER\ndef process(*_): return ANSWER\n");
    project.write("helper.py", "ANSWER = {'n': 42}");
    project.write("selectors.py", "");
    project.write("token.py", "");
    project.drain(&events([1]));
    assert_eq!(project.consume("it"), [json!({ "n": 42 })]);
}

#[test]
fn a_worker_that_dies_is_noticed_at_once_and_takes_its_children_with_it() {
    let script = r#"
import os, time

def process(record, context):
    if child := os.fork():
        print("child", child)
        os._exit(7)
    time.sleep(600)
    os._exit(0)
"#;
    let project = project("timeout = '1h'", script);
    let log = project.drain(&events([1])).log;
    assert_mentions(&details(&project, "it")[0], &["exit status: 7"]);
    assert_ended(&log, "it/0: child ");
}

#[test]
fn a_record_that_kills_or_hangs_the_worker_is_isolated() {
    let script = r#"
import os, time
from stylus import Outage

def once(name):
    is_first = not os.path.exists(name)
    open(name, "w").close()
    return is_first

def process(record, context):
    n = record["n"]
    context.state["sum"] = context.state.get("sum", 0) + n
    if n == 10 or n == 3 and once("died"):
        os._exit(7)
    if n == 20:
        time.sleep(3600)
    if n == 4 and (once("away") or once("still away")):
        raise Outage("no database")
    if n == 30:
        context.emit_to("nowhere", {})
    return context.state
"#;
    let project = project("key_by = \"name\"\ntimeout = \"2s\"", script);
    let log = project.drain(&events([1, 10, 2, 20, 3, 30, 4])).log;

    assert_eq!(column(&project.consume("it"), "sum"), [1, 3, 6, 10]);
    assert_eq!(project.rejected_ids("it", "error"), [1, 3, 5]);
    let words = ["exit status: 7", "within the `timeout` of 2s", "no output `nowhere`"];
    details(&project, "it").iter().zip(words).for_each(|(detail, words)| assert_mentions(detail, &[words]));
    assert_mentions(&log, &["outage: no database"]);
}

/// A repeated step may take the other way, so the two must agree on timers, expiry and where steps end.
#[test]
fn calls_made_one_by_one_give_what_batches_do() {
    let script = r#"
import os
from datetime import timedelta
from stylus import Outage

def note(context, what):
    context.state["calls"] = context.state.get("calls", 0) + 1
    return {"key": context.key, "at": context.time, "what": what, **context.state, "padding": "x" * 3000}

def process_one(record, context):
    if context.params["split"] and record["id"] % 100 == 0 and not os.path.exists(f"seen-{record['id']}"):
        open(f"seen-{record['id']}", "w").close()
        raise Outage("so that the batch is split")
    if record["n"] % 3 == 0:
        context.set_timer(context.time + timedelta(seconds=record["n"] % 7))
    if record["n"] % 5 == 0:
        context.cancel_timer(context.time + timedelta(seconds=1))
    return note(context, 1 // (record["n"] % 50))

def on_timer(context):
    if context.time.second % 4 == 0:
        context.set_timer(context.time + timedelta(seconds=1))
    return note(context, -1 // (context.time.second % 30))
"#;
    let forms = [
        (false, "process = process_one"),
        (true, "process = process_one"),
        (false, "def process_batch(records, context): return map(process_one, records, context.each)"),
        // Here a bad record does not fail its batch, so batches run up to the end of a step.
        (false, "def process_batch(records, context): return map(lazily, records, context.each)"),
    ];
    let lazily = "def lazily(record, context):\n    yield process_one(record, context)\n";
    let events: Vec<_> =
        (0..2_000).map(|id| Event::new(id, id as i64 / 3, &format!("k{}", id * id % 37), id as i64 % 101)).collect();
    let [together, others @ ..] = forms.map(|(split, form)| {
        let keys = format!("key_by = [\"name\"]\nttl = \"5s\"\nparams.split = {split}");
        let project = project(&keys, &format!("{script}\n{lazily}\n{form}\n"));
        project.drain(&events);
        (project.consume("it"), column(&project.consume("it.rejects"), "record"))
    });
    for other in others {
        assert_same(&together.0, &other.0);
        assert_same(&together.1, &other.1);
    }
    assert!(together.0.iter().any(|row| row["what"] == -1) && together.0.iter().any(|row| row["calls"] == 3));
    assert!(together.0.iter().filter(|row| row["calls"] == 1).count() > 37, "no state expired");
}

#[test]
fn a_batch_function_runs_in_a_virtual_environment_and_a_bad_record_costs_only_itself() {
    let script = r#"
import os, sys

def process_batch(records, context):
    venv = os.path.basename(sys.prefix)
    return [{"share": 60 // it["n"], "of": len(records), "venv": venv} if it["n"] != 2 else None for it in records]
"#;
    let project = project("interpreter = \"own\"\nbatch = { records = 3 }", script);
    let venv = Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(project.path("own")).status();
    assert!(venv.unwrap().success());
    project.drain(&events([1, 2, 3, 4, 0, 5]));

    let rows =
        [(60, 3), (20, 3), (15, 1), (12, 1)].map(|(share, of)| json!({ "share": share, "of": of, "venv": "own" }));
    assert_eq!(project.consume("it"), rows);
    assert_eq!(column(&project.consume("it.rejects"), "offset"), [4]);
}

#[test]
fn a_script_that_cannot_run_is_refused() {
    for (keys, script, words) in [
        ("", "def process(record, context)\n", "SyntaxError"),
        ("", "import no_such_module\n", "it.py:1 in <module>"),
        ("", "def process(record): ...\n", "`process` must be a function of (record, context)"),
        ("", "async def process(record, context): ...\n", "cannot be `async`"),
        ("", "x = 1\n", "it must define one of `process"),
        ("", "def process(*_): ...\ndef on_timer(_): ...\n", "needs `key_by`"),
        ("interpreter = \"./missing\"", "", "`interpreter` chooses another"),
    ] {
        assert_mentions(&project(keys, script).exits(2, "run --drain").log, &[words]);
    }
}

#[test]
fn a_worker_that_hangs_does_not_outlive_its_shard() {
    let project =
        project("timeout = \"1h\"", "import os\ndef process(*_):\n  print('pid', os.getpid())\n  while True: pass\n");
    project.write("events.jsonl", lines(&events([1])));
    let run = project.spawn("run --input events=events.jsonl --drain");
    run.logged_after("it/0: pid ").unwrap();
    assert_ended(&run.stop(Signal::KILL).unwrap().log, "it/0: pid ");
}
