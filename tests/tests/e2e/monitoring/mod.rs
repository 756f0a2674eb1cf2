//! Monitoring as an operator sets it up: Prometheus, the shipped alerts and dashboard, logs, and `status --watch`.

mod console;
mod figures;
mod logs;
mod prometheus;
mod watch;

use std::path::{Path, PathBuf};
use std::process::Command;

use stylus_tests::{Process, http, installed, wait};

use crate::support::project::assert_exit;

/// A file in `ops/monitoring`.
fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops/monitoring").join(name)
}

fn start(program: &str, arguments: &str, folder: &Path) -> Process {
    let mut command = Command::new(installed("prometheus", program));
    Process::spawn(command.args(arguments.split_whitespace()).current_dir(folder))
        .expect("ops/setup/prometheus.sh installs it")
}

#[track_caller]
fn promtool(arguments: &str, input: &str) {
    let mut promtool = start("promtool", arguments, &shipped(""));
    promtool.write(input.as_bytes()).unwrap();
    let finished = promtool.finish().unwrap();
    println!("{}", finished.stdout);
    assert_exit(0, finished);
}

/// The page of metrics of a process, which `promtool` must find no fault in.
#[track_caller]
pub fn checked_metrics(process: &Process) -> String {
    let (status, page) = http::get(&process.http_address().unwrap(), "/metrics").unwrap();
    assert_eq!(status, 200, "{page}");
    assert!(page.contains("stylus_build_info{"), "{page}");
    promtool("check metrics", &page);
    page
}

/// Waits until the series of `name` with `labels` have values that are `wanted`.
#[track_caller]
pub fn await_metric(process: &Process, name: &str, labels: &[(&str, &str)], wanted: impl Fn(&[f64]) -> bool) {
    let (address, mut values) = (process.http_address().unwrap(), Vec::new());
    let waited = wait::until(name, || {
        values = http::metric(&address, name, labels).unwrap();
        wanted(&values)
    });
    assert!(waited.is_ok(), "{name} with {labels:?} stays at {values:?}");
}
