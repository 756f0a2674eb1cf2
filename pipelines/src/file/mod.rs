//! The pipeline file: every key, its default and its checks. Queries are only read here, not planned.

mod archive;
mod code;
mod format;
mod kafka;
mod outline;
mod sink;
mod start;
mod stream;
mod table;
mod text;
mod units;
mod written;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use archive::Archive;
pub(crate) use code::{Code, Described, Language};
pub use format::{ACCESS_LOG, Format, LINE_COLUMN, Reading};
pub use kafka::{Kafka, Property};
pub use outline::Outline;
pub(crate) use sink::SinkEntry;
pub use stream::Source;
pub(crate) use stream::zone;
use stylus::budget::Budget;
use stylus::checkpoint::Location;
use stylus::node::MAX_SHARDS;
use stylus::semantics::{Guarantee, Semantics};
use stylus::shard::Point;
use stylus_client::protocol::Retention;
use stylus_redis::Redis;
use table::{Table, Value};
pub use text::Environment;
use text::Text;
pub use units::parse_size;
pub use written::{Loading, Written};

use crate::Error;
use crate::error::Place;

/// What the address of a Kafka cluster begins with.
pub const KAFKA_SCHEME: &str = "kafka://";

/// A pipeline file's settings.
#[derive(Clone, Debug)]
pub struct File {
    /// The pipeline's name.
    pub name: String,
    /// The folder that the file is in, to which its paths are relative.
    pub folder: PathBuf,
    /// The address of the broker, unless it is the built-in one.
    pub broker: Option<String>,
    /// How to use Kafka.
    pub kafka: Option<Kafka>,
    /// Where checkpoints are uploaded, unless it is the data folder.
    pub store: Option<Location>,
    /// The time between local checkpoints.
    pub checkpoint_every: Duration,
    /// The time between uploads.
    pub upload_every: Duration,
    /// How far back some uploads are kept for replays.
    pub history: Duration,
    /// The streams written from outside, tables among them.
    pub sources: Vec<Source>,
    /// The archives of streams and of nodes.
    pub archives: Vec<Archive>,
    /// What it was read from.
    pub written: Written,
    /// Put before each name on the broker.
    prefix: String,
    /// By node.
    outlines: BTreeMap<String, Outline>,
    pub(crate) nodes: Vec<NodeEntry>,
}

/// A `[nodes.*]` table.
#[derive(Clone, Debug)]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) logic: Logic,
    /// The line on which the query's text begins, or that names the program.
    pub(crate) place: Place,
    pub(crate) shards: u32,
    pub(crate) semantics: Semantics,
    pub(crate) state: Option<Redis>,
    pub(crate) memory_bytes: usize,
    pub(crate) retention: Retention,
    /// How long, in event time, a key outside any window is remembered.
    pub(crate) ttl: Option<Duration>,
    /// Where it starts while it is new.
    pub(crate) start: Point,
}

/// What a node runs.
#[derive(Clone, Debug)]
pub(crate) enum Logic {
    /// A query, and the secrets in it.
    Sql((String, Vec<String>)),
    Code(Box<Code>),
    Sink(SinkEntry),
}

impl NodeEntry {
    /// The streams that other nodes can read from it, as the file names them.
    pub(crate) fn writes(&self) -> Vec<String> {
        if matches!(self.logic, Logic::Sink(_)) {
            return Vec::new();
        }
        let others = if let Logic::Code(code) = &self.logic { &code.outputs[1..] } else { &[] };
        others.iter().map(|output| format!("{}.{}", self.name, output.name)).chain([self.name.clone()]).collect()
    }
}

impl File {
    /// Reads the file at `path`.
    pub fn read(path: &Path, environment: Environment<'_>, loading: &Loading) -> Result<Self, Error> {
        Self::of_text(path, &Text::new(path, text::read(path, loading)?, environment, loading)?)
    }

    /// Reads `content` as the file at `path`.
    pub fn parse(path: &Path, content: String, environment: Environment<'_>) -> Result<Self, Error> {
        Self::of_text(path, &Text::new(path, content, environment, &Loading::default())?)
    }

    fn of_text(path: &Path, text: &Text<'_>) -> Result<Self, Error> {
        let root = text.parse()?;
        let top = Table::root(text, root.get_ref());
        top.allow(&["name", "broker", "kafka", "prefix", "memory", "checkpoints", "streams", "tables", "nodes"], &[])?;
        let folder = path.parent().map(Path::to_path_buf).unwrap_or_default();
        let checkpoints = top.table("checkpoints")?;
        checkpoints.allow(&["store", "every", "upload_every", "history"], &[])?;
        let store = |value: Value<'_>| Location::parse(&value.text()?, &folder).map_err(|cause| value.error(cause));
        let mut file = Self {
            name: top.require("name", "give the pipeline one, as in `name = \"web\"`")?.name()?,
            broker: top.get("broker").map(address).transpose()?,
            kafka: Kafka::read(&top, &folder)?,
            store: checkpoints.get("store").map(store).transpose()?,
            checkpoint_every: checkpoints.or("every", Duration::from_secs(5), units::interval)?,
            upload_every: checkpoints.or("upload_every", Duration::from_secs(30), units::interval)?,
            history: checkpoints.or("history", Duration::ZERO, units::duration)?,
            prefix: top.or("prefix", String::new(), prefix)?,
            outlines: BTreeMap::new(),
            folder,
            archives: Vec::new(),
            sources: Vec::new(),
            written: Written::default(),
            nodes: Vec::new(),
        };
        for (name, table) in top.table("streams")?.named_tables("stream")? {
            let source = Source::read(&name, file.source_name(&name, &table)?, &table)?;
            let kafka = Kafka::read(&table, &file.folder)?;
            let mut brokers = source.spread.iter().flat_map(|spread| &spread.brokers);
            if kafka.is_some() && !brokers.any(|address| address.starts_with(KAFKA_SCHEME)) {
                return Err(table.error("it has `kafka` settings, but no `broker` that begins with kafka://"));
            }
            file.sources.push(Source { kafka, ..source });
        }
        for (name, table) in top.table("tables")?.named_tables("table")? {
            if file.sources.iter().any(|source| source.name == name) {
                return Err(table.error("a stream has this name too"));
            }
            file.sources.push(Source::read_table(&name, file.source_name(&name, &table)?, &table)?);
        }
        let memory_bytes = top.or("memory", Budget::DEFAULT_BYTES, memory)?;
        for (name, table) in top.table("nodes")?.named_tables("node")? {
            if file.sources.iter().any(|source| source.name == name) {
                return Err(table.error("a stream has this name too, and a node writes the stream of its own name"));
            }
            let entry = node(name.clone(), &table, &file.folder, memory_bytes)?;
            file.outlines.insert(name, outline::read(&entry.logic, &table, &file.folder));
            file.nodes.push(entry);
        }
        archive::add_all(&mut file, &top, memory_bytes)?;
        file.written = Written { settings: top.json()?, ..text.written.take() };
        Ok(file)
    }

    /// Where the node called `name` starts while it is new.
    pub fn start_of(&self, name: &str) -> Point {
        self.nodes.iter().find(|entry| entry.name == name).map(|entry| entry.start).unwrap_or_default()
    }

    /// What the node called `name` runs. Those that the file only implies are sinks.
    pub fn outline(&self, name: &str) -> Outline {
        self.outlines.get(name).cloned().unwrap_or(Outline { kind: "sink", text: String::new() })
    }

    /// What the broker calls the stream that this file calls `name`.
    pub fn stream_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The archive of the stream or the node that this file calls `name`.
    pub fn archive(&self, name: &str) -> Option<&Archive> {
        self.archives.iter().find(|archive| archive.of == name)
    }

    fn source_name(&self, name: &str, table: &Table<'_>) -> Result<String, Error> {
        Ok(if table.or("shared", false, |value| value.boolean())? { name.into() } else { self.stream_name(name) })
    }
}

fn node(name: String, table: &Table<'_>, folder: &Path, memory_bytes: usize) -> Result<NodeEntry, Error> {
    if let Some(what) = table.get("sink") {
        return sink::node(name, what, table, folder, memory_bytes);
    }
    let ways = [&["sql", "sql_file", "sink"][..], &code::LANGUAGES].concat();
    let mut named = table.values().into_iter().filter(|value| ways.contains(&value.key));
    let what = named.next();
    if let (Some(first), Some(second)) = (what, named.next()) {
        return Err(second.error(format!("the node has `{}` too; keep one of them", first.key)));
    }
    let keys = match what {
        Some(what) if code::LANGUAGES.contains(&what.key) => code::keys(what.key),
        Some(_) => vec!["sql", "sql_file", "ttl"],
        None => [ways, code::LANGUAGES.map(code::keys).concat()].concat(),
    };
    let shared = ["shards", "memory", "retention", "archive", "semantics", "state", "start"];
    table.allow(&[&keys[..], &shared].concat(), &[])?;
    let (logic, place) = match what {
        Some(sql) if sql.key == "sql" => {
            (Logic::Sql(sql.substitute(sql.written("text in quotes")?)?), sql.text_place())
        }
        Some(file) if file.key == "sql_file" => {
            let path = folder.join(file.text()?);
            let place = Place::whole(&path).at_line(1);
            (Logic::Sql(file.substitute(&file.read(&path)?)?), place)
        }
        Some(what) => (Logic::Code(Box::new(code::read(what, table, folder)?)), what.text_place()),
        None => {
            return Err(table.error(
                "it needs a query, in `sql` or `sql_file`; or a `processor`, `python` or `command`; or a `sink`",
            ));
        }
    };
    Ok(NodeEntry {
        name,
        logic,
        place,
        shards: table.or("shards", 1, |value| value.count(MAX_SHARDS))?,
        semantics: table.or("semantics", Semantics::default(), semantics)?,
        state: table.get("state").map(|it| Redis::parse(&it.text()?).map_err(|why| it.error(why))).transpose()?,
        memory_bytes: table.or("memory", memory_bytes, memory)?,
        retention: table.or("retention", units::DEFAULT_RETENTION, units::retention)?,
        ttl: table.get("ttl").map(units::interval).transpose()?,
        start: table.or("start", Point::Start, start::read)?,
    })
}

fn semantics(value: Value<'_>) -> Result<Semantics, Error> {
    let form = "expected a table such as { state = \"exactly-once\", output = \"at-least-once\" }";
    let table = value.table().map_err(|_| value.error(form))?;
    table.allow(&["state", "output"], &[])?;
    let guarantee =
        |key| table.or(key, Guarantee::default(), |it| it.one_of(&Guarantee::ALL.map(|it| (it.name(), it))));
    Semantics::new(guarantee("state")?, guarantee("output")?).map_err(|why| value.error(why))
}

fn memory(value: Value<'_>) -> Result<usize, Error> {
    match usize::try_from(units::size(value)?) {
        Ok(bytes) if bytes >= Budget::LEAST_BYTES => Ok(bytes),
        _ => Err(value.error(format!("a process needs at least {} MiB", Budget::LEAST_BYTES >> 20))),
    }
}

fn prefix(value: Value<'_>) -> Result<String, Error> {
    let prefix = value.text()?;
    if prefix.is_empty() {
        return Ok(prefix);
    }
    table::check_name(prefix.trim_end_matches('.')).map_err(|why| value.error(why))?;
    Ok(if prefix.ends_with(['.', '_', '-']) { prefix } else { prefix + "." })
}

fn address(value: Value<'_>) -> Result<String, Error> {
    let address = value.text()?;
    check_broker(&address).map_err(|why| value.error(why))?;
    Ok(address)
}

/// Checks that `address` can name a broker, or a Kafka cluster by one or more of its servers.
pub fn check_broker(address: &str) -> Result<(), String> {
    match (address.strip_prefix(KAFKA_SCHEME), address.split_once("://")) {
        (Some(servers), _) if servers.contains('@') => Err("give Kafka's credentials under [kafka.properties]".into()),
        (Some(servers), _) => servers.split(',').try_for_each(check_address),
        _ if address.contains('@') => Err("an address holds no credentials; put the token in STYLUS_TOKEN".into()),
        (None, Some(("tls", address))) => check_address(address),
        (None, Some((scheme, _))) => {
            Err(format!("there is no `{scheme}://` broker; give HOST:PORT, tls://HOST:PORT or kafka://HOST:PORT"))
        }
        (None, None) => check_address(address),
    }
}

/// Checks that `address` is a host and a port.
pub fn check_address(address: &str) -> Result<(), String> {
    match (address.split_once("://"), address.rsplit_once(':')) {
        (None, Some((host, port))) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(format!("`{address}` is not an address; give HOST:PORT, as in 127.0.0.1:7400")),
    }
}
