//! Going back, on a log whose offsets have gaps.

use super::cluster::Cluster;
use crate::replay::{assert_no_diff, assert_replays, drain_each};
use crate::support::events::{self, disordered};
use crate::support::pipeline::{node, windowed};
use crate::support::rows::{assert_mentions, assert_same};

#[tokio::test]
#[ignore = "needs Java"]
async fn a_node_is_replayed_rewound_and_retried() {
    let cluster = Cluster::start(1);
    let (project, events) = (cluster.project(&windowed(2, 2)), disordered(1, 2_000));
    let [to, _] = drain_each(&project, [&events[..1_000], &events[1_000..]]);
    for arguments in ["totals", "totals --from 50", "totals.rejects"] {
        assert_replays(&project, arguments);
    }
    assert_no_diff(&project, &format!("totals --from {to}"));

    let (all, later) = (project.consume("totals"), project.run(&format!("replay totals --from {to}")).stdout);
    project.run(&format!("reset totals --to {to} --yes"));
    let new = node("new", 1, "SELECT id, ts, name, n FROM events WHERE 1 / n <> 2") + &format!("start = \"{to}\"\n");
    project.write("pipeline.toml", project.read("pipeline.toml") + &new);
    project.run("run --drain");
    assert_same(&project.consume("totals"), &[all, crate::support::rows::parse(&later)].concat());

    project.edit("1 / n", "1");
    assert_mentions(&project.run("retry new").stdout, &["takes"]);
    project.run("run --drain");
    assert_same(&project.consume("new"), &events::rows(&events[1_000..]));
}
