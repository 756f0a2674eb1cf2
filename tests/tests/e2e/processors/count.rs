//! The same keyed count in SQL, Rust and Python, on two shards each, while shards are killed and lose their disks.

use stylus_tests::{Signal, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::{node, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_same;
use crate::support::services::ready;

pub const SCRIPT: &str = r#"
from datetime import timedelta

MINUTE = timedelta(minutes=1)

def process(record, context):
    hits, total = context.state.get("sums", (0, 0))
    context.state["sums"] = hits + 1, total + record["n"]
    context.set_timer(context.time.replace(second=0, microsecond=0) + MINUTE)

def on_timer(context):
    hits, total = context.state.pop("sums")
    return {"window_start": context.time - MINUTE, "name": context.key, "hits": hits, "total": total}
"#;

pub const NODES: [(&str, &str); 3] = [
    ("merged", "processor = \"merged totals\"\nwindow = \"1m\""),
    ("timed", "processor = \"timed totals\"\nlateness = \"1m\""),
    ("scripted", "python = \"count.py\"\nkey_by = \"name\"\nlateness = \"1m\""),
];

#[test]
fn sql_rust_and_python_count_the_same_through_kills() {
    let mut pipeline = windowed(2, 2);
    for (name, keys) in NODES {
        pipeline += &format!(
            "\n[nodes.{name}]\n{keys}\ninputs = [\"events\"]\nshards = 2\ntime = \"window_start\"\n\
             columns = {{ window_start = \"timestamp\", hits = \"int\", total = \"int\" }}\n"
        );
        let rollup = format!(
            "SELECT window_start, sum(hits) AS hits, max(total) AS best\n\
             FROM TUMBLE({name}, window_start, INTERVAL '10' MINUTE) GROUP BY window_start"
        );
        pipeline += &node(&format!("{name}_rollup"), 1, &rollup);
    }
    let (project, events) = (Project::new(&pipeline), events::disordered(70, 12_000));
    project.write("count.py", SCRIPT);
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let mut producer = project.spawn(&format!("produce events --broker {}", project.read(".stylus/broker.address")));
    for (round, load) in events.chunks(2_000).enumerate() {
        producer.write(events::lines(load).as_bytes()).unwrap();
        for (name, _) in NODES {
            project.await_caught_up(name);
            let words = format!("node {name} --shard {}", round % 2);
            let victim = wait::until_some(&words, || run.child(&words)).unwrap();
            if round >= 4 {
                victim.signal(Signal::STOP).unwrap();
                let folder = project.path(&format!(".stylus/nodes/{name}/{}", round % 2));
                wait::until("the shard's folder", || std::fs::rename(&folder, folder.with_extension("lost")).is_ok())
                    .unwrap();
            }
            victim.signal(Signal::KILL).unwrap();
            wait::until("the shard to die", || !victim.is_alive()).unwrap();
        }
    }
    assert_exit(0, producer.finish().unwrap());

    // A window takes a straggler for as long as it is open. A node in time order takes none.
    let by_window = Model::of(2, &events);
    let in_order = Model::new(2).feed_where(&events, |event| !by_window.is_straggler(event));
    let stragglers: Vec<_> = events.iter().filter(|it| by_window.is_straggler(it)).map(|it| it.id.into()).collect();
    project.close_and_assert_totals(2, &by_window);
    for (name, _) in NODES {
        let (model, late) =
            if name == "merged" { (&by_window, by_window.late()) } else { (&in_order, &stragglers[..]) };
        project.await_rows(name, &model.totals());
        // With no drain, so only the node's watermarks can have closed these.
        project.await_rows(&format!("{name}_rollup"), &model.rollup());
        assert_same(&project.rejected_ids(name, "late"), late);
        assert!(project.status(name).iter().all(|shard| shard["differing_steps"] == 0));
    }
    assert!(!stop(run).log.contains("not deterministic"));
}

#[test]
fn what_is_late_after_a_drain_does_not_depend_on_the_shard() {
    let mut pipeline = crate::support::pipeline::source(2);
    for (name, keys) in NODES {
        pipeline +=
            &format!("\n[nodes.{name}]\n{}\ninputs = [\"events\"]\nshards = 2\n", keys.replace("lateness", "# "));
    }
    let project = Project::new(&pipeline);
    project.write("count.py", SCRIPT);
    let event = |id, seconds| events::Event::new(id, seconds, &format!("name-{id}"), 1);
    project.drain(&[event(0, 10), event(1, 179)]);
    project.drain(&[event(2, 178), event(3, 178), event(4, 180), event(5, 180)]);
    for (name, _) in NODES {
        assert_same(&project.rejected_ids(name, "late"), &[2.into(), 3.into()]);
        assert_same(
            &super::column(&project.consume(name), "name"),
            &[0, 1, 4, 5].map(|id| format!("name-{id}").into()),
        );
    }
}
