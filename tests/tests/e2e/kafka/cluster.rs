//! A Kafka cluster on loopback, and ordinary clients of it.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use stylus_kafka_log::{Kafka, Settings};
use stylus_tests::{Process, Signal, wait};
use tempfile::TempDir;

use crate::conformance::Link;
use crate::support::project::{Project, assert_exit};

pub const TIMEOUT: Duration = wait::PATIENCE;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/kafka.sh");

pub struct Cluster {
    /// By node id, from 1. None while it is down.
    nodes: Vec<Option<Process>>,
    ports: Vec<u16>,
    /// For SASL over TLS.
    pub secure_port: u16,
    folder: TempDir,
}

impl Cluster {
    pub fn start(nodes: usize) -> Self {
        Self::launch(nodes, false)
    }

    pub fn secured() -> Self {
        Self::launch(1, true)
    }

    fn launch(nodes: usize, is_secured: bool) -> Self {
        let mut ports = quiet_ports(2 * nodes + 1);
        let (secure_port, controllers) = (ports.pop().unwrap(), ports.split_off(nodes));
        let list = |ports: &[u16]| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
        let (folder, mut format) = (TempDir::with_prefix("kafka-").unwrap(), Command::new(SCRIPT));
        format.arg("format").arg(folder.path()).args([
            "--ports",
            &list(&ports),
            "--controller-ports",
            &list(&controllers),
        ]);
        format.args(is_secured.then(|| ["--secure-port".into(), secure_port.to_string()]).into_iter().flatten());
        assert_exit(0, Process::spawn(&mut format).unwrap().finish().unwrap());
        let mut cluster = Self { nodes: (0..nodes).map(|_| None).collect(), ports, secure_port, folder };
        (1..=nodes).for_each(|node| cluster.revive(node));
        cluster.await_whole();
        cluster
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node - 1] = None;
    }

    pub fn signal(&self, node: usize, signal: Signal) {
        self.nodes[node - 1].as_ref().unwrap().pid().signal(signal).unwrap();
    }

    pub fn revive(&mut self, node: usize) {
        let mut run = Command::new(SCRIPT);
        run.arg("run").arg(self.folder.path()).arg(node.to_string()).env("KAFKA_LOG_LEVEL", "error");
        self.nodes[node - 1] = Some(Process::spawn(&mut run).unwrap());
    }

    /// Waits until every node is up and every replica is in step.
    pub fn await_whole(&self) {
        let asker: BaseConsumer = self.client(&[]);
        let is_whole = || {
            asker.fetch_metadata(None, Duration::from_secs(2)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                metadata.brokers().len() == self.nodes.len()
                    && partitions.all(|it| it.isr().len() == it.replicas().len())
            })
        };
        wait::until("Kafka to be up", is_whole).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn servers(&self) -> String {
        self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
    }

    pub fn address(&self) -> String {
        format!("kafka://{}", self.servers())
    }

    /// `pipeline`, with this cluster as its broker.
    pub fn project(&self, pipeline: &str) -> Project {
        Project::new(&format!("broker = \"{}\"\n{pipeline}", self.address()))
    }

    pub fn log(&self, properties: &[(&str, &str)]) -> Link {
        let properties = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Arc::new(Kafka::new(&self.servers(), Settings { properties, ..Settings::default() }, Some(TIMEOUT)).unwrap())
    }

    pub fn client<T: FromClientConfig>(&self, properties: &[(&str, &str)]) -> T {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.servers()).set("enable.metrics.push", "false");
        config.extend(properties.iter().map(|&(name, value)| (name.into(), value.into())));
        config.create().unwrap()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client(&[])
    }

    /// A topic that is not ours.
    pub async fn create(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let topic = configs.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
        self.admin().create_topics([&topic], &options).await.unwrap().remove(0).unwrap();
        self.leader(name, 0);
    }

    pub async fn setting(&self, topic: &str, name: &str) -> String {
        let described = self.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()).await;
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// The id of a partition's leader, and the number of its replicas.
    pub fn leader(&self, topic: &str, partition: i32) -> (usize, usize) {
        let asker: BaseConsumer = self.client(&[]);
        let find = || {
            let metadata = asker.fetch_metadata(Some(topic), Duration::from_secs(2)).ok()?;
            let found = metadata.topics().first()?.partitions().iter().find(|it| it.id() == partition)?;
            Some((usize::try_from(found.leader()).ok()?, found.replicas().len()))
        };
        wait::until_some("a leader", find).unwrap()
    }

    /// A group's lag in the first partitions of a topic, as any lag tool would work it out.
    pub fn group_lag(&self, group: &str, topic: &str, partitions: i32) -> i64 {
        let (asker, mut list): (BaseConsumer, _) = (self.client(&[("group.id", group)]), TopicPartitionList::new());
        list.add_partition_range(topic, 0, partitions - 1);
        let committed = asker.committed_offsets(list, TIMEOUT).unwrap();
        let lag = |partition| {
            let position = committed.find_partition(topic, partition).unwrap().offset();
            let Offset::Offset(position) = position else { panic!("{group} has no offset in partition {partition}") };
            asker.fetch_watermarks(topic, partition, TIMEOUT).unwrap().1 - position
        };
        (0..partitions).map(lag).sum()
    }
}

/// Sends `lines` round the partitions, each with the timestamp `millis` or else the present.
pub fn send(producer: &BaseProducer, topic: &str, partitions: i32, lines: &str, millis: Option<i64>) {
    for (line, partition) in lines.lines().zip((0..partitions).cycle()) {
        let record =
            BaseRecord { timestamp: millis, ..BaseRecord::<(), str>::to(topic).partition(partition).payload(line) };
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
}

/// Free ports below those that the kernel hands out, so that they stay free while a node is down.
fn quiet_ports(count: usize) -> Vec<u16> {
    let free = std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", fastrand::u16(12_000..32_000)))).flatten();
    free.take(count).collect::<Vec<_>>().iter().map(|it| it.local_addr().unwrap().port()).collect()
}
