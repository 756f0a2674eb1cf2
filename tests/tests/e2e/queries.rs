//! One command, from a file to the exact answer.

use serde_json::{Value, json};

use crate::support::events::{self, Event, START, time};
use crate::support::model::Model;
use crate::support::pipeline::{chain, node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::{assert_mentions, assert_same};

#[test]
fn a_filter_and_a_projection_keep_the_order_of_one_partition() {
    let sql = "SELECT id, upper(name) AS loud, n * 2 + 1 AS odd FROM events WHERE n > 50 AND name <> 'name-3'";
    let project = Project::new(&(source(1) + &node("picked", 1, sql)));
    let events = events::disordered(1, 2_000);
    project.drain(&events);

    let picked = events.iter().filter(|event| event.n > 50 && event.name != "name-3");
    let row = |event: &Event| json!({ "id": event.id, "loud": event.name.to_uppercase(), "odd": event.n * 2 + 1 });
    assert_eq!(project.consume("picked"), picked.map(row).collect::<Vec<_>>());
    // Without a window, nothing is late.
    assert_eq!(project.consume("picked.rejects"), [] as [Value; 0]);
}

#[test]
fn having_keeps_only_some_groups() {
    let project = Project::new(&windowed(2, 2));
    project.edit("GROUP BY window_start, name", "GROUP BY window_start, name HAVING count(*) > 14");
    let events = events::disordered(2, 5_000);
    project.drain(&events);

    let (busy, quiet): (Vec<_>, Vec<_>) =
        Model::of(2, &events).totals().into_iter().partition(|row| row["hits"].as_i64() > Some(14));
    assert!(!quiet.is_empty());
    assert_same(&project.consume("totals"), &busy);
}

#[test]
fn aggregates_pass_over_nulls_and_a_null_key_is_a_group() {
    let sql = "SELECT window_end, name, count(*) AS hits, count(n) AS known, min(n) AS low, avg(n) AS mean\n\
               FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) GROUP BY window_end, name";
    let project = Project::new(&(source(2) + &node("stats", 2, sql)));
    // The same minute, in each way of writing a time.
    let records = [
        json!({ "ts": "2024-03-01T00:00:01Z", "name": "a", "n": 1, "unnamed": [1, {}] }),
        json!({ "ts": "2024-03-01 00:00:02", "name": "a", "n": 4 }),
        json!({ "ts": "2024-03-01T02:00:03+02:00", "name": "a", "n": null }),
        json!({ "ts": START + 4, "name": null }),
        json!({ "ts": (START + 5) * 1_000 }),
    ];
    project.drain_lines(records.map(|record| format!("{record}\n")).concat());

    let end = time(START + 60);
    let expected = [
        json!({ "window_end": end, "name": "a", "hits": 3, "known": 2, "low": 1, "mean": 2.5 }),
        json!({ "window_end": end, "name": null, "hits": 2, "known": 0, "low": null, "mean": null }),
    ];
    assert_same(&project.consume("stats"), &expected);
}

#[test]
fn any_number_of_shards_gives_the_same_windows_and_the_same_late_rejects() {
    let events = events::disordered(3, 10_000);
    for (partitions, shards) in [(1, 1), (4, 1), (4, 2), (4, 3), (1, 3)] {
        eprintln!("{partitions} partitions, {shards} shards");
        let project = Project::new(&windowed(partitions, shards));
        project.drain(&events);
        project.assert_totals(&Model::of(partitions, &events));
    }
}

#[test]
fn a_chain_of_three_nodes_judges_lateness_as_the_source_does() {
    let events = events::disordered(4, 10_000);
    let model = Model::new(4).feed_where(&events, |event| event.n >= 0);
    for shards in [[1, 1, 1], [2, 3, 1], [3, 2, 2]] {
        eprintln!("{shards:?} shards");
        let project = Project::new(&chain(4, shards));
        project.drain(&events);
        project.assert_totals(&model);
        assert_same(&project.consume("rollup"), &model.rollup());
        assert_eq!(project.consume("rollup.rejects"), [] as [Value; 0]);
    }
}

#[test]
fn an_empty_input_drains_to_an_empty_output() {
    let project = Project::new(&chain(2, [1, 2, 1]));
    project.write("events.jsonl", "");
    project.run("run --input events=events.jsonl --output rollup=rollup.jsonl --drain");
    assert_eq!(project.read("rollup.jsonl"), "");
}

#[test]
fn check_prints_the_graph() {
    let project = Project::new(&chain(2, [1, 2, 1]));
    assert_mentions(&project.run("check").stdout, &["events", "kept", "totals", "rollup"]);
}
