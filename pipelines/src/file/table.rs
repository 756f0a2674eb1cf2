//! TOML tables and values that know their line and their owner, so that every error names both.

use std::fmt::Display;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::text::Text;
use crate::error::Place;
use crate::{Error, suggest};

const NAME_BYTES: usize = 80;

#[derive(Clone)]
pub(super) struct Table<'a> {
    text: &'a Text<'a>,
    /// None for a table that the file leaves out.
    entries: Option<&'a DeTable<'a>>,
    start: usize,
    /// Such as "node `hourly`: ".
    owner: String,
    /// If set, it seems to have no other keys.
    only: Option<&'static [&'static str]>,
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    table: &'a Table<'a>,
    pub(super) key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    pub(super) fn root(text: &'a Text<'a>, entries: &'a DeTable<'a>) -> Self {
        Self { text, entries: Some(entries), start: 0, owner: String::new(), only: None }
    }

    pub(super) fn error(&self, message: impl Display) -> Error {
        self.text.place_at(self.start).error(format!("{}{message}", self.owner))
    }

    /// The values, in the file's order.
    pub(super) fn values(&self) -> Vec<Value<'_>> {
        let entries = self.entries.into_iter().flatten();
        let mut values: Vec<_> = entries.map(|(key, value)| Value { table: self, key: key.get_ref(), value }).collect();
        values.retain(|value| self.only.is_none_or(|keys| keys.contains(&value.key)));
        values.sort_by_key(|it| it.value.span().start);
        values
    }

    /// The part of it under `keys`.
    pub(super) fn only(&self, keys: &'static [&'static str]) -> Self {
        Self { only: Some(keys), ..self.clone() }
    }

    /// As a JSON object, with its variables replaced. Any of them may be a secret.
    pub(super) fn json(&self) -> Result<serde_json::Value, Error> {
        let fields = self.values().into_iter().map(|value| Ok((value.key.to_owned(), value.json()?)));
        fields.collect::<Result<_, _>>().map(serde_json::Value::Object)
    }

    /// Refuses every key but `keys`. Those in `planned` are part of the design, but not of this release.
    pub(super) fn allow(&self, keys: &[&str], planned: &[&str]) -> Result<(), Error> {
        let Some(Value { key, value, .. }) = self.values().into_iter().find(|value| !keys.contains(&value.key)) else {
            return Ok(());
        };
        let message = if planned.contains(&key) {
            format!("this release does not support `{key}`")
        } else {
            format!("unknown key `{key}`{}", suggest::advice(key, keys.iter().copied()))
        };
        Err(self.text.place_at(value.span().start).error(format!("{}{message}", self.owner)))
    }

    pub(super) fn get(&self, key: &str) -> Option<Value<'_>> {
        self.values().into_iter().find(|value| value.key == key)
    }

    pub(super) fn require(&self, key: &str, advice: &str) -> Result<Value<'_>, Error> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing; {advice}")))
    }

    pub(super) fn or<T>(
        &self,
        key: &str,
        default: T,
        read: impl Fn(Value<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.get(key).map_or(Ok(default), read)
    }

    /// The table under `key`; an empty one if there is none.
    pub(super) fn table(&self, key: &str) -> Result<Table<'_>, Error> {
        self.get(key).map_or(Ok(Table { entries: None, ..self.clone() }), Value::table)
    }

    /// The tables in this one, each a `kind` of thing that its key names.
    pub(super) fn named_tables(&self, kind: &str) -> Result<Vec<(String, Table<'a>)>, Error> {
        let mut tables = Vec::new();
        for (key, value) in self.entries.into_iter().flatten() {
            let name = key.get_ref().to_string();
            let (entries, owner) = (value.get_ref().as_table(), format!("{kind} `{name}`: "));
            let table = Table { text: self.text, entries, start: key.span().start, owner, only: None };
            entries.ok_or_else(|| table.error(format!("it must be a table, as in [{kind}s.NAME]")))?;
            check_name(&name).map_err(|why| table.error(why))?;
            tables.push((name, table));
        }
        tables.sort_by_key(|(_, table)| table.start);
        Ok(tables)
    }
}

impl<'a> Value<'a> {
    pub(super) fn error(self, message: impl Display) -> Error {
        self.table
            .text
            .place_at(self.value.span().start)
            .error(format!("{}`{}`: {message}", self.table.owner, self.key))
    }

    fn expected(self, what: &str) -> Error {
        self.error(format!("expected {what}, found {}", self.value.get_ref().type_str()))
    }

    pub(super) fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub(super) fn is_list(self) -> bool {
        self.value.get_ref().as_array().is_some()
    }

    fn json(self) -> Result<serde_json::Value, Error> {
        let unfit = || self.error("JSON cannot hold this number");
        Ok(match self.value.get_ref() {
            DeValue::String(text) => {
                self.table.text.substitute(self.key, text, |_| true).map_err(|why| self.error(why))?.0.into()
            }
            DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix()).map_err(|_| unfit())?.into(),
            DeValue::Float(_) => serde_json::Number::from_f64(self.number()?).ok_or_else(unfit)?.into(),
            DeValue::Boolean(it) => (*it).into(),
            DeValue::Datetime(it) => it.to_string().into(),
            DeValue::Array(_) => self.items().into_iter().map(Self::json).collect::<Result<Vec<_>, _>>()?.into(),
            DeValue::Table(_) => self.table()?.json()?,
        })
    }

    pub(super) fn table(self) -> Result<Table<'a>, Error> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(Table { entries: Some(entries), start: self.value.span().start, only: None, ..self.table.clone() })
    }

    /// A string, with its variables replaced.
    pub(super) fn text(self) -> Result<String, Error> {
        self.text_like("text in quotes")
    }

    /// The same as `text`, for a string that has a form, which `what` describes.
    pub(super) fn text_like(self, what: &str) -> Result<String, Error> {
        Ok(self.substitute(self.written(what)?)?.0)
    }

    /// A string, as the file has it.
    pub(super) fn written(self, what: &str) -> Result<&'a str, Error> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected(what))
    }

    /// `text` with its variables replaced, and the secrets among their values.
    pub(super) fn substitute(self, text: &str) -> Result<(String, Vec<String>), Error> {
        self.table.text.substitute(self.key, text, stylus::secrets::is_secret_name).map_err(|why| self.error(why))
    }

    /// The text of the file that it names, which is at `path`.
    pub(super) fn read(self, path: &Path) -> Result<String, Error> {
        self.table.text.read(path).map_err(|cause| self.error(cause))
    }

    /// The line of a string's first character: TOML drops a newline right after the opening quotes.
    pub(super) fn text_place(self) -> Place {
        let start = self.value.span().start;
        let written = self.table.text.content.get(start..).unwrap_or_default();
        let skipped = written.starts_with("\"\"\"\n") || written.starts_with("'''\n");
        self.table.text.place_at(if skipped { start + 4 } else { start })
    }

    pub(super) fn name(self) -> Result<String, Error> {
        let name = self.text()?;
        check_name(&name).map_err(|why| self.error(why))?;
        Ok(name)
    }

    /// A whole number from 1 to `most`.
    pub(super) fn count(self, most: u32) -> Result<u32, Error> {
        let count = match self.value.get_ref().as_integer() {
            Some(integer) => u32::from_str_radix(integer.as_str(), integer.radix()).ok(),
            None => self.text_like("a whole number")?.trim().parse().ok(),
        };
        count
            .filter(|count| (1..=most).contains(count))
            .ok_or_else(|| self.error(format!("give a whole number from 1 to {most}")))
    }

    /// A number, also in a string, so that it can come from a variable.
    pub(super) fn number(self) -> Result<f64, Error> {
        let text = match self.value.get_ref() {
            DeValue::Float(float) => float.as_str().to_owned(),
            DeValue::Integer(integer) => integer.as_str().to_owned(),
            _ => self.text_like("a number")?,
        };
        text.trim().parse().map_err(|_| self.error(format!("`{text}` is not a number")))
    }

    /// `true` or `false`, also in a string, so that it can come from a variable.
    pub(super) fn boolean(self) -> Result<bool, Error> {
        match self.value.get_ref().as_bool() {
            Some(boolean) => Ok(boolean),
            None => self.text_like("true or false")?.trim().parse().map_err(|_| self.error("give true or false")),
        }
    }

    /// A string, a number or a boolean, as text.
    pub(super) fn plain(self) -> Result<String, Error> {
        match self.value.get_ref() {
            DeValue::Boolean(boolean) => Ok(boolean.to_string()),
            DeValue::Integer(_) | DeValue::Float(_) => self.number().map(|number| number.to_string()),
            _ => self.text_like("text, a number or a boolean"),
        }
    }

    /// The items of a list, or else the value alone.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    pub(super) fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Error> {
        let word = self.text()?;
        let advice = || suggest::advice(&word, choices.iter().map(|(name, _)| *name));
        let choice = choices.iter().find(|(name, _)| *name == word);
        choice.map(|(_, value)| *value).ok_or_else(|| self.error(format!("`{word}` is not supported{}", advice())))
    }
}

/// Names become streams and folders. Dots are kept for the streams that nodes derive, such as `.rejects`.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if is_plain && (1..=NAME_BYTES).contains(&name.len()) && !name.starts_with('-') {
        return Ok(());
    }
    Err(format!("a name is up to {NAME_BYTES} letters, digits, `_` and `-`, and does not start with `-`"))
}
