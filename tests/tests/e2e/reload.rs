//! `run` applies a changed file on SIGHUP, wholly or not at all.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};
use stylus_tests::{Pid, Process, Signal, http, wait};

use crate::http::Server;
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::{Services, ready};

fn start(project: &Project) -> Process {
    ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"))
}

/// Sends the signal, and returns the line that tells how it went.
fn reload(run: &Process) -> String {
    let outcomes = || run.log().lines().filter(|line| line.contains("applied")).map(String::from).collect::<Vec<_>>();
    let before = outcomes().len();
    run.pid().signal(Signal::HUP).unwrap();
    wait::until_some("the reload", || outcomes().get(before).cloned()).unwrap()
}

/// By the start of their arguments, once there are so many.
fn children(run: &Process, count: usize) -> BTreeMap<String, Pid> {
    let named =
        |child: Pid| Some((child.arguments().split_once(" --file")?.0.split(" --broker").next()?.into(), child));
    let all = || Some(run.pid().children().into_iter().filter_map(named).collect::<BTreeMap<_, _>>());
    wait::until_some("the children", || all().filter(|all| all.len() == count)).unwrap()
}

fn kept(before: &BTreeMap<String, Pid>, after: &BTreeMap<String, Pid>) -> Vec<String> {
    before.keys().filter(|name| after.get(*name) == before.get(*name)).cloned().collect()
}

#[test]
fn only_what_changed_restarts_and_open_windows_are_kept() {
    let others = node("same", 1, "SELECT id FROM events") + &node("gone", 1, "SELECT n FROM events");
    let (project, events) = (Project::new(&(windowed(1, 1) + &others)), events::disordered(80, 1_000));
    let (early, later) = events.split_at(500);
    // So that it is the stop that lets the new query start.
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let run = start(&project);
    project.produce(early);
    project.await_caught_up("totals");
    let before = children(&run, 4);

    project.edit("\nGROUP BY", "\nWHERE n >= 0 GROUP BY");
    project.edit("SELECT id FROM", "-- The same query.\nSELECT  id\nFROM");
    project.edit("nodes.gone", "nodes.new");
    assert!(reload(&run).ends_with("started new; restarted totals; stopped gone"), "{}", run.log());
    let after = children(&run, 4);
    assert_eq!(kept(&before, &after), ["broker --inherit-socket", "node same --shard 0"]);
    assert!(!before["node gone --shard 0"].is_alive());

    project.produce(later);
    project.await_rows("new", &events.iter().map(|event| json!({ "n": event.n })).collect::<Vec<_>>());
    project.close_and_assert_totals(1, &Model::of(1, early).feed_where(later, |event| event.n >= 0));
    let restarts =
        |node| http::metric(&run.http_address().unwrap(), "stylus_restarts_total", &[("node", node)]).unwrap();
    assert_eq!([restarts("new"), restarts("totals"), restarts("gone")], [vec![0.0], vec![0.0], vec![]]);
    assert!(reload(&run).ends_with("no node has changed"));
    assert_eq!(children(&run, 4), after);
    stop(run);
}

#[test]
fn a_wrong_file_changes_nothing_even_for_a_process_that_crashes() {
    let script = "[nodes.ids]\npython = \"ids.py\"\ninputs = [\"events\"]\n";
    let (project, events) = (Project::new(&(windowed(1, 1) + script)), events::disordered(81, 1_000));
    project.write("ids.py", "def process(record, context):\n    return {'id': record['id']}\n");
    let (run, good) = (start(&project), project.read("pipeline.toml"));
    project.produce(&events[..500]);
    project.await_caught_up("totals");
    let before = children(&run, 3);

    for (from, to, why) in [
        ("sum(n)", "sum(m)", "pipeline.toml:"),
        ("sum(n)", "max(n)", "no longer fits"),
        ("\"shop\"", "\"other\"", "`name` has changed"),
        ("python = \"ids.py\"", "command = [\"./missing\"]", "missing"),
    ] {
        project.write("pipeline.toml", good.replace(from, to));
        assert_mentions(&reload(&run), &["is not applied", why]);
    }
    project.write("pipeline.toml", &good);
    project.write("ids.py", "def process(:\n");
    assert_mentions(&reload(&run), &["is not applied", "cannot load"]);
    assert_eq!(children(&run, 3), before);

    project.write("pipeline.toml", "not even TOML");
    before.values().for_each(|child| child.signal(Signal::KILL).unwrap());
    project.write("good.toml", good);
    let project = project.with(&[("STYLUS_FILE", "good.toml")]);
    project.produce(&events[500..]);
    project.await_rows("ids", &events.iter().map(|event| json!({ "id": event.id })).collect::<Vec<_>>());
    project.close_and_assert_totals(1, &Model::of(1, &events));
    stop(run);
}

#[test]
fn a_node_that_could_not_upload_starts_again_as_it_was() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(82, 1_000));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let run = start(&project);
    project.produce(&events[..500]);
    project.await_caught_up("totals");

    // A file where its uploads go.
    project.lose(".stylus/store/shop");
    std::fs::create_dir_all(project.path(".stylus/store")).unwrap();
    project.write(".stylus/store/shop", "");
    project.edit("\nGROUP BY", "\nWHERE n >= 0 GROUP BY");
    assert_mentions(&reload(&run), &["is not applied", "node `totals` has changed"]);
    std::fs::remove_file(project.path(".stylus/store/shop")).unwrap();
    project.produce(&events[500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    stop(run);
}

#[test]
fn routes_and_followed_files_are_those_of_the_new_file() {
    let project = Project::new(&(source(1) + "follow = \"first.jsonl\"\n"));
    let events: Vec<_> = (0..3).map(|id| Event::new(id, 0, "a", 1)).collect();
    project.write("first.jsonl", events::lines(&events[..1]));
    let run = start(&project);
    let server = Server::of(&run);
    project.await_rows("events", &events::rows(&events[..1]));
    assert_eq!(server.post("notes", &[], "{}").status, 404);

    let more = r#"follow = ["first.jsonl", "second.jsonl"]
[streams.notes]
columns = { text = "text" }
[tables.names]
key = "name"
follow = "names.jsonl"
columns = { name = "text", title = "text" }
[nodes.named]
sql = "SELECT id, names.title FROM events JOIN names ON events.name = names.name"
"#;
    project.write("pipeline.toml", source(1) + more);
    project.write("names.jsonl", "{\"name\": \"a\", \"title\": \"Alpha\"}\n");
    project.write("second.jsonl", events::lines(&events[1..2]));
    assert!(reload(&run).ends_with("started named"), "{}", run.log());
    let mut first = std::fs::File::options().append(true).open(project.path("first.jsonl")).unwrap();
    first.write_all(events::lines(&events[2..]).as_bytes()).unwrap();

    project.await_rows("named", &[0, 1, 2].map(|id| json!({ "id": id, "title": "Alpha" })));
    assert_eq!(server.post("notes", &[], "{}").status, 200);
    assert_mentions(&http::get(&server.0, "/keys/names/a").unwrap().1, &["Alpha"]);
    assert_eq!(http::metric(&server.0, "stylus_step", &[("node", "named")]).unwrap().len(), 1);
    stop(run);
}

#[test]
fn a_file_that_is_refused_adds_no_partitions() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(83, 1_000));
    let run = start(&project);
    project.produce(&events[..500]);
    project.await_caught_up("totals");
    let before = children(&run, 2);

    for shards in [1, 2] {
        project.write("pipeline.toml", windowed(3, shards).replace("sum(n)", "max(n)"));
        assert_mentions(&reload(&run), &["is not applied", "no longer fits"]);
        assert_mentions(&project.exits(2, "rescale").log, &["has changed"]);
    }
    assert_eq!(children(&run, 2), before);

    // It could not start again on a stream that had grown.
    project.write("pipeline.toml", windowed(1, 1));
    before["node totals --shard 0"].signal(Signal::KILL).unwrap();
    project.produce(&events[500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    stop(run);
}

#[test]
fn shards_partitions_and_the_query_change_at_once_and_other_nodes_go_on() {
    let reader = node("seen", 1, "SELECT name, hits FROM totals");
    let events: Vec<_> = (0..600).map(|id| Event::new(id, id as i64, &format!("name-{}", id % 7), 1)).collect();
    let project = Project::new(&(windowed(1, 1) + &reader));
    // So that it is the stop that lets the new query start.
    project.edit("upload_every = \"200ms\"", "upload_every = \"1h\"");
    let run = start(&project);
    project.produce(&events[..290]);
    project.await_caught_up("totals");
    let before = children(&run, 3);

    project.edit("partitions = 1", "partitions = 3");
    project.edit("[nodes.totals]\nshards = 1", "[nodes.totals]\nshards = 2");
    project.edit("\nGROUP BY", "\nWHERE n >= 0 GROUP BY");
    assert!(reload(&run).ends_with("restarted totals"), "{}", run.log());
    wait::until("the rescale", || run.log().contains("now has 2 shards")).unwrap();
    project.produce(&events[290..]);
    project.close_and_assert_totals(3, &Model::of(1, &events));
    assert_eq!(kept(&before, &children(&run, 4)), ["broker --inherit-socket", "node seen --shard 0"]);
    stop(run);
}

#[test]
fn a_rescale_waits_for_one_that_is_moving() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(84, 1_000));
    let run = start(&project);
    project.produce(&events[..500]);
    project.await_caught_up("totals");

    // A file in place of the new shard's folder keeps the rescale from ending.
    project.write(".stylus/nodes/totals/2", "");
    project.edit("shards = 1", "shards = 3");
    assert!(reload(&run).ends_with("restarted totals"), "{}", run.log());
    wait::until("the rescale to fail", || run.log().contains("totals/0 ended")).unwrap();
    project.edit("shards = 3", "shards = 2");
    let second = project.spawn("rescale");
    wait::until("the second to wait", || second.log().contains("to finish the last rescale")).unwrap();
    std::fs::remove_file(project.path(".stylus/nodes/totals/2")).unwrap();
    assert_mentions(&assert_exit(0, second.finish().unwrap()).log, &["has been rescaled"]);

    project.produce(&events[500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    assert_eq!(project.status("totals").len(), 2);
    stop(run);
}

#[test]
fn the_console_the_metrics_and_the_next_reload_know_of_a_rescale() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(85, 1_000));
    let run = start(&project);
    let address = run.http_address().unwrap();
    let shown = || {
        let state: Value = serde_json::from_str(&http::get(&address, "/console/state").unwrap().1).unwrap();
        let node = &state["nodes"][0];
        (node["shard_count"].as_u64(), node["shards"].as_array().map(Vec::len))
    };
    let series = |name| http::metric(&address, name, &[("node", "totals")]).unwrap().len();
    project.produce(&events[..500]);
    project.await_caught_up("totals");

    for shards in [3, 2] {
        project.write("pipeline.toml", windowed(2, shards));
        project.run("rescale");
        wait::until("the console", || shown() == (Some(shards as u64), Some(shards))).unwrap();
        assert_eq!([series("stylus_step"), series("stylus_restarts_total")], [shards; 2]);
    }
    let before = children(&run, 3);
    assert!(reload(&run).ends_with("no node has changed"), "{}", run.log());
    assert_eq!(children(&run, 3), before);
    project.produce(&events[500..]);
    project.close_and_assert_totals(2, &Model::of(2, &events));
    stop(run);
}

#[test]
fn an_archive_or_a_token_restarts_those_that_use_it() {
    let elsewhere = Project::new("name = \"shop\"\n");
    let services = Services::new(&elsewhere);
    let _broker = services.broker();
    let far =
        format!("[streams.far]\nbroker = \"{}\"\ntoken = \"first-token\"\nformat = \"lines\"\n", services.address);
    let readers = node("seen", 1, "SELECT name FROM totals") + &node("near", 1, "SELECT * FROM far");
    let project = Project::new(&(windowed(1, 1) + &far + &readers));
    let run = start(&project);

    project.edit("[nodes.totals]", "[nodes.totals]\narchive = \"past\"");
    assert!(reload(&run).ends_with("started totals.archive; restarted seen"), "{}", run.log());
    project.edit("first-token", "second-token");
    assert!(reload(&run).ends_with("restarted near"), "{}", run.log());
    stop(run);
}
