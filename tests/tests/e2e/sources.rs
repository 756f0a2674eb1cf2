//! A stream's `broker`, `confidence` and `split`, and nodes with several inputs.

use serde_json::json;
use stylus_tests::wait;

use crate::support::events::{self, Event};
use crate::support::model::{LATENESS, Model};
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_same;
use crate::support::services::{Services, ready};

/// A project whose `events` lie on `brokers`, in one partition each.
fn spread_over(brokers: [&str; 2]) -> Project {
    let project = Project::new(&windowed(1, 2));
    project.edit("idle =", &format!("broker = {brokers:?}\nidle ="));
    project
}

/// Deals the events to the brokers in turn, as the model deals them to partitions.
fn write_halves(project: &Project, events: &[Event]) -> [Vec<Event>; 2] {
    [0, 1].map(|half| {
        let events: Vec<_> = events.iter().skip(half).step_by(2).cloned().collect();
        project.write(&format!("{half}.jsonl"), events::lines(&events));
        events
    })
}

#[test]
fn a_drain_covers_every_broker_of_a_stream() {
    let centres = [(); 2].map(|()| Project::new("name = \"centre\""));
    let [first, second] = centres.each_ref().map(Services::new);
    let _brokers = [first.broker(), second.broker()];
    let project = spread_over([&first.address, &second.address]);
    let events = events::disordered(90, 4_000);
    let halves = write_halves(&project, &events);

    project.run(&format!("produce events 1.jsonl --broker {}", second.address));
    project.run("run --input events=0.jsonl --output events=copy.jsonl --drain");
    project.assert_totals(&Model::of(2, &events));
    assert_same(&project.consume("events"), &events::rows(&halves[0]));
    assert_eq!(project.read("copy.jsonl"), project.read("0.jsonl"));
    let at_second = project.run(&format!("consume events --broker {}", second.address));
    assert_eq!(at_second.stdout, project.read("1.jsonl"));
}

#[test]
fn a_node_reads_its_own_broker_while_the_other_is_not_up_yet() {
    let centres = [(); 2].map(|()| Project::new("name = \"centre\""));
    let [away, home] = centres.each_ref().map(Services::new);
    let _home = home.broker();
    let project = spread_over([&away.address, &home.address]);
    project.edit("name = \"shop\"", &format!("name = \"shop\"\nbroker = \"{}\"", home.address));
    let events = events::disordered(91, 2_000);
    write_halves(&project, &events);

    project.run("produce events 1.jsonl");
    let run = project.spawn("run --http 127.0.0.1:0");
    let has_read = || project.status("totals").iter().any(|it| it["shard"] == 1 && it["watermark"].is_string());
    wait::until("the second shard to read its broker", has_read).unwrap();
    assert!(project.consume("totals").is_empty());

    let _away = away.broker();
    project.run(&format!("produce events 0.jsonl --broker {}", away.address));
    project.await_rows("totals", &Model::of(2, &events).closed_totals());
    assert_eq!(project.status("totals").len(), 2);
    stop(run);
}

#[test]
fn an_estimated_watermark_ignores_a_wild_timestamp() {
    let project = Project::new(&windowed(1, 1));
    project.edit(&format!("lateness = \"{LATENESS}s\""), "confidence = 0.99\nsplit = \"64KiB\"");
    assert!(project.run("check").stdout.contains("confidence 0.99)"));
    let mut events = events::disordered(92, 20_000);
    events[100].seconds += 30 * events::DAY;
    project.drain(&events);
    // A record behind the watermark is rejected only if its window has closed too.
    let late = project.rejected_ids("totals", "late").len();
    assert!((1..300).contains(&late), "{late} records were late");
}

#[test]
fn wrong_settings_are_refused() {
    for (line, message) in [
        ("confidence = 0.99\nlateness = \"1s\"", "keep one"),
        ("confidence = 1", "from 0.5"),
        ("confidence = nan", "from 0.5"),
        ("split = \"big\"", "a size"),
        ("broker = []", "at least one"),
        ("broker = [\"127.0.0.1:1\", \"127.0.0.1:1\"]", "twice"),
        ("broker = [\"nowhere\"]", "HOST:PORT"),
    ] {
        let project = Project::new(&windowed(1, 1));
        project.edit(&format!("lateness = \"{LATENESS}s\""), line);
        let log = project.exits(2, "check").log;
        assert!(log.contains(message), "{line}: {log}");
    }
}

#[test]
fn a_table_is_loaded_before_the_streams_whatever_the_order_of_the_flags() {
    let table = "\n[tables.names]\nkey = \"name\"\ncolumns = { name = \"text\", rank = \"int\" }\n";
    let sql = "SELECT e.id, e.ts, names.rank FROM events AS e JOIN names ON e.name = names.name";
    let project = Project::new(&(source(2) + table + &node("ranked", 2, sql)));
    // The rows that match come last, in a table that takes far longer to load than the events.
    let names = (0..100_000).rev().map(|rank| format!("{{\"name\":\"name-{rank}\",\"rank\":{rank}}}\n"));
    project.write("names.jsonl", names.collect::<String>());
    project.write("events.jsonl", events::lines(&events::disordered(93, 100)));
    let log = project.run("run --input events=events.jsonl --input names=names.jsonl --drain").log;
    assert!(log.find("into names").unwrap() < log.find("into events").unwrap(), "{log}");
    assert_eq!(project.consume("ranked").len(), 100);
}

#[test]
fn a_join_goes_on_when_one_side_is_never_written() {
    let clicks =
        "\n[streams.clicks]\ntime = \"ts\"\nidle = \"200ms\"\ncolumns = { id = \"int\", ts = \"timestamp\" }\n";
    let sql = "SELECT e.id FROM events AS e LEFT JOIN clicks AS c \
               ON e.id = c.id AND c.ts BETWEEN e.ts AND e.ts + INTERVAL '1' MINUTE";
    let project = Project::new(&(source(2) + clicks + &node("unclicked", 2, sql)));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&[Event::new(1, 0, "a", 1), Event::new(2, 0, "b", 1)]);
    project.produce(&events::closing(2));
    project.await_rows("unclicked", &[json!({ "id": 1 }), json!({ "id": 2 })]);
    stop(run);
}
