//! Which columns of a stream's records say whose a row is, and how new.

use jiter::{Jiter, Peek};
use stylus::Timestamp;
use stylus::schema::{Column, Kind};
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;

use super::key::Key;

pub(super) struct Shape {
    /// Its name on the broker.
    pub(super) stream: String,
    pub(super) key: Vec<Column>,
    /// The column that tells one window from another. Without it, a key has one row: its last.
    pub(super) window: Option<Column>,
}

impl Shape {
    pub(super) fn of_source(source: &Source) -> Option<Self> {
        let key = column(&source.columns, source.key.as_ref().filter(|_| source.is_table)?)?;
        Some(Self { stream: source.stream.name.clone(), key: vec![key], window: None })
    }

    pub(super) fn of_node(planned: &PlannedNode) -> Option<Self> {
        let key: Vec<_> = planned.key.iter().map(|name| column(&planned.columns, name)).collect::<Option<_>>()?;
        let window = planned.window.as_ref().and_then(|name| column(&planned.columns, name));
        (window.is_some() || !key.is_empty()).then(|| Self { stream: planned.node.stream.clone(), key, window })
    }

    /// A record's key and window. None unless it is a JSON object in which those fit their types.
    pub(super) fn place(&self, record: &[u8]) -> Option<(Key, Option<Timestamp>)> {
        str::from_utf8(record).ok()?;
        let columns = || self.key.iter().chain(&self.window);
        let mut values: Vec<&[u8]> = columns().map(|_| &b"null"[..]).collect();
        let mut json = Jiter::new(record);
        let mut field = json.next_object().ok()?;
        while let Some(name) = field {
            let wanted = columns().position(|column| column.name == name);
            let (peek, start) = (json.peek().ok()?, json.current_index());
            json.known_skip(peek).ok()?;
            if let Some(index) = wanted {
                values[index] = &record[start..json.current_index()];
            }
            field = json.next_key().ok()?;
        }
        json.finish().ok()?;

        let mut key = Key::default();
        for (column, value) in self.key.iter().zip(&values) {
            key.push(column, text(column, value)?.as_deref())?;
        }
        match (&self.window, values.last()) {
            (Some(column), Some(value)) => Some((key, Some(column.spelling.parse(&text(column, value)??)?))),
            _ => Some((key, None)),
        }
    }
}

fn column(columns: &[Column], name: &str) -> Option<Column> {
    columns.iter().find(|column| column.name == name).cloned()
}

/// A JSON value as it would be written in a URL. The inner None is null; the outer, a value that nodes reject.
fn text(column: &Column, value: &[u8]) -> Option<Option<String>> {
    let mut json = Jiter::new(value);
    match (json.peek().ok()?, column.kind) {
        (Peek::Null, _) => Some(None),
        (Peek::String, kind) if kind != Kind::Json => Some(Some(json.known_str().ok()?.into())),
        (_, Kind::Text) => None,
        _ => Some(Some(str::from_utf8(value).ok()?.into())),
    }
}
