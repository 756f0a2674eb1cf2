//! Going back in a node's past: `replay`, `reset --to`, `retry`, `state` and `start`.

mod diff;
mod exact;
mod retry;
mod rewind;
mod start;
mod state;

use std::process::Command;

use stylus::codec::timestamp::rfc3339;
use stylus_client::clock::{Clock, SystemClock};
use stylus_tests::Process;

use crate::support::events::Event;
use crate::support::project::Project;
use crate::support::services::ready;

pub const COUNTS: &str = "SELECT name, count(*) AS hits FROM events GROUP BY name";

/// The present, as a command takes it.
pub fn now() -> String {
    rfc3339(SystemClock.now()).unwrap()
}

/// Drains each of `parts` in a run of its own, and returns the time after each.
pub fn drain_each<const N: usize>(project: &Project, parts: [&[Event]; N]) -> [String; N] {
    parts.map(|part| {
        project.drain(part);
        now()
    })
}

fn running(project: &Project) -> Process {
    ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"))
}

/// Asserts that a replay with these arguments prints just what `consume` does, which must be something.
#[track_caller]
pub fn assert_replays(project: &Project, arguments: &str) {
    let live = project.run(&format!("consume {arguments}")).stdout;
    assert!(!live.is_empty(), "`consume {arguments}` prints nothing, so this proves nothing");
    assert!(project.run(&format!("replay {arguments}")).stdout == live, "`replay {arguments}` differs");
}

#[track_caller]
pub fn assert_no_diff(project: &Project, arguments: &str) {
    let finished = project.run(&format!("replay {arguments} --diff"));
    assert_eq!(finished.stdout, "");
    assert!(finished.log.contains("no difference in") && !finished.log.contains("in 0 rows"), "{}", finished.log);
}

/// The output of a shell command in the project's folder.
fn shell(project: &Project, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(project.path("")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
