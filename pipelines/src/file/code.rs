//! A `[nodes.*]` table that names a `processor`, a `python` script or a `command`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stylus_typed::plan::{Batch, Command, Python};

use super::table::{Table, Value};
use super::{Source, units};
use crate::Error;
use crate::error::Place;

/// The keys that say what such a node runs.
pub(super) const LANGUAGES: [&str; 3] = ["processor", "python", "command"];
/// The node's own streams have these after its name.
const RESERVED: [&str; 4] = ["rejects", "journal", "rescales", "repartition-1"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_BATCH: Batch = Batch { records: 4096, bytes: 1 << 20 };
const MOST_BATCH_RECORDS: u32 = 8192;

/// A node that is not SQL.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub(crate) language: Language,
    pub(crate) inputs: Vec<(String, Place)>,
    /// The node's results come first.
    pub(crate) outputs: Vec<Described>,
    /// A JSON object.
    pub(crate) params: serde_json::Value,
    /// Stands for code whose changes cannot be seen from the file.
    pub(crate) version: Option<String>,
    pub(crate) is_in_time_order: Option<bool>,
    pub(crate) window: Option<Duration>,
    /// The line of each key, for the faults that only the planner can find.
    pub(crate) places: Vec<(String, Place)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Language {
    Rust(String),
    Python(Python),
    Command(Command),
}

/// An output, as its readers see it.
#[derive(Clone, Debug)]
pub(crate) struct Described {
    /// Empty for the node's results.
    pub(crate) name: String,
    /// Its columns, time and key are declared as those of a source are. None if it declares no columns.
    pub(crate) source: Option<Source>,
    pub(crate) lateness: Duration,
}

/// The keys that a node in `language` has, beside those of every node.
pub(super) fn keys(language: &str) -> Vec<&'static str> {
    let own: &[_] = match language {
        "processor" => &["processor", "outputs", "params", "order", "ttl", "window"],
        "python" => &["python", "outputs", "params", "order", "ttl", "key_by", "interpreter", "timeout", "batch"],
        _ => &["command", "timeout", "batch"],
    };
    [own, &["inputs", "columns", "time", "key", "lateness", "version"]].concat()
}

pub(super) fn read(what: Value<'_>, table: &Table<'_>, folder: &Path) -> Result<Code, Error> {
    let inputs = inputs(table.require("inputs", "name the streams that it reads, as in `inputs = [\"events\"]`")?)?;
    let mut outputs = vec![output(String::new(), table)?];
    for (name, declared) in table.table("outputs")?.named_tables("output")? {
        if RESERVED.contains(&name.as_str()) {
            return Err(declared.error("every node has a stream of this name already; choose another"));
        }
        declared.allow(&["columns", "time", "lateness"], &[])?;
        outputs.push(output(name, &declared)?);
    }
    let params = table.table("params")?.json()?;
    let folder = std::path::absolute(Path::new(".").join(folder)).map_err(|cause| what.error(cause))?;
    let (timeout, batch) = (table.or("timeout", DEFAULT_TIMEOUT, units::interval)?, batch(&table.table("batch")?)?);
    let language = match what.key {
        "processor" => Language::Rust(what.text()?),
        "python" => {
            let path = folder.join(what.text()?);
            Language::Python(Python {
                source: what.read(&path)?,
                interpreter: table.or("interpreter", "python3".into(), |it| Ok(interpreter(&it.text()?, &folder)))?,
                key_by: table.or("key_by", Vec::new(), |value| key_by(value, &inputs))?,
                params: params.clone(),
                path,
                folder,
                timeout,
                batch,
            })
        }
        _ => {
            let words = if what.is_list() { texts(what)? } else { Vec::new() };
            let form = "give a program and its arguments as a list, as in [\"jq\", \"-c\", \".\"]";
            let (name, arguments) = words.split_first().ok_or_else(|| what.error(form))?;
            let (program, arguments) = (program(name, &folder), arguments.to_vec());
            Language::Command(Command { program, arguments, folder, timeout, batch })
        }
    };
    Ok(Code {
        language,
        inputs,
        outputs,
        params,
        version: table.get("version").map(Value::plain).transpose()?,
        is_in_time_order: table.get("order").map(|it| it.one_of(&[("time", true), ("arrival", false)])).transpose()?,
        window: table.get("window").map(window).transpose()?,
        places: table.values().into_iter().map(|value| (value.key.into(), value.text_place())).collect(),
    })
}

fn texts(value: Value<'_>) -> Result<Vec<String>, Error> {
    value.items().into_iter().map(Value::text).collect()
}

pub(super) fn inputs(value: Value<'_>) -> Result<Vec<(String, Place)>, Error> {
    let mut inputs: Vec<(String, Place)> = Vec::new();
    for item in value.items() {
        let name = item.text()?;
        if inputs.iter().any(|(other, _)| *other == name) {
            return Err(item.error(format!("`{name}` is named twice")));
        }
        inputs.push((name, item.text_place()));
    }
    if inputs.is_empty() { Err(value.error("name at least one stream")) } else { Ok(inputs) }
}

fn output(name: String, table: &Table<'_>) -> Result<Described, Error> {
    let declared = table.only(&["columns", "time", "key"]);
    let source = (!declared.values().is_empty()).then(|| Source::read(&name, String::new(), &declared)).transpose()?;
    if let (Some(lateness), None) = (table.get("lateness"), table.get("time")) {
        return Err(lateness.error("it needs `time`, to say which column of the results it is about"));
    }
    Ok(Described { name, source, lateness: table.or("lateness", Duration::ZERO, units::duration)? })
}

fn window(value: Value<'_>) -> Result<Duration, Error> {
    match units::interval(value)? {
        size if size.subsec_nanos() % 1000 == 0 => Ok(size),
        _ => Err(value.error("give a whole number of microseconds")),
    }
}

fn batch(table: &Table<'_>) -> Result<Batch, Error> {
    table.allow(&["records", "size"], &[])?;
    Ok(Batch {
        records: table.or("records", DEFAULT_BATCH.records, |value| Ok(value.count(MOST_BATCH_RECORDS)? as usize))?,
        bytes: table.or("size", DEFAULT_BATCH.bytes, |it| Ok(units::size(it)?.try_into().unwrap_or(usize::MAX)))?,
    })
}

/// One column or a list, for all the inputs; or a table of those by input.
fn key_by(value: Value<'_>, inputs: &[(String, Place)]) -> Result<Vec<Vec<String>>, Error> {
    let columns = |value: Value<'_>| match texts(value)? {
        columns if columns.is_empty() => Err(value.error("name at least one column")),
        columns => Ok(columns),
    };
    if !value.is_table() {
        return Ok(vec![columns(value)?; inputs.len()]);
    }
    let (table, names) = (value.table()?, inputs.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
    table.allow(&names, &[])?;
    names.iter().map(|name| columns(table.require(name, "`key_by` needs the key of each input")?)).collect()
}

/// As in a shell, a name with no slash is looked for on the `PATH`.
fn program(name: &str, folder: &Path) -> PathBuf {
    if name.contains('/') { folder.join(name) } else { name.into() }
}

/// A folder is a virtual environment.
fn interpreter(name: &str, folder: &Path) -> PathBuf {
    if folder.join(name).is_dir() { folder.join(name).join("bin/python") } else { program(name, folder) }
}
