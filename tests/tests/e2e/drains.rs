//! A run after a drain carries on from the last window that was emitted.

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{chain, node, windowed};
use crate::support::project::Project;
use crate::support::rows::assert_same;

#[test]
fn what_a_drain_has_closed_is_late_for_the_next_run() {
    let events = events::disordered(20, 3_000);
    // Both cuts fall inside a window, whose rest is then late.
    let parts = [&events[..1_000], &events[1_000..1_900], &events[1_900..]];
    for shards in [1, 3] {
        let (project, mut model) = (Project::new(&windowed(2, shards)), Model::new(2));
        for part in parts {
            project.drain(part);
            model = model.feed(part).drain();
            project.assert_totals(&model);
        }
        assert!(model.late().len() > Model::of(2, &events).late().len());
    }
}

#[test]
fn a_window_that_one_shard_has_emitted_is_closed_on_all() {
    // Only one partition, and one key, reach the second minute before the drain.
    let first = [Event::new(0, 0, "a", 1), Event::new(1, 0, "b", 1), Event::new(2, 70, "a", 1)];
    let in_minute = |second| (0..12).map(move |id| Event::new(second as usize + id, second, &format!("key-{id}"), 1));
    let second: Vec<_> = in_minute(100).chain(in_minute(120)).collect();
    let project = Project::new(&windowed(3, 3));
    project.drain(&first);
    project.drain(&second);

    let model = Model::of(3, &first).drain().feed(&second);
    assert_eq!(model.late().len(), 12);
    project.assert_totals(&model);
}

#[test]
fn a_drain_leaves_stateless_nodes_as_they_were() {
    let (project, events) = (Project::new(&chain(2, [2, 2, 1])), events::disordered(21, 2_000));
    let mut model = Model::new(2);
    for part in events.chunks(1_000) {
        project.drain(part);
        model = model.feed_where(part, |event| event.n >= 0).drain();
    }
    project.assert_totals(&model);
    let kept: Vec<_> = events.into_iter().filter(|event| event.n >= 0).collect();
    assert_same(&project.consume("kept"), &events::rows(&kept));
}

#[test]
fn a_node_added_later_passes_the_same_drains() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(22, 2_000));
    project.drain(&events[..1_000]);
    let twin = "SELECT window_start, name, count(*) AS hits, sum(n) AS total\n\
                FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) GROUP BY window_start, name";
    project.write("pipeline.toml", windowed(2, 1) + &node("twin", 2, twin));
    project.drain(&events[1_000..]);

    let model = Model::of(2, &events[..1_000]).drain().feed(&events[1_000..]);
    project.assert_totals(&model);
    assert_same(&project.consume("twin"), &model.totals());
}
