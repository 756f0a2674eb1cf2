//! Changing, moving and resetting a node whose state is remote.

use stylus_tests::redis::Redis;

use super::{KEYS, await_saved, state, totals_in};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::Services;

/// Running totals, whose state outlasts a drain.
fn counter(more: &str) -> Project {
    let totals = node("totals", 2, "SELECT name, count(*) AS hits FROM events WHERE n > 0 GROUP BY name");
    Project::new(&(source(1) + &totals + more))
}

/// Counts one more event of each of twenty names, and returns the count that they then all have.
#[track_caller]
fn count(project: &Project) -> u64 {
    let events: Vec<_> = (0..20).map(|id| Event::new(id, 0, &format!("name-{id}"), 9)).collect();
    project.produce(&events);
    project.run("run --drain");
    let rows = project.consume("totals");
    let newest = |event: &Event| rows.iter().rfind(|row| row["name"] == event.name).unwrap()["hits"].as_u64().unwrap();
    assert!(events.iter().all(|event| newest(event) == newest(&events[0])), "{rows:?}");
    newest(&events[0])
}

#[test]
fn a_query_changes_at_a_clean_stop_and_a_reset_drops_the_state() {
    let redis = Redis::start().unwrap();
    let project = counter(&state(&redis.url()));
    assert_eq!(count(&project), 1);
    project.edit("n > 0", "n > 1");
    assert_eq!(count(&project), 2);
    assert!(project.checkpoints("totals", "server").iter().all(|it| it["state"] == "usable"));

    project.edit("count(*) AS hits", "count(*) AS hits, max(n) AS most");
    assert_mentions(&project.exits(2, "run --drain").log, &["its state no longer fits"]);
    project.run("reset totals");
    assert_eq!(count(&project), 1);

    // The reset's upload is where a server that has lost everything starts from.
    redis.ask::<u8>(&format!("DEL {KEYS}7")).unwrap();
    assert_mentions(&project.exits(1, "checkpoints totals").log, &["has lost a part of it"]);
    assert_eq!(count(&project), 2);

    project.edit("n > 1", "n > 2");
    assert_eq!(count(&project), 3);
    redis.ask::<()>("FLUSHALL").unwrap();
    let refusal = project.exits(2, "run --drain").log;
    assert_mentions(&refusal, &["has no state of this shard, and node `totals` needs a checkpoint of step"]);
}

#[test]
fn looking_at_the_past_leaves_the_server_alone_and_a_retry_reaches_its_state() {
    let redis = Redis::start().unwrap();
    let project = counter(&state(&redis.url()));
    project.edit("n > 0", "9 / (n - 8) > 0");
    project.produce(&[Event::new(0, 0, "bad", 8)]);
    assert_eq!(count(&project), 1);
    let calls = || {
        let stats = redis.ask::<String>("INFO commandstats").unwrap();
        stats.lines().find(|line| line.starts_with("cmdstat_evalsha:")).unwrap().to_owned()
    };
    let before = calls();
    assert_eq!(project.run("replay totals").stdout.lines().count(), 20);
    project.run("replay totals --diff");
    assert_mentions(&project.run("state totals name-7").stdout, &["name-7", ":1}"]);
    assert_mentions(&project.exits(2, "reset totals --to start --yes").log, &["remote `state`"]);
    assert_eq!(calls(), before);

    project.edit("9 / (n - 8) > 0", "n > 0");
    assert_mentions(&project.run("retry totals").stdout, &["takes 1 rejected record"]);
    assert_eq!(count(&project), 2);
    assert!(project.consume("totals").contains(&serde_json::json!({ "name": "bad", "hits": 1 })));
    // The steps before the change cannot be repeated, and no checkpoint of them is kept.
    assert_mentions(&project.exits(2, "state totals").log, &["a remote `state` keeps no old ones"]);
}

#[test]
fn state_moves_to_the_server_and_back() {
    let (redis, project) = (Redis::start().unwrap(), counter(""));
    assert_eq!(count(&project), 1);
    // After a change the journal cannot be repeated from its start, so the state has to be copied.
    project.edit("n > 0", "n > 1");
    assert_eq!(count(&project), 2);
    project.write("pipeline.toml", project.read("pipeline.toml") + &state(&redis.url()));
    assert_eq!(count(&project), 3);
    project.lose(".stylus/nodes");
    project.lose(".stylus/store");
    assert_eq!(count(&project), 4);

    project.run("reset totals --keep-state");
    project.edit(&state(&redis.url()), "");
    drop(redis);
    assert_eq!(count(&project), 5);
}

#[test]
fn the_state_of_another_log_is_left_alone_until_a_reset_carries_it_over() {
    let redis = Redis::start().unwrap();
    let (first, second) = (counter(&state(&redis.url())), counter(&state(&redis.url())));
    assert_eq!(count(&first), 1);
    assert_mentions(&second.exits(2, "run --drain").log, &["it is another broker", "a database of its own"]);
    assert_eq!(count(&first), 2);
    second.run("reset totals --keep-state");
    assert_eq!(count(&second), 3);
}

#[test]
fn weaker_semantics_lose_nothing_at_a_kill_between_steps() {
    for guarantee in ["at-least-once", "at-most-once"] {
        let (redis, events) = (Redis::start().unwrap(), events::disordered(305, 1_000));
        let project = totals_in(&redis);
        let semantics = format!("semantics = {{ state = \"{guarantee}\", output = \"{guarantee}\" }}\n");
        project.write("pipeline.toml", project.read("pipeline.toml") + &semantics);
        let services = Services::new(&project);
        let (_broker, node) = (services.broker(), services.node("totals"));
        project.produce(&events[..500]);
        await_saved(&project);
        drop(node);
        let node = services.node("totals");
        project.produce(&events[500..]);
        project.close_and_assert_totals(1, &Model::of(1, &events));
        stop(node);
    }
}
