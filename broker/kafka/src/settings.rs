//! A stream's retention as the settings of a topic. Pure.

use std::time::Duration;

use kafka_protocol::ResponseError;
use stylus_broker::store::Admin;
use stylus_client::limits::RECORD_BYTES;
use stylus_client::protocol::Retention;

use crate::fault::Fault;

/// For a topic that a client makes. It is the same as for a source in a pipeline file.
pub const RETENTION: Retention =
    Retention { age: Some(Duration::from_secs(7 * 86_400)), bytes: None, cap_bytes: Some(100 << 30) };
/// For a topic whose client leaves it open.
pub const PARTITIONS: u32 = 1;

const AGE: &str = "retention.ms";
const BYTES: &str = "retention.bytes";

/// These tune Kafka's own files, and change nothing that a client can rely on. Tools set them as a matter of course.
const IGNORED: [&str; 10] = [
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "preallocate",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
];

/// The protocol's numbers for the types of settings.
#[derive(Clone, Copy)]
pub enum Kind {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    List = 7,
}

pub struct Setting {
    pub name: &'static str,
    pub value: String,
    pub kind: Kind,
    pub is_fixed: bool,
    pub is_default: bool,
}

/// The settings that a request names. `None` leaves one as it is.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    age: Option<Option<Duration>>,
    bytes: Option<Option<u64>>,
}

fn fixed(name: &'static str, value: impl ToString, kind: Kind) -> Setting {
    Setting { name, value: value.to_string(), kind, is_fixed: true, is_default: true }
}

fn or_unlimited(limit: Option<impl ToString>) -> String {
    limit.map_or_else(|| "-1".to_owned(), |limit| limit.to_string())
}

pub fn of_topic(Retention { age, bytes, .. }: Retention) -> Vec<Setting> {
    let limit = |name, value, is_default| Setting { name, value, kind: Kind::Long, is_fixed: false, is_default };
    vec![
        fixed("cleanup.policy", "delete", Kind::List),
        fixed("compression.type", "uncompressed", Kind::Text),
        fixed("max.message.bytes", RECORD_BYTES, Kind::Int),
        fixed("message.timestamp.type", "CreateTime", Kind::Text),
        fixed("min.insync.replicas", 1, Kind::Int),
        limit(BYTES, or_unlimited(bytes), bytes == RETENTION.bytes),
        limit(AGE, or_unlimited(age.map(|age| age.as_millis())), age == RETENTION.age),
        fixed("unclean.leader.election.enable", false, Kind::Boolean),
    ]
}

pub fn of_broker() -> Vec<Setting> {
    vec![
        fixed("auto.create.topics.enable", true, Kind::Boolean),
        fixed("default.replication.factor", 1, Kind::Int),
        fixed("delete.topic.enable", true, Kind::Boolean),
        fixed("log.retention.bytes", or_unlimited(RETENTION.bytes), Kind::Long),
        fixed("log.retention.ms", or_unlimited(RETENTION.age.map(|age| age.as_millis())), Kind::Long),
        fixed("message.max.bytes", RECORD_BYTES, Kind::Int),
        fixed("num.partitions", PARTITIONS, Kind::Int),
    ]
}

impl Changes {
    /// Every setting back at its default.
    pub const RESET: Self = Self { age: Some(RETENTION.age), bytes: Some(RETENTION.bytes) };

    /// A `value` of `None` stands for the default. A fixed setting takes only the value that it has.
    pub fn with(self, name: &str, value: Option<&str>) -> Result<Self, Fault> {
        let refuse = |message: String| Fault::new(ResponseError::InvalidConfig, message);
        let limit = |text: &str| match text.trim().parse::<i64>() {
            Ok(number) if number >= -1 => Ok(u64::try_from(number).ok()),
            _ => Err(refuse(format!("{name} must be a whole number, or -1 for no limit, not `{text:.40}`"))),
        };
        match (name, value) {
            (AGE, None) => Ok(Self { age: Self::RESET.age, ..self }),
            (BYTES, None) => Ok(Self { bytes: Self::RESET.bytes, ..self }),
            (AGE, Some(text)) => Ok(Self { age: Some(limit(text)?.map(Duration::from_millis)), ..self }),
            (BYTES, Some(text)) => Ok(Self { bytes: Some(limit(text)?), ..self }),
            ("compression.type", Some("producer")) => Ok(self),
            _ if IGNORED.contains(&name) => Ok(self),
            _ => match of_topic(RETENTION).into_iter().find(|setting| setting.name == name) {
                Some(setting) if value.is_none_or(|value| value.trim() == setting.value) => Ok(self),
                Some(setting) => Err(refuse(format!("on this broker {name} is always {}", setting.value))),
                None => Err(refuse(format!("this broker has no setting {name:.100}; it has {AGE} and {BYTES}"))),
            },
        }
    }

    /// That of a new topic.
    pub fn retention(self) -> Retention {
        Retention { age: self.age.unwrap_or(RETENTION.age), bytes: self.bytes.unwrap_or(RETENTION.bytes), ..RETENTION }
    }

    pub fn admin(self) -> Admin {
        Admin::Retain { age: self.age, bytes: self.bytes }
    }
}
