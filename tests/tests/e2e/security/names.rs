//! No name that a client chooses leads out of the data folder.

use std::sync::Arc;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use stylus_client::network::Tcp;
use stylus_client::protocol::{PartitionId, Reader, Retention, StreamConfig};
use stylus_client::{Client, Error};
use stylus_tests::wait::PATIENCE;

use super::{Server, files, project};
use crate::support::pipeline::source;
use crate::support::project::stop;

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_refused_or_else_is_no_part_of_a_path() {
    let project = project(&source(1), "127.0.0.1");
    // So deep that a name which did climb out would still be found here.
    let server = Server::start(&project, "127.0.0.1", "broker --data a/b/data");
    let native = Client::new(Arc::new(Tcp), &server.native, Some(PATIENCE));
    let kafka = ClientConfig::new().set("bootstrap.servers", &server.kafka).clone();
    let (admin, options): (AdminClient<_>, _) =
        (kafka.create().unwrap(), AdminOptions::new().request_timeout(Some(PATIENCE)));
    let stream =
        |name: &str| StreamConfig { name: name.into(), partitions: 1, retention: Retention::default(), owned: true };
    native.create(stream("in..side")).await.unwrap();

    let absolute = project.path("outside").display().to_string();
    for name in ["../../outside", "x/../../../outside", "..\\outside", "..", &absolute] {
        assert!(matches!(native.create(stream(name)).await, Err(Error::Refused(why)) if why.contains("cannot name")));
        assert_eq!(native.claim(PartitionId::new(name, 0)).await, Err(Error::NoStream(name.into())));
        let (journal, reads) = (PartitionId::new("in..side", 0), vec![PartitionId::new(name, 0)]);
        let reader = Reader { journal, pipeline: name.into(), node: name.into(), needs: reads.clone(), reads };
        // Taken or not, it must make no file.
        let _ = native.register(reader).await;

        let made = admin.create_topics(&[NewTopic::new(name, 1, TopicReplication::Fixed(1))], &options).await.unwrap();
        assert_eq!(made, [Err((name.into(), RDKafkaErrorCode::InvalidTopic))]);
        let group: BaseConsumer = kafka.clone().set("group.id", name).set("client.id", name).create().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("events", 0, Offset::Offset(0)).unwrap();
        group.commit(&offsets, CommitMode::Sync).unwrap();

        for path in [name.to_owned(), name.replace('/', "%2F").replace('.', "%2E")] {
            assert_eq!(server.ask(&format!("/streams/{path}"), &["--json", "{}"]).0, 404, "{path}");
            assert!(matches!(server.ask(&format!("/keys/{path}"), &[]).0, 400 | 404), "{path}");
        }
        assert_eq!(server.ask("/streams/events", &["--json", "{}", "-H", &format!("Idempotency-Key: {name}")]).0, 200);
    }
    drop(admin);
    stop(server.process);
    let all = files(&project.path(""));
    assert!(all.iter().any(|path| path.to_string_lossy().contains("a/b/data/broker/events@")), "{all:?}");
    let is_astray = |path: &&std::path::PathBuf| {
        path.to_string_lossy().contains("outside")
            || path.starts_with(project.path("a")) != path.starts_with(project.path("a/b/data"))
    };
    assert_eq!(all.iter().find(is_astray), None);
}
