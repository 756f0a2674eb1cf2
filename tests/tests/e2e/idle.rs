//! A quiet partition holds windows open only until it is idle.

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{chain, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_same;
use crate::support::services::ready;

/// All events have one key, so all partitions but one are never written.
fn one_partition_closes_windows(pipeline: &str) {
    let project = Project::new(pipeline);
    project.edit("idle = \"1h\"", "idle = \"200ms\"\nkey = \"name\"");
    let same_key = |event| Event { name: "only".into(), n: 1, ..event };
    let events: Vec<_> = events::disordered(70, 3_000).into_iter().map(same_key).collect();
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));

    let mut model = Model::new(1);
    for part in events.chunks(1_000) {
        project.produce(part);
        model = model.feed(part);
        project.await_rows("totals", &model.closed_totals());
        // Now the written partition falls idle too. Time must stand still, or the next part would be late.
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert_same(&project.consume("totals"), &model.closed_totals());
    stop(run);
    project.run("run --drain");
    project.assert_totals(&model);
}

#[test]
fn with_one_shard() {
    one_partition_closes_windows(&windowed(3, 1));
}

#[test]
fn with_a_shard_whose_partitions_are_all_idle() {
    one_partition_closes_windows(&windowed(3, 2));
}

#[test]
fn through_a_stateless_node() {
    one_partition_closes_windows(&chain(3, [2, 2, 1]));
}

#[test]
fn until_it_is_idle_a_quiet_partition_holds_every_window() {
    let project = Project::new(&windowed(2, 1));
    let _run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    // The second partition stays in the first minute, so its next record is in time.
    let events = [(0, 0), (1, 0), (2, 600), (3, 1), (4, 600)].map(|(id, second)| Event::new(id, second, "a", 1));
    project.produce(&events[..3]);
    project.await_caught_up("totals");
    assert!(project.consume("totals").is_empty());

    project.produce(&events[3..]);
    project.produce(&events::closing(2));
    project.await_rows("totals", &Model::of(2, &events).totals());
    assert!(project.consume("totals.rejects").is_empty());
}
