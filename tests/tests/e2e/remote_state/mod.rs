//! State in a real Redis server.

mod access;
mod commands;
mod link;
mod losses;

use stylus_tests::redis::Redis;
use stylus_tests::wait;

use crate::support::events;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::{self, assert_same};

/// How the keys of the first shard of `totals` begin.
const KEYS: &str = "stylus:{shop/totals/0}:";

/// The line that ends a node's table to give it remote state.
fn state(url: &str) -> String {
    format!("state = \"{url}\"\n")
}

/// `events` → `totals`, of one partition and one shard, with its state in `redis`.
fn totals_in(redis: &Redis) -> Project {
    Project::new(&(windowed(1, 1) + &state(&redis.url())))
}

/// Waits until the server has the last step of `totals`, and returns its number.
fn await_saved(project: &Project) -> u64 {
    project.await_caught_up("totals");
    let saved = || {
        let step = project.checkpoints("totals", "server").pop()?["step"].as_u64();
        step.filter(|_| step == project.status("totals")[0]["step"].as_u64())
    };
    wait::until_some("a checkpoint on the server", saved).unwrap()
}

#[test]
fn the_example_in_the_guide_runs() {
    let (redis, guide) = (Redis::start().unwrap(), include_str!("../../../../docs/remote-state.md"));
    let project = Project::new("").with(&[("REDIS_URL", &redis.url())]);
    crate::processors::follow_in(&project, guide);
    assert_eq!(project.checkpoints("visits", "server").len(), 2);
}

#[test]
fn every_kind_of_query_gives_the_rows_that_it_gives_on_local_state() {
    let queries = [
        "SELECT window_start, name, sum(n) AS total FROM HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '5' MINUTE) \
         GROUP BY window_start, name",
        "SELECT window_start, name, count(*) AS hits FROM SESSION(events, ts, INTERVAL '5' SECOND) \
         GROUP BY window_start, name",
        "SELECT window_start, id FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) \
         QUALIFY row_number() OVER (PARTITION BY window_start, name ORDER BY id) <= 2",
        "SELECT name, n, ts FROM events QUALIFY row_number() OVER (PARTITION BY name, n ORDER BY ts) = 1",
        "SELECT a.id AS low, b.id AS high FROM events a JOIN events b \
         ON a.name = b.name AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND",
    ];
    let (redis, mut pipeline) = (Redis::start().unwrap(), source(1));
    for (number, sql) in queries.iter().enumerate() {
        pipeline += &(node(&format!("local{number}"), 1, sql) + &node(&format!("remote{number}"), 1, sql));
        pipeline += &state(&redis.url());
    }
    let (project, events) = (Project::new(&pipeline), events::disordered(300, 2_000));
    let run = crate::support::services::ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events[..1_000]);
    (0..queries.len()).for_each(|number| project.await_caught_up(&format!("remote{number}")));
    crate::support::project::stop(run);
    // What was open is read back from the server.
    project.drain(&events[1_000..]);
    for number in 0..queries.len() {
        assert_same(&project.consume(&format!("remote{number}")), &project.consume(&format!("local{number}")));
    }
    rows::assert_mentions(&project.run("check").stdout, &[&format!("stateful, state at {}/0", redis.url())]);
}
