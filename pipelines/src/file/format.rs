//! The keys of a source that say how its files are read: `format`, `pattern`, `nulls`, `decimal` and `follow`.

use regex::Regex;
use stylus::schema::{Column, Kind};

use super::table::{Table, Value};
use crate::{Error, suggest};

pub(super) const KEYS: [&str; 5] = ["format", "pattern", "nulls", "decimal", "follow"];

/// The only column of plain lines.
pub const LINE_COLUMN: &str = "line";

/// The common and combined formats of Apache and nginx, with or without `host:port` before them and other
/// fields after. The last quote may be missing, as servers cut long lines.
pub const ACCESS_LOG: &str = concat!(
    r#"^(?:[^ ]+:[0-9]+ )?(?<client>[^ ]+) [^ ]+ (?<remote_user>[^ ]+) \[(?<ts>[^\]]+)\] "#,
    r#""(?:(?<method>[A-Z]+) )?(?<path>(?:[^"\\]|\\.)*?)(?: (?<protocol>HTTP/[0-9.]+))?" "#,
    r#"(?<status>[0-9]{3}|-) (?<bytes>[0-9]+|-)"#,
    r#"(?: "(?<referrer>(?:[^"\\]|\\.)*)(?:" "(?<agent>(?:[^"\\]|\\.)*))?)?"#,
);

/// How a source's files become records.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// What they hold.
    pub format: Format,
    /// The spellings of null in text, besides nothing at all.
    pub nulls: Vec<String>,
    /// The decimal mark, `.` or `,`, if the file is not to decide it.
    pub decimal: Option<u8>,
    /// The files, folders and globs that are followed, relative to the pipeline file.
    pub follow: Vec<String>,
}

/// What a source's files hold. Under the first three, a file that is plainly another of them is read as that.
#[derive(Clone, Debug, Default)]
pub enum Format {
    /// JSON Lines, or an array.
    #[default]
    Json,
    /// Rows under a header, with any of the usual separators.
    Csv,
    /// Maps, or an array of them.
    MessagePack,
    /// Each line is the text of [`LINE_COLUMN`].
    Lines,
    /// Each named group is a column.
    Pattern(Regex),
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Json,
    Csv,
    MessagePack,
    Lines,
    AccessLog,
}

/// A source's columns and how to read them.
pub(super) struct Layout {
    pub(super) reading: Reading,
    pub(super) columns: Vec<Column>,
    /// The time column, if the format implies one.
    pub(super) time: Option<String>,
}

impl Layout {
    /// Adds the columns that the format implies to those that are `declared`.
    pub(super) fn read(table: &Table<'_>, declared: Vec<Column>) -> Result<Self, Error> {
        use Word::{AccessLog, Csv, Json, Lines, MessagePack};
        let words = [
            ("json", Json),
            ("csv", Csv),
            ("msgpack", MessagePack),
            ("parquet", Json),
            ("lines", Lines),
            ("access-log", AccessLog),
        ];
        let word = table.get("format").map(|value| value.one_of(&words)).transpose()?;
        let (format, implied) = match (word, table.get("pattern")) {
            (None | Some(Lines), Some(value)) => {
                let pattern = pattern(&value.text()?).map_err(|why| value.error(why))?;
                let columns = pattern.capture_names().flatten().map(|name| Column::new(name, Kind::Text)).collect();
                (Format::Pattern(pattern), columns)
            }
            (Some(_), Some(value)) => return Err(value.error("it is for lines of text; leave `format` out")),
            (Some(AccessLog), None) => {
                (Format::Pattern(pattern(ACCESS_LOG).map_err(|why| table.error(why))?), access_log_columns())
            }
            (Some(Lines), None) => (Format::Lines, vec![Column::new(LINE_COLUMN, Kind::Text)]),
            (Some(Csv), None) => (Format::Csv, Vec::new()),
            (Some(MessagePack), None) => (Format::MessagePack, Vec::new()),
            (None | Some(Json), None) => (Format::Json, Vec::new()),
        };
        let is_access_log = word == Some(AccessLog);
        let mut nulls = table.or("nulls", Vec::new(), |value| value.items().into_iter().map(Value::plain).collect())?;
        nulls.extend(is_access_log.then(|| "-".into()));
        let decimal = table.get("decimal").map(|value| value.one_of(&[(".", b'.'), (",", b',')])).transpose()?;
        let follow = table.or("follow", Vec::new(), |value| value.items().into_iter().map(glob).collect())?;
        let columns = merge(table, implied, declared)?;
        let has_time = is_access_log && columns.iter().any(|it| it.name == "ts" && it.kind == Kind::Timestamp);
        Ok(Self { reading: Reading { format, nulls, decimal, follow }, columns, time: has_time.then(|| "ts".into()) })
    }
}

/// Where the format implies columns, declaring one only changes its type.
fn merge(table: &Table<'_>, mut implied: Vec<Column>, declared: Vec<Column>) -> Result<Vec<Column>, Error> {
    if implied.is_empty() {
        table.require("columns", "name them, as in `columns = { ts = \"timestamp\", n = \"int\" }`")?;
        return Ok(declared);
    }
    let written = table.table("columns")?;
    for (column, value) in declared.into_iter().zip(written.values()) {
        let Some(index) = implied.iter().position(|known| known.name == column.name) else {
            let advice = suggest::advice(&column.name, implied.iter().map(|known| known.name.as_str()));
            return Err(value.error(format!("the `format` or `pattern` gives no such column{advice}")));
        };
        implied[index] = column;
    }
    Ok(implied)
}

fn glob(value: Value<'_>) -> Result<String, Error> {
    let text = value.text_like("a path or a glob in quotes")?;
    match glob::Pattern::new(&text) {
        Ok(_) if text.is_empty() || text == "-" || text.starts_with("~/") => {
            Err(value.error("give a path, either in full or from the folder of this file"))
        }
        Ok(_) => Ok(text),
        Err(cause) => Err(value.error(format!("`{text}` is not a glob: {}", cause.msg))),
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    let pattern = Regex::new(text).map_err(|cause| format!("this is not a regular expression: {cause}"))?;
    if pattern.capture_names().flatten().next().is_none() {
        return Err("it needs a named group for each column, as in '^(?<level>\\w+) (?<message>.*)'".into());
    }
    Ok(pattern)
}

fn access_log_columns() -> Vec<Column> {
    let mut time = Column::new("ts", Kind::Timestamp);
    time.spelling.format = Some("%d/%b/%Y:%H:%M:%S %z".into());
    let others = ["client", "remote_user", "method", "path", "protocol", "status", "bytes", "referrer", "agent"];
    let column =
        |name: &str| Column::new(name, if matches!(name, "status" | "bytes") { Kind::Int } else { Kind::Text });
    [time].into_iter().chain(others.map(column)).collect()
}
