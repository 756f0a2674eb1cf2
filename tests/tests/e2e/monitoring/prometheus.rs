//! The files in `ops/monitoring`, under a real Prometheus.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use stylus_tests::sandbox::private_address;
use stylus_tests::{Process, Signal, http, wait};

use super::{await_metric, checked_metrics, promtool, shipped, start};
use crate::sinks::sink;
use crate::support::events;
use crate::support::pipeline::windowed;
use crate::support::project::Project;
use crate::support::services::{await_upload, ready};

struct Prometheus {
    process: Process,
    address: String,
}

impl Prometheus {
    /// With the shipped files, but for their times.
    fn scraping(project: &Project, target: &Process) -> Self {
        let settings = read("prometheus.yml").replace("15s", "1s");
        project.write("prometheus.yml", settings.replace("127.0.0.1:9400", &target.http_address().unwrap()));
        let shorten = |line: &str| match line.split_once(" for: ") {
            Some((indent, _)) => format!("{indent} for: 1s\n"),
            None if line.trim() == "> 60" => line.replace("60", "2") + "\n",
            None => format!("{line}\n"),
        };
        project.write("alerts.yml", read("alerts.yml").lines().map(shorten).collect::<String>());
        let address = private_address().unwrap();
        let flags = format!("--config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address={address}");
        let mut it = Self { process: start("prometheus", &flags, &project.path("")), address };
        let is_ready = || {
            assert!(it.process.is_running(), "Prometheus has ended");
            http::get(&it.address, "/-/ready").is_ok_and(|(status, _)| status == 200)
        };
        wait::until("Prometheus", is_ready).unwrap();
        it
    }

    /// The series that an expression gives now.
    fn query(&self, expression: &str) -> Vec<Value> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (status, answer) = http::get(&self.address, &format!("/api/v1/query?query={escaped}")).unwrap();
        assert_eq!(status, 200, "{expression}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].as_array().unwrap().clone()
    }

    /// Waits until `alert` fires for these nodes and no others.
    fn await_firing(&self, alert: &str, nodes: &[&str]) {
        let firing = || self.query(&format!("ALERTS{{alertname='{alert}', alertstate='firing'}}"));
        let is_so = || firing().iter().map(|it| it["metric"]["node"].clone()).eq(nodes.iter().map(|it| json!(it)));
        assert!(wait::until(alert, is_so).is_ok(), "{alert} should fire for {nodes:?}: {:?}", firing());
    }
}

fn read(name: &str) -> String {
    fs::read_to_string(shipped(name)).unwrap()
}

fn metrics_named(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("stylus_")).collect()
}

/// `events` → `totals` → `saved`, with an upload made.
fn running() -> (Project, Process) {
    let project = Project::new(&(windowed(1, 1) + &sink("saved", "totals", 1, r#"files = "out", age = "100ms""#)));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events::disordered(93, 1_000));
    await_upload(&project);
    await_metric(&run, "stylus_running", &[], |it| it == [1.0, 1.0]);
    (project, run)
}

#[test]
fn the_alerts_pass_their_own_tests_and_each_has_one() {
    promtool("check config prometheus.yml", "");
    promtool("test rules alerts.test.yml", "");
    let (alerts, tests) = (read("alerts.yml"), read("alerts.test.yml"));
    for (_, alert) in alerts.lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "no test raises {alert}");
    }
}

#[test]
fn every_metric_that_is_named_is_served_and_every_one_served_is_in_the_manual() {
    let (_project, run) = running();
    let page = checked_metrics(&run);
    let samples: String = page.lines().filter(|line| !line.starts_with('#')).map(|line| format!("{line}\n")).collect();
    let served = metrics_named(&samples);
    for file in ["alerts.yml", "dashboard.json"] {
        let text = read(file);
        let named = metrics_named(&text);
        assert!(named.len() > 10 && named.is_subset(&served), "{file} names {:?}", named.difference(&served));
    }
    let manual = metrics_named(include_str!("../../../../docs/monitoring.md"));
    for declared in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(declared), "the manual lacks {declared}");
    }
}

#[test]
fn prometheus_fills_the_dashboard_and_raises_the_alerts_for_a_stopped_node() {
    let (project, run) = running();
    let prometheus = Prometheus::scraping(&project, &run);
    wait::until("a scrape", || prometheus.query("stylus_running == 1").len() == 2).unwrap();
    project.write("bad.jsonl", "not json\n");
    project.run("produce events bad.jsonl");

    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    for target in targets.flatten() {
        let variables = [("$pipeline", "shop"), ("$node", ".+"), ("$__rate_interval", "5m")];
        let fill = |text: String, (name, value)| text.replace(name, value);
        let expression = variables.into_iter().fold(target["expr"].as_str().unwrap().to_owned(), fill);
        wait::until(&format!("data from {expression}"), || !prometheus.query(&expression).is_empty()).unwrap();
    }
    prometheus.await_firing("StylusRejectsRising", &["totals"]);
    prometheus.await_firing("StylusNodeDown", &[]);
    prometheus.await_firing("StylusLagGrowing", &[]);

    let totals = run.child("node totals").unwrap();
    totals.signal(Signal::STOP).unwrap();
    project.produce(&events::disordered(94, 100));
    prometheus.await_firing("StylusNodeDown", &["totals"]);
    prometheus.await_firing("StylusLagGrowing", &["totals"]);
    totals.signal(Signal::CONT).unwrap();
    prometheus.await_firing("StylusNodeDown", &[]);
    prometheus.await_firing("StylusLagGrowing", &[]);
}
