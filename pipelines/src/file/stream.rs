//! A `[streams.*]` table.

use std::time::Duration;

use chrono_tz::{TZ_VARIANTS, Tz};
use stylus::brokers::Spread;
use stylus::codec::timestamp::{Spelling, Unit};
use stylus::confidence::Confidence;
use stylus::node::{SPLIT_BYTES, SourceTime};
use stylus::schema::{Column, Kind};
use stylus_client::access::Token;
use stylus_client::limits::PARTITIONS;
use stylus_client::protocol::StreamConfig;

use super::format::{self, Layout, Reading};
use super::table::{Table, Value};
use super::{Kafka, units};
use crate::{Error, suggest};

/// A stream that is written from outside.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its name in the file.
    pub name: String,
    /// The stream as nodes see it: with several brokers, it has the partitions of them all.
    pub stream: StreamConfig,
    /// The brokers that hold it, if they are not the pipeline's.
    pub spread: Option<Spread>,
    /// How to use those that are Kafka clusters, if not as the pipeline does.
    pub kafka: Option<Kafka>,
    /// What to show those that are built-in brokers, if not the process's own token. `Some(None)` shows none.
    pub token: Option<Option<Token>>,
    /// In the file's order.
    pub columns: Vec<Column>,
    /// How its files become records.
    pub reading: Reading,
    /// The column that picks a record's partition.
    pub key: Option<String>,
    /// The column that holds event time; without one, that is the time of the append.
    pub time: Option<String>,
    /// How its watermark is worked out.
    pub rules: SourceTime,
    /// It is declared under `[tables]`: the newest record for each key can be looked up.
    pub is_table: bool,
}

impl Source {
    /// The stream as one broker holds it.
    pub fn stored(&self) -> &StreamConfig {
        self.spread.as_ref().map_or(&self.stream, |spread| &spread.stream)
    }

    /// A table's records are kept for ever by default: the newest for a key may be very old.
    pub(super) fn read_table(name: &str, on_broker: String, table: &Table<'_>) -> Result<Self, Error> {
        let keys = ["columns", "key", "partitions", "retention", "shared"];
        table.allow(&[&keys[..], &format::KEYS].concat(), &["broker"])?;
        table.require("key", "name the column that identifies a row")?;
        let mut source = Self { is_table: true, ..Self::read(name, on_broker, table)? };
        if table.get("retention").is_none() {
            source.stream.retention.age = None;
        }
        Ok(source)
    }

    pub(super) fn read(name: &str, on_broker: String, table: &Table<'_>) -> Result<Self, Error> {
        let keys = ["columns", "partitions", "key", "time", "lateness", "idle", "max_ahead", "retention", "archive"];
        table.allow(
            &[&keys[..], &format::KEYS, &["broker", "confidence", "kafka", "split", "shared", "token"]].concat(),
            &[],
        )?;
        let declared = table.table("columns")?.values().into_iter().map(column).collect::<Result<_, _>>()?;
        let Layout { reading, columns, time: implied_time } = Layout::read(table, declared)?;
        let time = |value: Value<'_>| match named_column(value, &columns)? {
            Column { name, kind: Kind::Timestamp, .. } => Ok(name.clone()),
            Column { name, kind, .. } => {
                Err(value.error(format!("column `{name}` is {kind}, and must be a timestamp")))
            }
        };
        let time = table.get("time").map(time).transpose()?.or(implied_time);
        if let (Some(confidence), Some(_)) = (table.get("confidence"), table.get("lateness")) {
            return Err(confidence.error("the stream has `lateness` too; keep one of them"));
        }
        let stored = StreamConfig {
            name: on_broker,
            partitions: table.or("partitions", 1, |value| value.count(PARTITIONS))?,
            retention: table.or("retention", units::DEFAULT_RETENTION, units::retention)?,
            owned: false,
        };
        let spread = table.get("broker").map(|value| spread(value, &stored)).transpose()?;
        let token = table.get("token").map(|value| token(value, spread.as_ref())).transpose()?;
        let copies = spread.as_ref().map_or(1, |spread| spread.brokers.len() as u32);
        Ok(Self {
            name: name.into(),
            stream: StreamConfig { partitions: stored.partitions * copies, ..stored },
            spread,
            kafka: None,
            token,
            key: table.or("key", None, |value| Ok(Some(named_column(value, &columns)?.name.clone())))?,
            rules: SourceTime {
                from_append: time.is_none(),
                lateness: table.or("lateness", Duration::from_secs(10), units::duration)?,
                confidence: table.get("confidence").map(confidence).transpose()?,
                max_ahead: table.or("max_ahead", Duration::from_secs(600), units::duration)?,
                idle: table.or("idle", Duration::from_secs(60), units::interval)?,
                split_bytes: table
                    .or("split", SPLIT_BYTES, |value| Ok(units::size(value)?.try_into().unwrap_or(usize::MAX)))?,
            },
            time,
            is_table: false,
            columns,
            reading,
        })
    }
}

fn spread(value: Value<'_>, stream: &StreamConfig) -> Result<Spread, Error> {
    let mut brokers = Vec::new();
    for item in value.items() {
        let address = super::address(item)?;
        if brokers.contains(&address) {
            return Err(item.error(format!("`{address}` is named twice, and its records would be read twice")));
        }
        brokers.push(address);
    }
    if brokers.is_empty() {
        return Err(value.error("name at least one broker, or leave the key out"));
    }
    if brokers.len() > (PARTITIONS / stream.partitions) as usize {
        return Err(value.error(format!("a stream has at most {PARTITIONS} partitions over all its brokers")));
    }
    Ok(Spread { stream: stream.clone(), brokers })
}

fn token(value: Value<'_>, spread: Option<&Spread>) -> Result<Option<Token>, Error> {
    if spread.iter().flat_map(|spread| &spread.brokers).all(|address| address.starts_with(super::KAFKA_SCHEME)) {
        return Err(value.error("it is for a stream whose `broker` is another Stylus broker"));
    }
    let text = Some(value.text()?).filter(|text| !text.is_empty());
    let token = text.map(|text| text.parse::<Token>().map_err(|why| value.error(why))).transpose()?;
    Ok(token.inspect(|token| stylus::secrets::hide_token(token.reveal())))
}

fn confidence(value: Value<'_>) -> Result<Confidence, Error> {
    Confidence::new(value.number()?).ok_or_else(|| value.error("give a share from 0.5 to 0.999999, such as 0.99"))
}

fn named_column<'a>(value: Value<'_>, columns: &'a [Column]) -> Result<&'a Column, Error> {
    let name = value.text()?;
    let advice = || suggest::advice(&name, columns.iter().map(|column| column.name.as_str()));
    columns
        .iter()
        .find(|column| column.name == name)
        .ok_or_else(|| value.error(format!("unknown column `{name}`{}", advice())))
}

fn column(value: Value<'_>) -> Result<Column, Error> {
    let kind = |value: Value<'_>| value.one_of(&Kind::ALL.map(|kind| (kind.name(), kind)));
    if !value.is_table() {
        return Ok(Column::new(value.key, kind(value)?));
    }
    let table = value.table()?;
    table.allow(&["type", "format", "zone", "unit"], &[])?;
    let kind = kind(table.require("type", "give the column one, as in `type = \"timestamp\"`")?)?;
    let spelling = Spelling {
        format: table.get("format").map(format).transpose()?,
        zone: table.or("zone", None, |value| zone(&value.text()?).map(Some).map_err(|why| value.error(why)))?,
        unit: table.get("unit").map(unit).transpose()?,
    };
    if kind != Kind::Timestamp && spelling != Spelling::default() {
        return Err(value.error("only a timestamp has a `format`, a `zone` or a `unit`"));
    }
    Ok(Column { name: value.key.into(), kind, spelling })
}

fn format(value: Value<'_>) -> Result<String, Error> {
    let format = value.text()?;
    if Spelling::is_format(&format) && format.contains('%') {
        return Ok(format);
    }
    Err(value.error(format!("`{format}` is not a strftime pattern, such as \"%d/%m/%Y %H:%M\"")))
}

fn unit(value: Value<'_>) -> Result<Unit, Error> {
    use Unit::{Micros, Millis, Nanos, Seconds};
    value.one_of(&[("s", Seconds), ("ms", Millis), ("us", Micros), ("µs", Micros), ("ns", Nanos)])
}

/// The time zone called `name`.
pub(crate) fn zone(name: &str) -> Result<Tz, String> {
    let advice = || suggest::advice(name, TZ_VARIANTS.iter().map(|zone| zone.name()));
    name.parse().map_err(|_| format!("`{name}` is not a time zone such as Europe/Paris{}", advice()))
}
