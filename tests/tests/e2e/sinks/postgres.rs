//! Tables in a real PostgreSQL server.

use std::collections::BTreeMap;

use serde_json::json;
use stylus_tests::{Signal, wait};

use super::database::{Database, PASSWORD};
use super::{await_log, harass, sink};
use crate::support::events::{self, Event, disordered};
use crate::support::pipeline::source;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

fn project(database: &Database, shards: usize, more: &str) -> Project {
    Project::new(
        &(source(shards) + &sink("out", "events", shards, &format!("postgres = \"{}\"{more}", database.url()))),
    )
}

#[test]
fn rows_are_appended_once_through_kills_frozen_copies_outages_and_a_restore() {
    let mut database = Database::start();
    let project = project(&database, 2, ", timeout = \"2s\", batch = { records = 50, age = \"5ms\" }");
    let (services, events) = (Services::new(&project), disordered(1, 12_000));
    let _broker = services.broker();
    harass(&project, &services, &events[..6_000]);
    let shards = [0, 1].map(|shard| services.shard("out", shard));
    database.copy("data", "backup");
    project.produce(&events[6_000..9_000]);
    database.kill();
    project.produce(&events[9_000..]);
    await_log(&shards[0], "trying again");
    database.revive();
    project.await_caught_up("out");
    assert_same(&database.rows("out"), &events::rows(&events));

    // No new record tells the shards of the restore, or of the dropped table.
    database.copy("backup", "data");
    database.await_count("out", events.len());
    assert_same(&database.rows("out"), &events::rows(&events));
    database.run("DROP TABLE out");
    database.await_count("out", events.len());
    for log in shards.map(|shard| stop(shard).log) {
        assert!(log.contains("is being caught up") && !log.contains(PASSWORD), "{log}");
    }
    assert_same(&database.rows("out"), &events::rows(&events));
}

#[test]
fn an_upsert_keeps_the_last_row_of_each_key_whatever_the_names() {
    let database = Database::start();
    database.run("CREATE SCHEMA \"My Data\"");
    let project = project(&database, 1, r#", table = 'My Data.a"; --', key = "na\"me $1""#);
    project.edit("name = \"text\"", r#""na\"me $1" = "text", "select" = "json", c0 = "float""#);
    let events = disordered(2, 2_000);
    let row = |it: &Event| {
        let ts = events::time(it.seconds);
        json!({ "id": it.id, "ts": ts, "na\"me $1": format!("'{}\\", it.name), "select": [it.n], "c0": 0.5, "n": null })
    };
    for part in events.chunks(1_990) {
        project.drain_lines(part.iter().map(|event| format!("{}\n", row(event))).collect::<String>());
    }
    let last: BTreeMap<_, _> = events.iter().map(|event| (&event.name, row(event))).collect();
    assert_same(&database.rows(r#""My Data"."a""; --""#), &last.into_values().collect::<Vec<_>>());
}

#[test]
fn rows_with_a_null_key_do_not_replace_each_other_for_sharing_a_batch() {
    let database = Database::start();
    database.run("CREATE TABLE out (id int, ts timestamptz, name text UNIQUE, n int)");
    let project = project(&database, 1, ", key = \"name\", batch = { age = \"1h\" }");
    let row = |(id, name): (i32, Option<&str>)| json!({ "id": id, "ts": events::time(0), "name": name, "n": 1 });
    let rows = [(1, None), (2, Some("a")), (3, None), (4, Some("a"))];
    project.drain_lines(rows.map(|it| format!("{}\n", row(it))).concat());
    assert_eq!(database.run("SELECT array_agg(id ORDER BY id) FROM out"), "{1,3,4}");
}

#[test]
fn a_refused_row_is_rejected_alone_and_once_even_if_the_journal_missed_its_step() {
    let database = Database::start();
    database.run(
        "CREATE TABLE out (serial bigserial, id int UNIQUE DEFERRABLE INITIALLY DEFERRED, ts timestamp, \
         name varchar(8), n smallint CHECK (n <> 13))",
    );
    let project = project(&database, 1, ", batch = { age = \"1h\", records = 100 }");
    let mut events: Vec<_> = (0..100).map(|id| Event::new(id, 0, "fine", 1)).collect();
    (events[10].n, events[20].n, events[30].id) = (13, 1 << 20, 29);
    (events[40].name, events[99].name) = ("far too long".into(), "a\0b".into());
    let services = Services::new(&project);
    let broker = services.broker();
    // The first row waits here until the broker is frozen, so that the transaction commits and its entry does not.
    database.run(
        "CREATE TABLE gate (); CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NEW; END $$; \
         CREATE TRIGGER hold BEFORE INSERT ON out FOR EACH ROW EXECUTE FUNCTION hold()",
    );
    let node = services.node("out");
    project.produce(&events);
    let is_held = || database.run("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1";
    wait::until("the transaction", is_held).unwrap();
    broker.pid().signal(Signal::STOP).unwrap();
    database.run("INSERT INTO gate DEFAULT VALUES");
    database.await_count("out", 95);
    drop((node, broker));

    let _broker = services.broker();
    assert!(project.consume("out.rejects").is_empty());
    project.run("run --drain");
    project.run("run --drain");
    let rejects = project.consume("out.rejects");
    assert_eq!(rejects.iter().map(|it| it["offset"].as_u64().unwrap()).collect::<Vec<_>>(), [10, 20, 30, 40, 99]);
    for (reject, words) in rejects.iter().zip(["check constraint", "out of range", "unique", "too long", "Unicode"]) {
        assert_mentions(reject["detail"].as_str().unwrap(), &[words]);
    }
    assert_eq!(database.run("SELECT count(*), min(ts) FROM out"), "95|2024-03-01 00:00:00");
}

#[test]
fn a_view_or_a_deferrable_key_is_refused_and_not_waited_for() {
    let database = Database::start();
    let (project, events) = (project(&database, 1, ", key = \"id\""), disordered(3, 5));
    project.produce(&events);
    database.run("CREATE VIEW out AS SELECT 1 AS id, now() AS ts, 'a'::text AS name, 1 AS n");
    assert_mentions(&project.exits(2, "run --drain").log, &["cannot insert into view"]);
    database.run("DROP VIEW out; CREATE TABLE out (id int PRIMARY KEY DEFERRABLE, ts timestamptz, name text, n int)");
    assert_mentions(&project.exits(2, "run --drain").log, &["deferrable"]);
    database.run("DROP TABLE out");
    project.run("run --drain");
    assert_same(&database.rows("out"), &events::rows(&events));
}

#[test]
fn a_table_that_does_not_fit_a_wrong_password_and_an_unknown_certificate_are_refused() {
    let database = Database::start();
    let project = project(&database, 1, ", key = \"id\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    let refuses = |words: &str| {
        let log = assert_exit(2, services.shard("out", 0).finish().unwrap()).log;
        assert!(log.contains(words) && !log.contains(PASSWORD), "{log}");
    };
    for (columns, words) in [
        ("id int, ts timestamptz, name text", "no column `n`"),
        ("id int, ts timestamptz, name text, n boolean", "`n` is boolean, and the stream's is int"),
        ("id int, ts timestamptz, name text, n int, more int NOT NULL", "`more` needs a value"),
        ("id int, ts timestamptz, name text, n int", "unique index"),
    ] {
        database.run(&format!("DROP TABLE IF EXISTS out; CREATE TABLE out ({columns})"));
        refuses(words);
    }
    database.run("DROP TABLE out");
    project.edit("@", "-wrong@");
    refuses("password authentication failed");
    project.edit("-wrong@", "@");

    project.edit("/postgres\"", "/postgres?sslmode=verify-full\"");
    refuses("`ca`");
    project.edit(", key", &format!(", ca = {:?}, key", database.path("server.crt")));
    let _node = services.node("out");
    let encrypted =
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'stylus'";
    assert_eq!(database.run(encrypted), "t");
}
