//! The figures that the console is sent. What it makes of them is tested in `tests/console`.

use serde_json::{Value, json};
use stylus_tests::{Process, http, wait};

use crate::support::events;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, stop};
use crate::support::services::{Services, ready};

/// Waits until the state has each value, at its JSON pointer.
#[track_caller]
fn await_state(process: &Process, expected: &[(&str, Value)]) {
    let (address, mut state) = (process.http_address().unwrap(), Value::Null);
    let waited = wait::until("the console's figures", || {
        state = serde_json::from_str(&http::get(&address, "/console/state").unwrap().1).unwrap();
        expected.iter().all(|(pointer, value)| state.pointer(pointer) == Some(value))
    });
    assert!(waited.is_ok(), "{expected:?} are not in {state}");
}

#[test]
fn it_follows_rescales_and_new_partitions() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(102, 1_500));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let mut sent = 0;
    for ((partitions, shards), part) in [(2, 1), (3, 3), (3, 2)].into_iter().zip(events.chunks(500)) {
        project.write("pipeline.toml", windowed(partitions, shards));
        project.run("rescale");
        project.produce(part);
        project.await_caught_up("totals");
        sent += part.len();
        let expected = [
            ("/streams/0/partitions", json!(partitions)),
            ("/nodes/0/shard_count", json!(shards)),
            ("/nodes/0/inputs/0/read", json!(sent)),
            ("/nodes/0/hold/lane_count", json!(partitions)),
            ("/bottleneck", Value::Null),
        ];
        await_state(&run, &expected);
    }
    let address = run.http_address().unwrap();
    let counts_all_results = || {
        let state: Value = serde_json::from_str(&http::get(&address, "/console/state").unwrap().1).unwrap();
        state["streams"][1]["written"] == project.consume("totals").len()
    };
    wait::until("the results of the shard that is gone to count", counts_all_results).unwrap();
    stop(run);
}

#[test]
fn a_node_that_was_never_started_is_the_bottleneck() {
    let project = Project::new(&windowed(1, 1));
    let broker = Services::new(&project).broker();
    project.produce(&events::disordered(103, 30));
    let expected = [
        ("/bottleneck/node", json!("totals")),
        ("/nodes/0/inputs/0/lag_records", json!(30)),
        ("/nodes/0/shards/0/state", json!("down")),
    ];
    await_state(&broker, &expected);
}

#[test]
fn an_archive_s_writer_may_wait_as_long_as_the_file_says() {
    let project = Project::new(&windowed(1, 1));
    project.edit("idle = ", "archive = { to = 'history', every = '1h' }\nidle = ");
    let broker = Services::new(&project).broker();
    let expected = [
        ("/nodes/1/text", json!("the archive of events, as Parquet files")),
        ("/nodes/1/allowance_seconds", json!(3_602.0)),
        ("/nodes/1/hold", Value::Null),
        ("/nodes/1/is_failing", json!(false)),
    ];
    await_state(&broker, &expected);
}
