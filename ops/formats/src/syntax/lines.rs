//! Lines of text: each whole, or cut into columns by a pattern.

use regex::{CaptureLocations, Regex};
use stylus::schema::Kind;
use stylus_pipelines::file::LINE_COLUMN;

use super::{Ending, Syntax, line};
use crate::cell::{self, Field, Style};
use crate::piece::{Sink, write_string};
use crate::{Error, Target};

pub(crate) struct Lines;

impl Syntax for Lines {
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        let Some(text) = line(unit).map(|line| sink.text(line)) else { return Ok(()) };
        let out = sink.out();
        ["{\"", LINE_COLUMN, "\":"].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        write_string(text.as_bytes(), out);
        out.push(b'}');
        Ok(())
    }

    fn ending(&self, rest: &[u8]) -> Ending {
        ending(rest)
    }
}

pub(crate) struct Pattern {
    pattern: Regex,
    found: CaptureLocations,
    /// Each with the number of its group.
    fields: Vec<(usize, Field)>,
    style: Style,
}

impl Pattern {
    pub(crate) fn new(pattern: &Regex, target: &Target) -> Self {
        let field = |(group, name): (usize, Option<&str>)| {
            let declared = target.columns.iter().find(|column| Some(column.name.as_str()) == name);
            Some((group, Field::new(name?.into(), declared.map_or(Kind::Text, |column| column.kind))))
        };
        Self {
            pattern: pattern.clone(),
            found: pattern.capture_locations(),
            fields: pattern.capture_names().enumerate().filter_map(field).collect(),
            style: Style { nulls: target.reading.nulls.clone(), decimal: target.reading.decimal, usual_decimal: b'.' },
        }
    }
}

impl Syntax for Pattern {
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        let Some(text) = line(unit).map(|line| sink.text(line)) else { return Ok(()) };
        if self.pattern.captures_read(&mut self.found, &text).is_none() {
            sink.misshapen(&text, || "the line does not match the stream's `format` or `pattern`".into());
            return Ok(());
        }
        sink.out().push(b'{');
        for (group, field) in &self.fields {
            self.style.write(field, self.found.get(*group).map_or("", |(start, end)| &text[start..end]), sink)?;
        }
        cell::close(sink.out());
        Ok(())
    }

    fn ending(&self, rest: &[u8]) -> Ending {
        ending(rest)
    }
}

/// Nothing but its line end shows that a line of text is whole.
fn ending(rest: &[u8]) -> Ending {
    line(rest).map_or(Ending::Nothing, |_| Ending::Torn)
}
