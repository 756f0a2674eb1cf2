//! A sink, with Kafka as the broker.

use super::cluster::Cluster;
use crate::sinks::files::lines;
use crate::sinks::sink;
use crate::support::events::{self, disordered};
use crate::support::pipeline::windowed;
use crate::support::rows::assert_same;

#[test]
#[ignore = "needs Java"]
fn a_drain_delivers_all_across_the_gaps_that_transactions_leave() {
    let cluster = Cluster::start(1);
    let sinks = sink("out", "totals", 1, "files = \"out\"") + &sink("raw", "events", 1, "files = \"raw\"");
    let (project, events) = (cluster.project(&(windowed(2, 1) + &sinks)), disordered(1, 4_000));
    project.drain(&events[..2_000]);
    project.drain(&events[2_000..]);
    assert_same(&lines(&project, "out"), &project.consume("totals"));
    assert_same(&lines(&project, "raw"), &events::rows(&events));
    assert_eq!(project.status("out")[0]["lag_records"], 0);
}
