//! TLS and SASL, and what is said when they or other settings are wrong.

use super::cluster::Cluster;
use crate::support::events::disordered;
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;

const SECURED: &str = r#"
[kafka.properties]
security.protocol = "SASL_SSL"
"sasl.mechanism" = "${MECHANISM:-SCRAM-SHA-256}"
"sasl.username" = "stylus"
"sasl.password" = "${PASSWORD:-secret}"
"ssl.ca.location" = "ca.pem"
"#;

#[test]
#[ignore = "needs Java"]
fn a_pipeline_runs_over_tls_and_sasl() {
    let (cluster, events) = (Cluster::secured(), disordered(4, 2000));
    let broker = format!("broker = \"kafka://127.0.0.1:{}\"\n", cluster.secure_port);
    let project = Project::new(&(broker + &windowed(1, 1) + SECURED));
    std::fs::copy(cluster.path("ca.pem"), project.path("ca.pem")).unwrap();
    project.drain(&events);
    project.assert_totals(&Model::of(1, &events));
    assert_exit(0, project.run_with(&[("MECHANISM", "PLAIN")], "status"));

    let refused = assert_exit(1, project.run_with(&[("PASSWORD", "hunter2")], "status")).log;
    assert_mentions(&refused, &["SASL authentication error"]);
    assert!(!refused.contains("hunter2"));
}

#[test]
fn wrong_settings_are_refused_at_their_line() {
    let refusal = |settings: &str| Project::new(&format!("name = \"shop\"\n{settings}")).exits(2, "check").log;
    assert_mentions(&refusal("[kafka.properties]\nsasl.pasword = \"x\""), &["pipeline.toml:3", "sasl.pasword"]);
    assert_mentions(&refusal("[kafka.properties]\nacks = 1"), &["pipeline.toml:3", "`acks`", "leave it out"]);
    assert_mentions(&refusal("[kafka]\nreplica = 1"), &["pipeline.toml:3", "replicas"]);
    assert_mentions(&refusal("broker = \"kafka://a:9092,b\""), &["pipeline.toml:2", "`b` is not an address"]);
}
