//! A `[nodes.*]` table that has a `sink`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stylus::checkpoint::Location;
use stylus::node::MAX_SHARDS;
use stylus::semantics::Semantics;
use stylus_sinks::files::{Files, Format};
use stylus_sinks::postgres::{Postgres, Server, TableName};
use stylus_sinks::webhook::{Endpoint, Webhook};
use stylus_sinks::{Batching, Sink};

use super::table::{Table, Value};
use super::{Logic, NodeEntry, code, memory, units};
use crate::Error;
use crate::error::Place;

const FILES: [&str; 5] = ["files", "format", "size", "age", "spreadsheet"];
const POSTGRES: [&str; 6] = ["postgres", "table", "key", "ca", "timeout", "batch"];
const WEBHOOK: [&str; 5] = ["webhook", "headers", "ca", "timeout", "batch"];
const FORM: &str = "expected a table such as { files = \"out\" }, { postgres = \"URL\" } or { webhook = \"URL\" }";

/// The largest object that S3 copies in one request is 5 GiB, and a file may pass its size by a batch.
const MOST_FILE_BYTES: u64 = 4 << 30;
/// A batch is held in memory, and every record of it may become a reject in one commit.
const MOST_BATCH_BYTES: u64 = 32 << 20;
const MOST_BATCH_RECORDS: u32 = 100_000;
const LINGER: Duration = Duration::from_millis(100);

/// A node that delivers its inputs somewhere else.
#[derive(Clone, Debug)]
pub(crate) struct SinkEntry {
    pub(crate) inputs: Vec<(String, Place)>,
    pub(crate) sink: Arc<dyn Sink>,
}

impl NodeEntry {
    /// A sink of one shard, for the file's `nodes`. Its faults are reported at `place`.
    pub(crate) fn sink(name: String, sink: SinkEntry, place: Place, memory_bytes: usize) -> Self {
        let (logic, semantics, retention) = (Logic::Sink(sink), Semantics::default(), units::DEFAULT_RETENTION);
        Self {
            name,
            logic,
            place,
            shards: 1,
            semantics,
            memory_bytes,
            retention,
            ttl: None,
            state: None,
            start: Default::default(),
        }
    }
}

pub(super) fn node(
    name: String,
    what: Value<'_>,
    table: &Table<'_>,
    folder: &Path,
    memory_bytes: usize,
) -> Result<NodeEntry, Error> {
    table.allow(&["sink", "inputs", "shards", "memory", "retention", "start"], &[])?;
    let inputs = table.require("inputs", "name the streams that it delivers, as in `inputs = [\"hourly\"]`")?;
    let settings = what.table().map_err(|_| what.error(FORM))?;
    let sink: Arc<dyn Sink> = if let Some(location) = settings.get("files") {
        Arc::new(files(location, &settings, folder)?)
    } else if let Some(url) = settings.get("postgres") {
        Arc::new(postgres(&name, url, &settings, folder)?)
    } else if let Some(url) = settings.get("webhook") {
        Arc::new(webhook(url, &settings, folder)?)
    } else {
        settings.allow(&[&FILES[..], &POSTGRES, &WEBHOOK].concat(), &[])?;
        return Err(what.error(FORM));
    };
    let sink = SinkEntry { inputs: code::inputs(inputs)?, sink };
    Ok(NodeEntry {
        shards: table.or("shards", 1, |value| value.count(MAX_SHARDS))?,
        retention: table.or("retention", units::DEFAULT_RETENTION, units::retention)?,
        start: table.or("start", Default::default(), super::start::read)?,
        ..NodeEntry::sink(name, sink, what.text_place(), table.or("memory", memory_bytes, memory)?)
    })
}

fn files(location: Value<'_>, table: &Table<'_>, folder: &Path) -> Result<Files, Error> {
    table.allow(&FILES, &[])?;
    let csv = Format::Csv { is_guarded: table.or("spreadsheet", true, |it| it.boolean())? };
    let formats = [("jsonl", Format::JsonLines), ("csv", csv), ("parquet", Format::Parquet)];
    let format = table.or("format", Format::JsonLines, |value| value.one_of(&formats))?;
    if let Some(value) = table.get("spreadsheet").filter(|_| format != csv) {
        return Err(value.error("it is for `format = \"csv\"`"));
    }
    Ok(Files {
        location: Location::parse(&location.text()?, folder).map_err(|cause| location.error(cause))?,
        format,
        bytes: table.or("size", 128 << 20, |value| size(value, MOST_FILE_BYTES))?,
        age: table.or("age", Duration::from_secs(60), units::interval)?,
    })
}

fn postgres(node: &str, url: Value<'_>, table: &Table<'_>, folder: &Path) -> Result<Postgres, Error> {
    table.allow(&POSTGRES, &[])?;
    let ca = table.get("ca").map(Value::text).transpose()?;
    let named = |value: Value<'_>| TableName::parse(&value.text()?).map_err(|why| value.error(why));
    let key = |value: Value<'_>| match value.items() {
        items if items.is_empty() => Err(value.error("name at least one column")),
        items => items.into_iter().map(Value::text).collect::<Result<Vec<_>, _>>(),
    };
    Ok(Postgres {
        server: Server::parse(&url.text()?, ca.as_deref(), folder).map_err(|why| url.error(why))?,
        table: table.get("table").map_or_else(|| TableName::parse(node).map_err(|why| url.error(why)), named)?,
        key: table.or("key", Vec::new(), key)?,
        timeout: table.or("timeout", Duration::from_secs(60), units::interval)?,
        batch: batch(table, Batching { records: 10_000, bytes: 4 << 20, age: LINGER })?,
    })
}

fn webhook(url: Value<'_>, table: &Table<'_>, folder: &Path) -> Result<Webhook, Error> {
    table.allow(&WEBHOOK, &[])?;
    let mut endpoint = Endpoint::parse(&url.text()?).map_err(|why| url.error(why))?;
    for header in table.table("headers")?.values() {
        endpoint.add_header(header.key, &header.plain()?).map_err(|why| header.error(why))?;
    }
    Ok(Webhook {
        endpoint,
        ca: table.get("ca").map(Value::text).transpose()?.map(|path| folder.join(path)),
        timeout: table.or("timeout", Duration::from_secs(30), units::interval)?,
        batch: batch(table, Batching { records: 500, bytes: 1_000_000, age: LINGER })?,
    })
}

fn batch(sink: &Table<'_>, default: Batching) -> Result<Batching, Error> {
    let table = sink.table("batch")?;
    table.allow(&["records", "size", "age"], &[])?;
    Ok(Batching {
        records: table.or("records", default.records, |value| Ok(value.count(MOST_BATCH_RECORDS)? as usize))?,
        bytes: table.or("size", default.bytes, |value| Ok(size(value, MOST_BATCH_BYTES)? as usize))?,
        age: table.or("age", default.age, units::duration)?,
    })
}

fn size(value: Value<'_>, most: u64) -> Result<u64, Error> {
    match units::size(value)? {
        bytes if bytes <= most => Ok(bytes),
        _ => Err(value.error(format!("give at most \"{}MiB\"", most >> 20))),
    }
}
