//! An archive, with Kafka as the broker.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{Cluster, send};
use crate::archive::query;
use crate::support::events::{self, disordered};
use crate::support::pipeline::{node, source};
use crate::support::rows::assert_same;

#[tokio::test]
#[ignore = "needs Java"]
async fn an_archive_spans_gaps_and_new_partitions_and_a_node_starts_in_it() {
    let (cluster, events) = (Cluster::start(1), disordered(1, 3_000));
    let project = cluster.project(&(source(2) + "archive = \"history\"\n"));
    project.drain(&events[..1_000]);
    project.drain(&events[1_000..2_000]);
    let mut all = TopicPartitionList::new();
    (0..2).for_each(|partition| all.add_partition_offset("events", partition, Offset::End).unwrap());
    cluster.admin().delete_records(&all, &AdminOptions::new()).await.unwrap();
    assert!(project.consume("events").is_empty());

    let grown = cluster.admin().create_partitions([&NewPartitions::new("events", 3)], &AdminOptions::new()).await;
    grown.unwrap().remove(0).unwrap();
    cluster.leader("events", 2);
    send(&cluster.client(&[]), "events", 3, &events::lines(&events[2_000..]), None);
    project.edit("partitions = 2", "partitions = 3");
    project.write("pipeline.toml", project.read("pipeline.toml") + &node("copy", 1, "SELECT * FROM events"));
    project.run("run --drain");
    assert_same(&project.consume("copy"), &events::rows(&events));
    assert_same(&query(&project, "SELECT * FROM events"), &events::rows(&events));
    assert_eq!(project.status("events.archive")[0]["lag_records"], 0);
}
