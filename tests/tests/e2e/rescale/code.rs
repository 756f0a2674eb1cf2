//! Nodes that are not SQL.

use stylus_tests::wait;

use crate::processors::count::{NODES, SCRIPT};
use crate::replay::assert_replays;
use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::source;
use crate::support::project::{Project, stop};
use crate::support::rows::assert_same;
use crate::support::services::ready;

#[test]
fn rust_and_python_keep_their_state_and_timers_and_a_program_its_position() {
    let file = |shards: usize| {
        let nodes = NODES.into_iter().chain([("piped", "command = [\"cat\"]")]);
        let node = |(name, keys): (&str, &str)| {
            format!("\n[nodes.{name}]\n{}\ninputs = [\"events\"]\nshards = {shards}\n", keys.replace("lateness", "# "))
        };
        source(2) + &nodes.map(node).collect::<String>()
    };
    let (project, events) = (Project::new(""), events::disordered(88, 1_500));
    project.write("count.py", SCRIPT);
    for (shards, part) in [1, 3, 2].into_iter().zip(events.chunks(500)) {
        project.write("pipeline.toml", file(shards));
        let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
        project.produce(part);
        for name in ["merged", "timed", "scripted", "piped"] {
            wait::until("the rescale", || project.status(name).len() == shards).unwrap();
            project.await_caught_up(name);
        }
        stop(run);
    }
    project.run("run --drain");

    let by_window = Model::of(2, &events);
    let in_order = Model::new(2).feed_where(&events, |event| !by_window.is_straggler(event));
    for (name, model) in [("merged", &by_window), ("timed", &in_order), ("scripted", &in_order)] {
        assert_same(&project.consume(name), &model.totals());
        assert_replays(&project, name);
    }
    assert_same(&project.consume("piped"), &events::rows(&events));
}
