//! Sinks, and the commands and settings that go back in time.

use serde_json::json;

use super::database::Database;
use super::files::lines;
use super::sink;
use crate::support::events::{self, Event, disordered};
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

#[test]
fn a_new_sink_owes_nothing_before_its_start_even_to_a_table_that_is_dropped() {
    let (database, events) = (Database::start(), disordered(1, 300));
    let first = source(2) + &node("copy", 2, "SELECT id, ts, name, n FROM events");
    let project = Project::new(&first);
    project.drain(&events[..100]);
    let sinks = [
        sink("saved", "copy", 2, "files = \"saved\""),
        sink("out", "events", 1, &format!("postgres = \"{}\"", database.url())),
    ];
    project.write("pipeline.toml", first + &sinks.map(|sink| sink + "start = \"end\"\n").concat());
    project.drain(&events[100..200]);
    assert_same(&database.rows("out"), &events::rows(&events[100..200]));
    database.run("DROP TABLE out");
    project.drain(&events[200..]);
    assert_same(&database.rows("out"), &events::rows(&events[100..]));
    assert_same(&lines(&project, "saved"), &events::rows(&events[100..]));
}

#[test]
fn a_sink_has_no_past_of_its_own_and_delivers_what_a_retry_or_a_rewind_before_it_adds() {
    let query = node("it", 2, "SELECT id FROM events WHERE 100 / n > 0");
    let project = Project::new(&(source(2) + &query + &sink("out", "it", 1, "files = \"out\"")));
    let ids = |ids: &[usize]| ids.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>();
    project.drain(&[0, 1, 2].map(|id| Event::new(id, 0, "a", i64::from(id != 1))));
    for command in ["replay out", "replay out --rejects", "state out", "retry out", "reset out --to start --yes"] {
        assert_mentions(&project.exits(2, command).log, &["`out` is a sink", "another name"]);
    }
    project.edit("100 / n", "1");
    project.run("retry it");
    project.run("run --drain");
    assert_same(&lines(&project, "out"), &ids(&[0, 1, 2]));

    let services = Services::new(&project);
    let (broker, running) = (services.broker(), services.node("out"));
    let status = |path| stylus_tests::http::get(&broker.http_address().unwrap(), path).unwrap().0;
    assert_eq!(["/streams/out", "/streams/out.rejects"].map(status), [404, 200]);
    assert_mentions(&project.run("reset it --to start --yes").log, &["`out` delivers them again"]);
    stop(running);
    project.run("run --drain");
    assert_same(&lines(&project, "out"), &ids(&[0, 1, 2, 0, 1, 2]));
    assert!(project.status("out").iter().all(|shard| shard["lag_records"] == 0));
}
