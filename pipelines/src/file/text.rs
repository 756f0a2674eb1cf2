//! The text of a file: its lines, and the environment variables in it.

use std::cell::RefCell;
use std::io::Read;
use std::path::Path;

use stylus::secrets;
use toml::Spanned;
use toml::de::DeTable;

use super::written::{self, Loading, Written};
use crate::Error;
use crate::error::Place;

const FILE_BYTES: u64 = 1 << 20;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Text<'a> {
    pub(super) content: String,
    place: Place,
    environment: Environment<'a>,
    loading: &'a Loading,
    /// What has been taken in so far.
    pub(super) written: RefCell<Written>,
}

pub(super) fn read(path: &Path, loading: &Loading) -> Result<String, Error> {
    if let Some(text) = loading.texts.get(path) {
        return Ok(text.clone());
    }
    let place = Place::whole(path);
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| place.error(format!("cannot read it: {cause}")))? as u64 > FILE_BYTES {
        return Err(place.error(format!("it is larger than {FILE_BYTES} bytes; is it the right file?")));
    }
    // Only a byte-order mark makes it anything but UTF-8.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_damaged {
        let line = line_at(text.as_bytes(), text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(place.at_line(line).error("this is not UTF-8; save the file as UTF-8"));
    }
    Ok(text)
}

/// The end of a message about a `line` that was copied from a web page or a word processor.
fn pasted(line: &str) -> &'static str {
    match line {
        _ if line.trim_start().starts_with("```") => "; remove the code fence",
        _ if line.contains(['“', '”', '„', '‘', '’']) => {
            "; the line has curly quotes, where TOML needs straight ones"
        }
        _ if line.contains(['\u{a0}', '\u{202f}', '\u{200b}', '\u{feff}']) => {
            "; the line has a no-break or invisible space, so type its spaces again"
        }
        _ => "",
    }
}

fn line_at(content: &[u8], index: usize) -> usize {
    1 + content.iter().take(index).filter(|&&byte| byte == b'\n').count()
}

impl<'a> Text<'a> {
    /// Variables are replaced inside strings only, so that their values stay text. One that stands bare,
    /// as in `shards = ${N}`, is given quotes first; numbers may be written as strings.
    pub(super) fn new(
        path: &Path,
        mut content: String,
        environment: Environment<'a>,
        loading: &'a Loading,
    ) -> Result<Self, Error> {
        let written = RefCell::new(Written { texts: [(path.into(), content.clone())].into(), ..Written::default() });
        while let Some(start) =
            DeTable::parse(&content).err().and_then(|error| bare_variable(&content, error.span()?.start))
            && let Some(length) = content[start..].find(['}', '\n'])
            && content[start + length..].starts_with('}')
        {
            content.insert(start + length + 1, '\'');
            content.insert(start, '\'');
        }
        Ok(Self { content, place: Place::whole(path), environment, loading, written })
    }

    /// The text of a file that this one names.
    pub(super) fn read(&self, path: &Path) -> Result<String, Error> {
        let text = read(path, self.loading)?;
        Ok(self.written.borrow_mut().texts.entry(path.into()).or_insert(text).clone())
    }

    pub(super) fn parse(&self) -> Result<Spanned<DeTable<'_>>, Error> {
        DeTable::parse(&self.content).map_err(|error| {
            let place = error.span().map_or(self.place.clone(), |span| self.place_at(span.start));
            let hint = self.content.lines().nth(place.line.saturating_sub(1)).map_or("", pasted);
            place.error(format!("this is not valid TOML: {}{hint}", error.message()))
        })
    }

    pub(super) fn place_at(&self, index: usize) -> Place {
        self.place.at_line(line_at(self.content.as_bytes(), index))
    }

    /// Replaces `${NAME}` and `${NAME:-default}` in the value of `key`. `$${` stands for `${`. Also returns the values of
    /// the variables that are secrets, which are kept out of messages from now on.
    pub(super) fn substitute(
        &self,
        key: &str,
        mut rest: &str,
        is_secret: fn(&str) -> bool,
    ) -> Result<(String, Vec<String>), String> {
        let (mut out, mut hidden, mut whole) = (String::new(), Vec::new(), None);
        while let Some((before, after)) = rest.split_once("${") {
            out.push_str(before);
            if before.ends_with('$') {
                out.push('{');
                rest = after;
                continue;
            }
            let (inner, after) =
                after.split_once('}').ok_or("`${` has no closing `}`; write `$${` to mean just that")?;
            let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, it)| (name, Some(it)));
            let mut value = (self.environment)(name).filter(|value| default.is_none() || !value.is_empty());
            if let Some(value) = value.as_ref().filter(|_| is_secret(name)) {
                secrets::hide(name, value);
                hidden.push(value.clone());
            }
            *self.written.borrow_mut().variables.entry(name.into()).or_default() |=
                default.is_none() || (value.is_some() && written::is_shaping(key));
            if self.loading.has_stand_ins && value.is_none() && default.is_none() && !written::is_shaping(key) {
                (value, whole) = (Some("1".into()), written::stand_in(key));
            }
            let unset = || format!("the environment variable {name} is not set; set it, or write ${{{name}:-default}}");
            out.push_str(value.as_deref().or(default).ok_or_else(unset)?);
            rest = after;
        }
        Ok((whole.map_or(out + rest, Into::into), hidden))
    }
}

/// The start of an unquoted `${` that the parser stumbled on at `index`.
fn bare_variable(content: &str, index: usize) -> Option<usize> {
    let start =
        (index.saturating_sub(1)..=index).find(|&at| content.get(at..).is_some_and(|it| it.starts_with("${")))?;
    content[..start].trim_end_matches([' ', '\t']).ends_with('=').then_some(start)
}
