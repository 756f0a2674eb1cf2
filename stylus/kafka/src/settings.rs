//! What users may set, and the librdkafka properties of each kind of handle.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use stylus_client::Error;
use stylus_client::limits::BATCH_BYTES;

/// The largest record, with room for what Kafka wraps it in.
pub(crate) const MESSAGE_BYTES: usize = BATCH_BYTES + (1 << 20);

/// Exactness rests on these, so users cannot set them. Some have two names.
const FIXED: [&str; 12] = [
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "group.id",
    "isolation.level",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

/// How to use one cluster.
#[derive(Clone)]
pub struct Settings {
    /// The least time between two steps of a shard that keeps up.
    pub step_interval: Duration,
    /// The copies of each topic that is made. Without it: three, or one on each broker if there are fewer.
    pub replicas: Option<u32>,
    /// librdkafka's properties, such as those of TLS and SASL.
    pub properties: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { step_interval: Duration::from_millis(100), replicas: None, properties: BTreeMap::new() }
    }
}

impl Settings {
    /// Refuses a property that is unknown, malformed or fixed. It connects to nothing.
    pub fn check(&self) -> Result<(), Error> {
        for (name, value) in &self.properties {
            let refused = |why: &str| Err(Error::Refused(format!("the Kafka property `{name}`: {why}")));
            if FIXED.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
                return refused("Stylus sets it, and exact results depend on that; leave it out");
            }
            match ClientConfig::new().set(name, value).create_native_config() {
                Ok(_) => {}
                // The whole error would show the value, which may be a password.
                Err(KafkaError::ClientConfig(_, why, ..)) => return refused(&why),
                Err(_) => return refused("it holds a NUL character"),
            }
        }
        Ok(())
    }

    pub(crate) fn admin(&self, servers: &str) -> ClientConfig {
        self.config(servers, &[])
    }

    /// librdkafka assigns partitions only to a consumer with a group, though nothing here joins it.
    pub(crate) fn consumer(&self, servers: &str, group: &str) -> ClientConfig {
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            // A broker has one fetch at a time from each consumer, so a new read waits this long for a quiet one.
            ("fetch.wait.max.ms", "50"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
            // Each of these bounds one partition.
            ("max.partition.fetch.bytes", "262144"),
            ("queued.max.messages.kbytes", "2048"),
            ("queued.min.messages", "10000"),
        ];
        self.config(servers, &defaults)
    }

    pub(crate) fn producer(&self, servers: &str, transactional_id: Option<&str>) -> ClientConfig {
        let message_bytes = MESSAGE_BYTES.to_string();
        let mut defaults = vec![
            ("enable.idempotence", "true"),
            ("allow.auto.create.topics", "false"),
            ("compression.codec", "lz4"),
            ("queue.buffering.max.ms", "1"),
            ("retry.backoff.ms", "20"),
            ("message.max.bytes", &message_bytes),
            ("queue.buffering.max.kbytes", "131072"),
        ];
        match transactional_id {
            // The open transaction of a dead writer holds up the readers of its partitions for this long.
            Some(id) => defaults.extend([("transactional.id", id), ("transaction.timeout.ms", "30000")]),
            None => defaults.push(("message.timeout.ms", "10000")),
        }
        self.config(servers, &defaults)
    }

    fn config(&self, servers: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", servers),
            ("client.id", "stylus"),
            ("enable.metrics.push", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("socket.keepalive.enable", "true"),
        ];
        let mut config = ClientConfig::new();
        for (name, value) in common.iter().chain(defaults) {
            config.set(*name, *value);
        }
        for (name, value) in &self.properties {
            config.set(usual_name(name), value);
        }
        // Faults are reported by the calls that they hold up.
        let is_debugged = self.properties.contains_key("debug");
        config.set_log_level(if is_debugged { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Critical });
        config
    }
}

/// Under its other name a property would not replace the default here, but race with it.
fn usual_name(name: &str) -> &str {
    match name {
        "compression.type" => "compression.codec",
        "linger.ms" => "queue.buffering.max.ms",
        "delivery.timeout.ms" => "message.timeout.ms",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Settings {
        Settings { properties: [(name.into(), value.into())].into(), ..Settings::default() }
    }

    #[test]
    fn properties_are_checked_without_showing_their_values() {
        assert_eq!(with("sasl.password", "hunter2").check(), Ok(()));
        for name in ["sasl.pasword", "isolation.level", "topic.acks"] {
            let error = with(name, "hunter2").check().err().map(|it| it.to_string()).unwrap_or_default();
            assert!(error.contains(name) && !error.contains("hunter2"), "{name}: {error}");
        }
    }

    #[test]
    fn a_property_replaces_a_default_under_either_name() {
        let config = with("linger.ms", "7").producer("localhost:1", None);
        assert_eq!((config.get("queue.buffering.max.ms"), config.get("linger.ms")), (Some("7"), None));
    }
}
