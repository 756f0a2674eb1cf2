//! The values of the metrics, on each kind of process.

use stylus_tests::{Signal, http};

use super::{await_metric, checked_metrics};
use crate::sinks::sink;
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::Project;
use crate::support::services::{Services, await_upload, metric, ready};

const TOTALS: [(&str, &str); 1] = [("node", "totals")];

#[test]
fn every_kind_of_process_passes_promtool_and_they_agree_on_a_shard() {
    let saved = sink("saved", "totals", 1, r#"files = "out", age = "1h""#);
    let project = Project::new(&(windowed(1, 1) + &saved + "\n[streams.log]\nformat = 'lines'\nfollow = 'a.log'\n"));
    let (services, events) = (Services::new(&project), events::disordered(90, 1_000));
    let (broker, node, saved) = (services.broker(), services.node("totals"), services.node("saved"));
    let [monitor, follow] = ["monitor", "follow"].map(|it| ready(project.spawn(&format!("{it} --http 127.0.0.1:0"))));
    project.produce(&events);
    await_upload(&project);

    let results = project.consume("totals").len() as f64;
    let files = project.checkpoints("totals", "local").into_iter().max_by_key(|it| it["step"].as_u64()).unwrap();
    for process in [&node, &broker, &monitor] {
        await_metric(process, "stylus_records_in_total", &TOTALS, |it| it == [1_000.0]);
        await_metric(process, "stylus_records_out_total", &TOTALS, |it| it == [results]);
        await_metric(process, "stylus_state_bytes", &TOTALS, |it| it == [files["bytes"].as_f64().unwrap()]);
        assert_eq!(metric(process, "stylus_step_seconds_count", &TOTALS), metric(&broker, "stylus_step", &TOTALS));
        assert!(metric(process, "stylus_disk_available_bytes", &TOTALS) > 0.0);
    }
    await_metric(&broker, "stylus_batching_seconds", &[("node", "saved")], |it| it == [3_600.0]);
    assert_eq!(metric(&broker, "stylus_lag_records", &[("node", "saved")]), results);
    assert_eq!(metric(&broker, "stylus_stream_records_total", &[("stream", "events")]), 1_000.0);
    let on_disk: u64 = project.segments("events").iter().map(|file| file.metadata().unwrap().len()).sum();
    assert_eq!(metric(&broker, "stylus_stream_bytes", &[("stream", "events")]), on_disk as f64);

    let behind = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - Model::of(1, &events).watermark() as f64;
    let (before, delay) = (behind(), metric(&broker, "stylus_watermark_delay_seconds", &TOTALS));
    assert!((before..behind()).contains(&delay), "{delay} is not just after {before}");
    for process in [&broker, &monitor, &node, &saved, &follow] {
        checked_metrics(process);
    }
}

#[test]
fn an_idle_shard_is_told_from_a_dead_one() {
    let project = Project::new(&windowed(2, 2));
    let services = Services::new(&project);
    let broker = services.broker();
    assert_eq!(project.status("totals")[0]["state"], "down");
    let [_idle, dead] = [0, 1].map(|shard| ready(services.shard("totals", shard)));
    project.produce(&events::disordered(91, 100));
    project.await_caught_up("totals");
    await_metric(&broker, "stylus_running", &TOTALS, |it| it == [1.0, 1.0]);
    drop(dead);

    await_metric(&broker, "stylus_running", &TOTALS, |it| it == [1.0, 0.0]);
    assert_eq!(project.status("totals")[1]["state"], "down");
    assert_eq!(metric(&broker, "stylus_lag_seconds", &TOTALS), 0.0);
    // What was true only of its process goes away, and what it did stays.
    let series = |name| http::metric(&broker.http_address().unwrap(), name, &TOTALS).unwrap().len();
    assert_eq!(["stylus_memory_bytes", "stylus_disk_used_bytes", "stylus_records_in_total"].map(series), [1, 1, 2]);

    let _back = services.shard("totals", 1);
    await_metric(&broker, "stylus_running", &TOTALS, |it| it == [1.0, 1.0]);
    await_metric(&broker, "stylus_restarts_total", &TOTALS, |it| it == [0.0, 1.0]);
}

#[test]
fn run_serves_the_figures_of_its_shards_across_their_restarts() {
    let project = Project::new(&windowed(1, 1));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events::disordered(92, 300));
    await_upload(&project);
    await_metric(&run, "stylus_records_in_total", &TOTALS, |it| it == [300.0]);
    let (step, bytes) = (metric(&run, "stylus_step", &TOTALS), metric(&run, "stylus_stream_bytes", &[]));
    assert!(bytes > 0.0 && metric(&run, "stylus_step_seconds_sum", &TOTALS) > 0.0);

    run.child("node totals").unwrap().signal(Signal::KILL).unwrap();
    await_metric(&run, "stylus_restored_step", &TOTALS, |it| it == [step]);
    await_metric(&run, "stylus_state_bytes", &TOTALS, |it| it.len() == 1 && it[0] > 0.0);
    assert_eq!(metric(&run, "stylus_restarts_total", &TOTALS), 1.0);

    run.child("broker").unwrap().signal(Signal::KILL).unwrap();
    await_metric(&run, "stylus_restarts_total", &[("node", "")], |it| it == [1.0]);
    await_metric(&run, "stylus_restored_step", &TOTALS, |it| it == [step]);
    checked_metrics(&run);
}

#[test]
fn retention_nears_a_dead_shard_and_not_one_at_rest() {
    let retention = "idle = \"1h\"\nretention = { size = \"100KB\", cap = \"1MB\" }";
    let project = Project::new(&windowed(1, 1).replace("idle = \"1h\"", retention));
    let services = Services::new(&project);
    let broker = services.broker();
    let produce = |ids: std::ops::Range<usize>| {
        project.produce(&ids.map(|id| Event::new(id, 0, "a", 1)).collect::<Vec<_>>());
        metric(&broker, "stylus_stream_bytes", &[("stream", "events")])
    };
    let share = |name| metric(&broker, name, &[("node", "totals"), ("stream", "events")]);

    let bytes = produce(0..500);
    assert_eq!(
        [share("stylus_retention_used_ratio"), share("stylus_retention_cap_used_ratio")],
        [bytes / 1e5, bytes / 1e6]
    );
    let bytes = produce(500..3_000);
    assert_eq!([share("stylus_retention_used_ratio"), share("stylus_retention_cap_used_ratio")], [1.0, bytes / 1e6]);

    let _node = services.node("totals");
    await_metric(&broker, "stylus_retention_used_ratio", &TOTALS, |it| it == [0.0]);
}
