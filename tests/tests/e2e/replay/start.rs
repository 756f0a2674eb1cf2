//! A node's `start`.

use super::{assert_replays, drain_each};
use crate::support::events::{self, disordered};
use crate::support::pipeline::{node, source};
use crate::support::project::Project;
use crate::support::rows::{assert_mentions, assert_same};

const ALL: &str = "SELECT id, ts, name, n FROM";

#[test]
fn a_new_node_starts_where_it_says_and_only_once() {
    let (first, events) = (source(2) + &node("copy", 2, &format!("{ALL} events")), disordered(30, 400));
    let project = Project::new(&first);
    let [time, _] = drain_each(&project, [&events[..100], &events[100..200]]);
    let starts = [("beginning", 0), (&time, 100), ("end", 200)];
    let cases = || ["events", "copy"].into_iter().flat_map(|input| starts.map(|(start, first)| (input, start, first)));
    let new = |(input, start, first)| {
        node(&format!("{input}_{first}"), 1 + first / 100, &format!("{ALL} {input}"))
            + &format!("start = \"{start}\"\n")
    };
    project.write("pipeline.toml", first + &cases().map(new).collect::<String>());
    project.drain(&events[200..300]);
    // They are no longer new.
    project.produce(&events[300..]);
    project.lose(".stylus/nodes");
    project.lose(".stylus/store");
    project.run("run --drain");
    for (input, _, first) in cases() {
        assert_same(&project.consume(&format!("{input}_{first}")), &events::rows(&events[first..]));
    }
    assert_replays(&project, "copy_100");
}

#[test]
fn a_start_that_is_no_time_is_refused() {
    let project = Project::new(&(source(1) + &node("it", 1, &format!("{ALL} events")) + "start = \"latest\"\n"));
    assert_mentions(&project.exits(2, "check").log, &["node `it`", "`latest` is not \"beginning\", \"end\""]);
}
