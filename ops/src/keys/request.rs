//! What a URL under `/keys` asks for.

use axum::http::Uri;
use stylus::schema::Column;

use super::Fault;
use super::key::Key;

pub(super) struct Request {
    pub(super) name: String,
    /// All of the path after the name, so that a value may have slashes in it.
    value: Option<String>,
    /// A column that is named without `=` is null.
    columns: Vec<(String, Option<String>)>,
}

impl Request {
    pub(super) fn parse(uri: &Uri) -> Result<Self, Fault> {
        let path = uri.path().strip_prefix("/keys/").filter(|path| !path.is_empty());
        let unnamed = || Fault::BadRequest("name a node or a table, as in /keys/NAME/VALUE".into());
        let (name, value) = split(path.ok_or_else(unnamed)?, '/')?;
        let query = uri.query().unwrap_or_default().replace('+', " ");
        let columns = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| split(pair, '='));
        Ok(Self { name, value, columns: columns.collect::<Result<_, _>>()? })
    }

    /// The key that it gives, which must have each of `columns` once and nothing else.
    pub(super) fn key(&self, columns: &[Column]) -> Result<Key, Fault> {
        let named = |column: &Column| self.columns.iter().find(|(name, _)| *name == column.name);
        let values = match (self.value.as_deref(), columns) {
            (Some(value), [_]) if self.columns.is_empty() => Some(vec![Some(value)]),
            (None | Some(""), _) if self.columns.len() == columns.len() => {
                columns.iter().map(|column| Some(named(column)?.1.as_deref())).collect()
            }
            _ => None,
        };
        let mut key = Key::default();
        for (column, value) in columns.iter().zip(values.ok_or_else(|| self.wrong_columns(columns))?) {
            key.push(column, value).ok_or_else(|| {
                let Column { name, kind, .. } = column;
                Fault::BadRequest(format!("column `{name}`: `{}` is not of type {kind}", value.unwrap_or_default()))
            })?;
        }
        Ok(key)
    }

    fn wrong_columns(&self, columns: &[Column]) -> Fault {
        let (name, keys) = (&self.name, columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>());
        Fault::BadRequest(match keys[..] {
            [] => format!("`{name}` has no key but its window; ask for /keys/{name}"),
            [key] => format!("the key of `{name}` is `{key}`; ask for /keys/{name}/VALUE or /keys/{name}?{key}=VALUE"),
            _ => format!(
                "the key of `{name}` is `{}`; ask for /keys/{name}?{}=VALUE",
                keys.join("`, `"),
                keys.join("=VALUE&")
            ),
        })
    }
}

fn split(text: &str, at: char) -> Result<(String, Option<String>), Fault> {
    let decoded = |part: &str| {
        decode(part).ok_or_else(|| Fault::BadRequest(format!("`{part}` is not percent-encoded UTF-8; write % as %25")))
    };
    match text.split_once(at) {
        Some((first, rest)) => Ok((decoded(first)?, Some(decoded(rest)?))),
        None => Ok((decoded(text)?, None)),
    }
}

fn decode(text: &str) -> Option<String> {
    let (mut rest, mut bytes) = (text.bytes(), Vec::new());
    while let Some(byte) = rest.next() {
        let mut digit = || char::from(rest.next()?).to_digit(16);
        bytes.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    String::from_utf8(bytes).ok()
}
