//! From the file's `kafka` tables to a log on a cluster.

use std::time::Duration;

use stylus_kafka_log::{Kafka, Settings};
use stylus_pipelines::Pipeline;
use stylus_pipelines::file::{self, KAFKA_SCHEME};

/// A cluster takes longer to replace a leader than the built-in broker takes to restart.
const PATIENCE_FACTOR: u32 = 3;

/// The servers in an address, if it is a cluster's.
pub(crate) fn servers(address: &str) -> Option<&str> {
    address.strip_prefix(KAFKA_SCHEME)
}

/// Has librdkafka judge each property in the file.
pub(crate) fn check(pipeline: &Pipeline) -> Result<(), stylus_pipelines::Error> {
    let tables = pipeline.file.sources.iter().map(|source| &source.kafka).chain([&pipeline.file.kafka]);
    for (name, property) in tables.flatten().flat_map(|table| &table.properties) {
        let alone = Settings { properties: [(name.clone(), property.value.clone())].into(), ..Settings::default() };
        alone.check().map_err(|why| property.error(why))?;
    }
    Ok(())
}

/// The log at `servers`, under the settings in `table`.
pub(crate) fn open(servers: &str, table: Option<&file::Kafka>, patience: Option<Duration>) -> anyhow::Result<Kafka> {
    let file::Kafka { step_interval, replicas, properties } = table.cloned().unwrap_or_default();
    let settings = Settings {
        step_interval: step_interval.unwrap_or(Settings::default().step_interval),
        replicas,
        properties: properties.into_iter().map(|(name, property)| (name, property.value)).collect(),
    };
    Ok(Kafka::new(servers, settings, patience.map(|patience| patience * PATIENCE_FACTOR))?)
}
