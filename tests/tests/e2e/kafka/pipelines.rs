//! The commands, with Kafka as the broker or under one source.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::BaseProducer;
use stylus_client::clock::{Clock, SystemClock};
use stylus_tests::{Signal, http, wait};

use super::cluster::{Cluster, send};
use crate::support::events::{self, DAY, Event, disordered};
use crate::support::model::Model;
use crate::support::pipeline::{chain, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::{metric, ready};

const PRICES: &str = "\n[tables.prices]\nkey = \"item\"\ncolumns = { item = \"text\", cents = \"int\" }\n";

#[tokio::test]
#[ignore = "needs Java"]
async fn a_drain_is_exact_and_a_later_run_carries_on() {
    let cluster = Cluster::start(1);
    let (project, events) = (cluster.project(&chain(3, [2, 2, 1])), disordered(1, 30_001));
    let (first, second) = events.split_at(20_000);
    let model = Model::new(3).feed_where(first, |event| event.n >= 0).drain();
    let summary = project.drain(first).log;
    project.assert_totals(&model);
    assert_same(&project.consume("rollup"), &model.rollup());
    let counted = summary.lines().find_map(|line| line.strip_prefix("totals ")?.split_whitespace().next());
    assert_eq!(counted, Some(model.totals().len().to_string().as_str()), "{summary}");

    // With no checkpoint left, every step is repeated from batches that are grouped anew.
    project.lose(".stylus");
    let model = model.feed_where(second, |event| event.n >= 0);
    assert!(!project.drain(second).log.contains("not deterministic"));
    project.assert_totals(&model);
    project.run("run --drain --output totals=totals.jsonl");
    assert_same(&rows::parse(&project.read("totals.jsonl")), &model.totals());
    assert_eq!(project.run("consume events --from 2100-01-01T00:00:00Z").stdout, "");

    assert_eq!(cluster.group_lag("stylus.shop.kept", "events", 3), 0);
    assert!(project.status("kept").iter().all(|shard| shard["lag_records"] == 0 && shard["step"] != 0));
    assert_eq!(cluster.setting("totals", "retention.ms").await, "604800000");
    assert_eq!(cluster.setting("totals.journal", "retention.ms").await, "-1");
}

#[tokio::test]
#[ignore = "needs Java"]
async fn the_monitor_shows_a_dead_nodes_lag_and_retention_closing_in() {
    let cluster = Cluster::start(1);
    cluster.create("events", 1, &[("retention.ms", "36000000")]).await;
    let (project, events) = (cluster.project(&(windowed(1, 1) + PRICES)), disordered(2, 300));
    let producer: BaseProducer = cluster.client(&[]);
    let monitor = ready(project.spawn("monitor --http 127.0.0.1:0"));
    let of_events = |name| metric(&monitor, name, &[("node", "totals"), ("stream", "events")]);
    send(&producer, "events", 1, &events::lines(&events[..100]), None);
    assert_eq!(of_events("stylus_lag_records"), 100.0);

    let node = project.spawn("node totals");
    project.await_caught_up("totals");
    stop(node);
    assert_eq!((of_events("stylus_lag_records"), of_events("stylus_retention_used_ratio")), (0.0, 0.0));
    assert!(!project.run("status").log.contains("retention"));

    let six_hours_ago = SystemClock.now().0 / 1000 - 6 * 3_600_000;
    send(&producer, "events", 1, &events::lines(&events[100..]), Some(six_hours_ago));
    assert_eq!(of_events("stylus_lag_records"), 200.0);
    assert!(of_events("stylus_lag_seconds") >= 6.0 * 3600.0);
    assert!((0.6..0.7).contains(&of_events("stylus_retention_used_ratio")));
    assert_mentions(&project.run("status").log, &["totals/0", "events partition 0", "% of the topic's retention"]);
    assert_eq!(cluster.group_lag("stylus.shop.totals", "events", 1), 200);

    // The later record wins, whatever its producer's clock said.
    cluster.create("prices", 1, &[]).await;
    send(&producer, "prices", 1, r#"{"item":"tea","cents":1}"#, None);
    send(&producer, "prices", 1, r#"{"item":"tea","cents":2}"#, Some(six_hours_ago));
    let (_, rows) = http::get(&monitor.http_address().unwrap(), "/keys/prices/tea").unwrap();
    assert_mentions(&rows, &[r#""cents":2"#]);
}

#[tokio::test]
#[ignore = "needs Java"]
async fn a_source_on_kafka_feeds_nodes_on_the_built_in_broker() {
    let cluster = Cluster::start(1);
    cluster.create("events", 2, &[]).await;
    let on_kafka = format!("[streams.events]\nbroker = \"{}\"", cluster.address());
    let (project, events) = (Project::new(&windowed(2, 2).replace("[streams.events]", &on_kafka)), disordered(3, 6000));
    let producer: BaseProducer = cluster.client(&[]);
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    for part in events.chunks(2000) {
        send(&producer, "events", 2, &events::lines(part), None);
        wait::until_some("a shard", || run.child("node totals --shard 0")).unwrap().signal(Signal::KILL).unwrap();
    }
    let (model, address) = (Model::of(2, &events), run.http_address().unwrap());
    project.await_rows("totals", &model.closed_totals());
    let lags = || http::metric(&address, "stylus_lag_records", &[("stream", "events")]).unwrap_or_default();
    wait::until("no lag", || lags() == [0.0, 0.0]).unwrap();
    assert_eq!(cluster.group_lag("stylus.shop.totals", "events", 2), 0);
    stop(run);
    project.run("run --drain");
    project.assert_totals(&model);

    // A new partition is read from its start, once the file names it.
    let grown = cluster.admin().create_partitions([&NewPartitions::new("events", 3)], &AdminOptions::new()).await;
    grown.unwrap().remove(0).unwrap();
    cluster.leader("events", 2);
    let later = vec![Event::new(0, DAY, "later", 1); 3];
    send(&cluster.client(&[]), "events", 3, &events::lines(&later), None);
    assert_mentions(&project.exits(2, "run --drain").log, &["`events` has 3 partitions"]);
    project.edit("partitions = 2", "partitions = 3");
    project.run("run --drain");
    assert_same(&project.consume("totals"), &model.feed(&later).totals());
}
