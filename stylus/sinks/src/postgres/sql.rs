//! Whether a table fits a stream, and the statements that fill it. Pure. Values never enter a statement's text.

use std::fmt;

use stylus::schema::{Column, Kind};

/// PostgreSQL cuts a longer name short, and two may then be one.
const NAME_BYTES: usize = 63;

/// A table's name, case and all, perhaps with its schema.
#[derive(Clone, Debug)]
pub struct TableName {
    schema: Option<String>,
    pub(super) name: String,
}

/// A column of a table that exists.
pub(super) struct Found {
    pub(super) name: String,
    /// As SQL, from the server.
    pub(super) type_name: String,
    /// `pg_type.typcategory`.
    pub(super) category: String,
    /// It takes no null, and has no default.
    pub(super) is_required: bool,
    pub(super) is_generated: bool,
}

impl TableName {
    /// Reads `NAME` or `SCHEMA.NAME`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (schema, name) = text.split_once('.').map_or((None, text), |(schema, name)| (Some(schema), name));
        schema.into_iter().chain([name]).try_for_each(check_name)?;
        Ok(Self { schema: schema.map(Into::into), name: name.into() })
    }

    /// Another table in the same schema.
    pub(super) fn beside(&self, name: &str) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

/// As SQL.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", quote(schema)))?;
        f.write_str(&quote(&self.name))
    }
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    if (1..=NAME_BYTES).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(format!("{name:?} cannot be a name in PostgreSQL, which takes 1 to {NAME_BYTES} bytes and no NUL"))
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Text => "text",
        Kind::Int => "bigint",
        Kind::Float => "double precision",
        Kind::Bool => "boolean",
        Kind::Timestamp => "timestamptz",
        Kind::Json => "jsonb",
    }
}

pub(super) fn create(table: &TableName, columns: &[Column], key: &[String]) -> String {
    let columns = columns.iter().map(|column| format!("{} {}", quote(&column.name), type_of(column.kind)));
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", list(key.iter().map(|name| quote(name)))));
    format!("CREATE TABLE {table} ({})", list(columns.chain(key)))
}

/// Whether values of `kind` could ever go into `found`. Text may spell a value of any type.
fn fits(kind: Kind, found: &Found) -> bool {
    let is_whole = ["smallint", "integer", "bigint"].contains(&found.type_name.as_str());
    match (kind, found.category.as_str()) {
        _ if ["json", "jsonb"].contains(&found.type_name.as_str()) => true,
        (Kind::Text | Kind::Json, _) | (_, "S") | (Kind::Int, "N") | (Kind::Bool, "B") => true,
        (Kind::Float, "N") => !is_whole,
        (Kind::Timestamp, "D") => !found.type_name.starts_with("time") || found.type_name.starts_with("timestamp"),
        _ => false,
    }
}

/// The table's type for each of `columns`, or why it cannot take them.
pub(super) fn fit<'a>(columns: &[Column], table: &'a [Found]) -> Result<Vec<&'a str>, String> {
    let type_name = |Column { name, kind, .. }: &Column| match table.iter().find(|found| found.name == *name) {
        Some(found) if found.is_generated => Err(format!("its column `{name}` is generated")),
        Some(found) if fits(*kind, found) => Ok(found.type_name.as_str()),
        Some(found) => Err(format!("its column `{name}` is {}, and the stream's is {kind}", found.type_name)),
        None => Err(format!(
            "it has no column `{name}`, only {}; add it with ADD COLUMN {} {}",
            list(table.iter().map(|found| format!("`{}`", found.name))),
            quote(name),
            type_of(*kind)
        )),
    };
    let types = columns.iter().map(type_name).collect::<Result<_, _>>()?;
    match table.iter().find(|found| found.is_required && columns.iter().all(|column| column.name != found.name)) {
        Some(found) => Err(format!("its column `{}` needs a value, and the stream has none", found.name)),
        None => Ok(types),
    }
}

/// Takes a JSON array of rows as `$1`. Each value is read as its column's type, so one that is too long or too large
/// is an error, where a cast might cut it. Of the rows for one key, the last counts. Whether nulls make one key is
/// for the table's index to say.
pub(super) fn insert(table: &TableName, columns: &[Column], types: &[&str], key: &[String]) -> String {
    let names = list(columns.iter().map(|column| quote(&column.name)));
    let typed = list(columns.iter().zip(types).map(|(column, kind)| format!("{} {kind}", quote(&column.name))));
    // By number, so that no column's name can clash with that of the rows' order.
    let numbered = list((0..columns.len()).map(|index| format!("c{index}")));
    let rows = format!("ROWS FROM (json_to_recordset($1::json) AS ({typed})) WITH ORDINALITY AS r({numbered}, n)");
    if key.is_empty() {
        return format!("INSERT INTO {table} ({names}) SELECT {numbered} FROM {rows}");
    }
    let keys = list((0..columns.len()).filter(|&at| key.contains(&columns[at].name)).map(|at| format!("c{at}")));
    let keys = format!("{keys}, CASE WHEN num_nulls({keys}) > 0 THEN n END");
    let others = columns.iter().filter(|column| !key.contains(&column.name));
    let changes = list(others.map(|column| format!("{0} = EXCLUDED.{0}", quote(&column.name))));
    let action = if changes.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {changes}") };
    format!(
        "INSERT INTO {table} AS t ({names}) SELECT DISTINCT ON ({keys}) {numbered} FROM {rows} ORDER BY {keys}, n DESC \
         ON CONFLICT ({}) DO {action}",
        list(key.iter().map(|name| quote(name)))
    )
}
