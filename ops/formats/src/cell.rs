//! A row of text, from a table or a pattern, into a JSON object. Only a column's declared type makes a number
//! of text, so `007` in a `text` column stays `007`.

use jiter::Jiter;
use stylus::schema::Kind;

use crate::piece::{Sink, quote, write_string};
use crate::{Error, number};

/// What a cell becomes.
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The name in JSON, with its colon.
    pub(crate) key: Vec<u8>,
}

/// What all the cells of an input share.
pub(crate) struct Style {
    pub(crate) nulls: Vec<String>,
    /// The decimal mark, if it is set or the input shows it.
    pub(crate) decimal: Option<u8>,
    /// Failing that, the mark that is believed to be decimal in a number such as `1.234`.
    pub(crate) usual_decimal: u8,
}

impl Field {
    pub(crate) fn new(name: String, kind: Kind) -> Self {
        let mut key = Vec::new();
        write_string(name.as_bytes(), &mut key);
        key.push(b':');
        Self { name, kind, key }
    }
}

impl Style {
    /// Appends a member and a comma. A cell that does not fit its type stays text, for nodes to reject.
    #[inline]
    pub(crate) fn write(&self, field: &Field, cell: &str, sink: &mut Sink) -> Result<(), Error> {
        let (line, out) = (sink.line, sink.out());
        out.extend_from_slice(&field.key);
        let cell = if field.kind == Kind::Text { cell } else { cell.trim() };
        let is_written = match field.kind {
            _ if cell.is_empty() || self.nulls.iter().any(|null| null == cell) => append("null", out),
            Kind::Int | Kind::Float => {
                let mark = self.decimal.unwrap_or(self.usual_decimal);
                if self.decimal.is_none() && number::unclear_mark(cell).is_some_and(|found| found != mark) {
                    return Err(unclear(line, field, cell));
                }
                number::write(cell, mark, out) || number::write(cell, if mark == b'.' { b',' } else { b'.' }, out)
            }
            Kind::Bool => truth(cell).is_some_and(|truth| append(if truth { "true" } else { "false" }, out)),
            Kind::Json => is_json(cell.as_bytes()) && append(cell, out),
            Kind::Text | Kind::Timestamp => false,
        };
        if !is_written {
            write_string(cell.as_bytes(), out);
        }
        out.push(b',');
        Ok(())
    }
}

/// Ends an object whose members [`Style::write`] wrote.
#[inline]
pub(crate) fn close(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

pub(crate) fn is_json(text: &[u8]) -> bool {
    let mut json = Jiter::new(text);
    json.next_skip().and_then(|()| json.finish()).is_ok()
}

fn truth(cell: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    match (is_among(["true", "t", "yes", "y", "1"]), is_among(["false", "f", "no", "n", "0"])) {
        (false, false) => None,
        (truth, _) => Some(truth),
    }
}

#[inline]
fn append(text: &str, out: &mut Vec<u8>) -> bool {
    out.extend_from_slice(text.as_bytes());
    true
}

#[cold]
fn unclear(line: u64, field: &Field, cell: &str) -> Error {
    let message = format!(
        "column `{}`: {} may have three decimals or be in thousands. Give the stream `decimal = \".\"` or \
         `decimal = \",\"`",
        field.name,
        quote(cell)
    );
    Error::refusal(line, message)
}
