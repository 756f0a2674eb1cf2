//! `stylus status --watch`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use stylus_tests::{Process, Signal, wait};

use crate::support::events;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::parse;
use crate::support::services::{Services, ready};

/// Runs its arguments on a terminal of 40 columns, types Ctrl-C after two frames, and prints what was shown.
const ON_A_TERMINAL: &str = r#"
import os, pty, sys, termios, fcntl, struct
child, terminal = pty.fork()
if child == 0:
    fcntl.ioctl(1, termios.TIOCSWINSZ, struct.pack("4H", 24, 40, 0, 0))
    os.execve(sys.argv[1], sys.argv[1:], {"TERM": "xterm"})
shown = b""
while shown.count(b"\x1b[J") < 2:
    shown += os.read(terminal, 4096)
os.write(terminal, b"\x03")
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"#;

#[test]
fn it_follows_a_pipeline_from_before_its_start_through_a_node_s_death() {
    let project = Project::new(&windowed(1, 1));
    let watch = project.spawn("status --watch --every 200ms");
    let shows = |words: &str| {
        let from = watch.stdout().len();
        let waited = wait::until(words, || watch.stdout()[from..].contains(words));
        assert!(waited.is_ok(), "{words:?} is not in:\n{}", watch.stdout());
    };
    shows("totals: it is down.");

    let services = Services::new(&project);
    let (_broker, node) = (services.broker(), services.node("totals"));
    shows("shop: every node keeps up");
    project.produce(&events::disordered(98, 500));
    let rate = |row: &str| row.strip_prefix("totals  running")?.split_whitespace().next()?.parse::<f64>().ok();
    wait::until("a rate", || watch.stdout().lines().filter_map(rate).any(|rate| rate > 0.0)).unwrap();
    project.await_caught_up("totals");

    drop(node);
    project.produce(&events::disordered(99, 70));
    shows("with 70 records waiting: it is down.");
    shows("shop: the bottleneck is totals");
    let finished = assert_exit(0, watch.stop(Signal::INT).unwrap());
    assert!(!finished.stdout.contains('\x1b'));
}

#[test]
fn on_a_narrow_terminal_it_draws_in_place_and_ends_with_ctrl_c() {
    let project = Project::new(&windowed(1, 1));
    let mut python = Command::new("python3");
    python.args(["-c", ON_A_TERMINAL]).arg(project.command("").get_program()).args(["status", "--watch"]);
    let shown = assert_exit(0, Process::spawn(python.current_dir(project.path(""))).unwrap().finish().unwrap()).stdout;

    let frame = shown.split("\x1b[H").nth(1).unwrap().replace("\x1b[K", "").replace("\x1b[J", "");
    assert!(frame.lines().all(|line| line.chars().count() < 40 && !line.contains('\x1b')), "{frame}");
    assert!(frame.contains("\ntotals  down"), "{frame}");
}

#[test]
fn it_prints_json_lines_and_ends_when_its_reader_does() {
    let project = Project::new(&windowed(1, 1));
    project.produce(&events::disordered(100, 30));
    let watch = project.spawn("status --watch --json --every 100ms");
    wait::until("two lines", || watch.stdout().matches('\n').count() >= 2).unwrap();
    assert!(parse(&stop(watch).stdout).iter().all(|line| line["nodes"][0]["lag_records"] == 30));

    let mut watch = project.command("status --watch --every 100ms").stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(watch.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.starts_with("shop: "), "{first}");
    let ended = wait::until_some("it to end", || watch.try_wait().unwrap());
    let _ = watch.kill();
    assert!(watch.wait().is_ok() && ended.unwrap().success());
    project.exits(2, "status --watch --every 0s");
}

#[test]
fn it_follows_rescales_that_came_after_it_read_the_file() {
    let project = Project::new(&windowed(2, 2));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events::disordered(101, 300));
    project.await_caught_up("totals");
    let watch = project.spawn("status --watch --json --every 100ms");
    let states = || {
        let printed = watch.stdout();
        let line: Value = serde_json::from_str(printed.rsplit_once('\n')?.0.lines().next_back()?).ok()?;
        Some(line["nodes"].as_array()?.iter().map(|shard| shard["state"].clone()).collect::<Vec<_>>())
    };
    wait::until("a line", || states().is_some()).unwrap();
    for shards in [3, 1] {
        project.write("pipeline.toml", windowed(2, shards));
        project.run("rescale");
        wait::until("only the new shards", || states() == Some(vec![Value::from("running"); shards])).unwrap();
    }
    stop(watch);
    stop(run);
}
