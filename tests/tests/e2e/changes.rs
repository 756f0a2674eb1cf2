//! A changed query carries on where that is safe, and says how to go on where it is not.

use serde_json::json;

use crate::support::events::{self, Event, START, time};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

#[test]
fn a_changed_filter_keeps_its_position() {
    let project = Project::new(&(source(1) + &node("picked", 1, "SELECT id FROM events WHERE n > 0")));
    project.drain(&[Event::new(0, 0, "a", 1), Event::new(1, 0, "a", -1)]);
    project.edit("n > 0", "n < 0");
    project.drain(&[Event::new(2, 0, "a", 1), Event::new(3, 0, "a", -1)]);
    assert_eq!(project.consume("picked"), [json!({ "id": 0 }), json!({ "id": 3 })]);
}

#[test]
fn a_change_that_fits_the_state_needs_a_clean_stop_and_then_keeps_open_windows() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(50, 2_000));
    let (before, after) = events.split_at(1_000);
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let (plain, filtered) = ("\nGROUP BY", "\nWHERE n >= 0 GROUP BY");
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(before);
    project.await_caught_up("totals");
    drop(node);

    project.edit(plain, filtered);
    let refused = assert_exit(2, services.shard("totals", 0).finish().unwrap());
    assert_mentions(&refused.log, &["has changed", "stylus reset totals"]);

    project.edit(filtered, plain);
    stop(services.node("totals"));
    project.edit(plain, filtered);
    let _node = services.node("totals");
    project.produce(after);
    project.close_and_assert_totals(1, &Model::of(1, before).feed_where(after, |event| event.n >= 0));
}

#[test]
fn a_change_that_does_not_fit_the_state_needs_a_reset() {
    let project = Project::new(&windowed(2, 2));
    project.drain(&[Event::new(0, 0, "a", 1), Event::new(1, 0, "a", 2)]);
    project.edit("sum(n)", "max(n)");
    assert_mentions(&project.exits(2, "run --drain").log, &["no longer fits", "stylus reset totals"]);
    assert_mentions(&project.exits(2, "reset totals --keep-state").log, &["no longer fits"]);

    project.run("reset totals");
    project.drain(&[Event::new(2, 60, "a", 5), Event::new(3, 60, "a", 7)]);
    let row = |start, total| json!({ "window_start": time(START + start), "name": "a", "hits": 2, "total": total });
    assert_same(&project.consume("totals"), &[row(0, 3), row(60, 7)]);
}

#[test]
fn a_copy_that_refuses_to_start_leaves_the_running_one_alone() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(51, 1_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let running = services.node("totals");
    project.produce(&events[..500]);
    project.await_caught_up("totals");

    project.edit("sum(n)", "max(n)");
    assert_exit(2, services.shard("totals", 0).finish().unwrap());
    project.produce(&events[500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    stop(running);
}

#[test]
fn a_reset_does_not_reopen_the_windows_that_a_drain_closed() {
    for shards in [1, 2] {
        let project = Project::new(&windowed(1, shards));
        project.drain(&[Event::new(0, 5, "a", 1)]);
        project.run("reset totals");
        project.drain(&[Event::new(1, 6, "a", 2), Event::new(2, 65, "a", 4)]);
        let row = |start, total| json!({ "window_start": time(START + start), "name": "a", "hits": 1, "total": total });
        assert_same(&project.consume("totals"), &[row(0, 1), row(60, 4)]);
        assert_eq!(project.rejected_ids("totals", "late"), [json!(1)]);
    }
}

#[test]
fn a_reset_reads_a_table_again() {
    let table = "\n[tables.teams]\nkey = \"name\"\ncolumns = { name = \"text\", team = \"text\" }\n";
    let sql = "SELECT id, team FROM events JOIN teams ON events.name = teams.name";
    let project = Project::new(&(source(1) + table + &node("named", 1, sql)));
    project.write("teams.jsonl", r#"{"name": "a", "team": "red"}"#);
    project.run("produce teams teams.jsonl");
    project.drain(&[Event::new(0, 0, "a", 1)]);
    project.run("reset named");
    project.drain(&[Event::new(1, 1, "a", 1)]);
    assert_eq!(project.consume("named"), [0, 1].map(|id| json!({ "id": id, "team": "red" })));
}

#[test]
fn semantics_can_change_and_are_all_exact_when_nothing_crashes() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(52, 3_000));
    let pairs = [("exactly", "at-least"), ("exactly", "at-most"), ("at-least", "at-least"), ("at-most", "at-most")];
    let mut model = Model::new(2);
    for ((state, output), part) in pairs.into_iter().zip(events.chunks(750)) {
        let semantics = format!("semantics = {{ state = \"{state}-once\", output = \"{output}-once\" }}\n");
        project.write("pipeline.toml", windowed(2, 2) + &semantics);
        assert_mentions(&project.run("check").stdout, &[&format!("{state}-once state, {output}-once output")]);
        project.drain(part);
        model = model.feed(part).drain();
        project.assert_totals(&model);
    }
}

#[test]
fn a_shard_that_had_no_partition_refuses_to_gain_one() {
    let wide = "\n[streams.wide]\npartitions = 2\ntime = \"ts\"\ncolumns = { id = \"int\", ts = \"timestamp\" }\n";
    let project = Project::new(&(source(1) + wide + &node("picked", 2, "SELECT id, ts FROM events")));
    project.drain(&[Event::new(0, 0, "a", 1)]);
    project.edit("FROM events", "FROM wide");
    assert_mentions(&project.exits(2, "run --drain").log, &["shard 1 of node `picked`", "new name"]);
}
