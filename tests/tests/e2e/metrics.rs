//! What an operator sees: metrics, health and status.

use serde_json::json;
use stylus_tests::{http, wait};

use crate::support::events::{self, time};
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::{Services, await_upload, metric, ready};

const TOTALS: [(&str, &str); 4] = [("pipeline", "shop"), ("node", "totals"), ("shard", "0"), ("stream", "events")];

#[test]
fn the_lag_of_a_dead_node_grows_until_it_is_back() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(80, 600));
    let services = Services::new(&project);
    let broker = services.broker();
    let node = services.node("totals");
    project.produce(&events[..100]);
    project.await_caught_up("totals");
    assert_eq!(metric(&broker, "stylus_lag_records", &TOTALS), 0.0);
    drop(node);

    project.produce(&events[100..300]);
    assert_eq!(metric(&broker, "stylus_lag_records", &TOTALS), 200.0);
    let seconds = metric(&broker, "stylus_lag_seconds", &TOTALS);
    wait::until("the lag to age", || metric(&broker, "stylus_lag_seconds", &TOTALS) > seconds).unwrap();

    // The broker remembers the node across a restart of its own.
    drop(broker);
    let broker = services.broker();
    project.produce(&events[300..]);
    assert_eq!(metric(&broker, "stylus_lag_records", &[("node", "totals"), ("partition", "1")]), 250.0);
    assert_eq!(project.status("totals")[0]["lag_records"], 500);

    let _node = services.node("totals");
    project.await_caught_up("totals");
    assert_eq!(metric(&broker, "stylus_lag_records", &TOTALS), 0.0);
    assert_eq!(metric(&broker, "stylus_lag_seconds", &TOTALS), 0.0);
}

#[test]
fn status_and_a_restarted_node_agree_on_where_it_stands() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(81, 2_000));
    let model = Model::of(2, &events);
    let services = Services::new(&project);
    let broker = services.broker();
    let node = services.node("totals");
    project.produce(&events);
    project.write("bad.jsonl", "not json\n");
    project.run("produce events bad.jsonl");
    await_upload(&project);
    stop(node);

    let status = project.status("totals").remove(0);
    assert_eq!(status["watermark"], time(model.watermark()));
    assert_eq!(status["rejects"], json!({ "malformed": 1, "late": model.late().len(), "ahead": 0, "error": 0 }));
    assert!(status["checkpoint_age_seconds"].is_number() && status["upload_age_seconds"].is_number(), "{status}");
    assert_mentions(&project.run("status").stdout, &["totals", &model.late().len().to_string()]);

    let node = services.node("totals");
    assert_eq!(Some(metric(&node, "stylus_restored_step", &[("node", "totals")])), status["step"].as_f64());
    assert_eq!(metric(&node, "stylus_rejects", &[("reason", "late")]), model.late().len() as f64);

    // With no broker running, the command reads the broker's folder.
    stop(node);
    stop(broker);
    assert_eq!(project.status("totals")[0]["rejects"], status["rejects"]);
}

#[test]
fn run_reports_for_the_whole_pipeline() {
    let project = Project::new(&windowed(2, 2));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events::disordered(82, 100));
    project.await_caught_up("totals");

    assert_eq!(http::get(&run.http_address().unwrap(), "/healthz").unwrap().0, 200);
    for shard in ["0", "1"] {
        assert_eq!(
            metric(&run, "stylus_lag_records", &[("node", "totals"), ("shard", shard), ("stream", "events")]),
            0.0
        );
    }
}

#[test]
fn a_removed_node_lags_until_it_is_forgotten() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(83, 200));
    project.drain(&events[..100]);
    project.write("pipeline.toml", source(1));
    let broker = Services::new(&project).broker();
    project.produce(&events[100..]);
    assert_eq!(metric(&broker, "stylus_lag_records", &TOTALS), 100.0);

    project.run("forget totals");
    assert!(http::metric(&broker.http_address().unwrap(), "stylus_lag_records", &TOTALS).unwrap().is_empty());
}
