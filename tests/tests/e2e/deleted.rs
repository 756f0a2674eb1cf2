//! A source that a Kafka client deletes, and that is then made again, is not taken for the old one.

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;

use crate::support::events::{self, disordered};
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::ready;

#[tokio::test]
async fn old_positions_do_not_skip_the_records_of_a_new_stream() {
    let pipeline = source(1) + &node("copy", 1, "SELECT id, ts, name, n FROM events");
    let (project, events) = (Project::new(&pipeline), disordered(1, 10));
    project.drain(&events[..4]);
    project.run("run --drain --output events=all.jsonl");
    project.write("pipeline.toml", source(1));
    project.run("forget copy");

    let broker = ready(project.spawn("broker --listen 127.0.0.1:0 --kafka 127.0.0.1:0 --http 127.0.0.1:0"));
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.logged_after("serving Kafka clients on ").unwrap());
    let admin: AdminClient<DefaultClientContext> = config.create().unwrap();
    admin.delete_topics(&["events"], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    stop(broker);

    project.drain(&events[4..]);
    assert_same(&project.consume("events"), &events::rows(&events));
    assert_mentions(&project.exits(2, "run --drain --output events=all.jsonl").log, &["has been deleted"]);
    project.write("pipeline.toml", pipeline);
    assert_mentions(&project.exits(2, "run --drain").log, &["deleted and made again", "stylus reset copy"]);
    project.run("reset copy");
    project.run("run --drain");
    assert_same(&project.consume("copy"), &events::rows(&[&events[..4], &events].concat()));
}
