//! The lines that Parquet is decoded to, into objects. Names match as those of a table's header do.

use stylus::schema::Kind;

use super::header::fold;
use super::{Ending, Syntax};
use crate::cell::{self, Field};
use crate::piece::{Sink, write_string};
use crate::{Error, Target};

pub(crate) struct Columns {
    fields: Vec<Field>,
    /// As JSON strings.
    nulls: Vec<Vec<u8>>,
}

impl Columns {
    pub(crate) fn new(columns: &[(String, Kind)], target: &Target) -> Self {
        let is_taken = |name: &String| columns.iter().any(|(other, _)| other == name);
        let field = |(name, kind): &(String, Kind)| {
            let folded = fold(name);
            let mut declared = target.columns.iter().map(|column| &column.name).filter(|it| fold(it) == folded);
            let is_alone = || columns.iter().filter(|(other, _)| fold(other) == folded).count() == 1;
            let only = declared.next().filter(|it| declared.next().is_none() && !is_taken(it) && is_alone());
            Field::new(only.unwrap_or(name).clone(), *kind)
        };
        let string = |null: &String| {
            let mut string = Vec::new();
            write_string(null.as_bytes(), &mut string);
            string
        };
        Self { fields: columns.iter().map(field).collect(), nulls: target.reading.nulls.iter().map(string).collect() }
    }
}

impl Syntax for Columns {
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        let out = sink.out();
        out.push(b'{');
        for (field, value) in self.fields.iter().zip(unit.split(|byte| matches!(byte, b'\t' | b'\n'))) {
            out.extend_from_slice(&field.key);
            out.extend_from_slice(if self.nulls.iter().any(|null| null == value) { b"null" } else { value });
            out.push(b',');
        }
        cell::close(out);
        Ok(())
    }

    fn ending(&self, _: &[u8]) -> Ending {
        Ending::Nothing
    }
}
