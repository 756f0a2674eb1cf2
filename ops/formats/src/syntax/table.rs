//! CSV and its kin. The title and the header are one unit, and each row is another.

use std::collections::BTreeSet;

use stylus::schema::{Column, Kind};
use stylus_pipelines::suggest;

use super::header::{self, Header, fold};
use super::row::{Cells, Scanner};
use super::{Ending, Syntax, line, newlines};
use crate::cell::{self, Field, Style};
use crate::detect::Head;
use crate::piece::{Sink, decode};
use crate::survey::nearest;
use crate::{Error, Target, number};

/// Any shorter name is near to many.
const MISTYPED_CHARS: usize = 3;

pub(crate) struct Table {
    header: Header,
    scanner: Scanner,
    /// One for each name, without the empty ones at the end of the header.
    fields: Vec<Field>,
    style: Style,
    /// The bytes before the data that are still to come.
    above: usize,
    /// The unit that was scanned last is those.
    is_header: bool,
    warnings: Vec<String>,
}

impl Table {
    pub(crate) fn new(mut header: Header, head: Head<'_>, target: &Target) -> Result<Self, Error> {
        while header.names.pop_if(|name| name.is_empty()).is_some() {}
        let mut warnings = Vec::new();
        if header.titles > 0 {
            warnings.push("this is taken for the header, and the text above it is passed over".into());
        }
        let fields = fields(&header.names, target, &mut warnings).map_err(|why| Error::refusal(header.line, why))?;
        let style = Style {
            nulls: target.reading.nulls.clone(),
            decimal: target.reading.decimal.or_else(|| evident_decimal(&header, head, &fields)),
            usual_decimal: if header.separator == b';' { b',' } else { b'.' },
        };
        let (scanner, above) = (Scanner::new(header.separator), header.end);
        Ok(Self { header, scanner, fields, style, above, is_header: false, warnings })
    }

    fn cells<'a>(&self, row: &'a str) -> Cells<'a> {
        Cells::new(row, self.header.separator)
    }

    /// Files that have been joined repeat their header. Its order must not change, as it is read only once.
    fn is_header_again(&self, row: &str, line: u64) -> Result<bool, Error> {
        let names = &self.header.names;
        let is_name = |cell: &str| names.iter().any(|name| name.eq_ignore_ascii_case(cell));
        let filled = || self.cells(row).map(Option::unwrap_or_default).filter(|cell| !cell.is_empty());
        if !filled().take(names.len() + 1).all(|cell| is_name(&cell)) {
            return Ok(false);
        }
        let cells: Vec<_> = filled().take(names.len() + 1).map(|cell| cell.to_lowercase()).collect();
        let names: Vec<_> = names.iter().filter(|name| !name.is_empty()).map(|name| name.to_lowercase()).collect();
        if names.len() < 2 || cells.iter().collect::<BTreeSet<_>>() != names.iter().collect() {
            return Ok(false);
        }
        if cells != names {
            return Err(Error::refusal(line, "this is a second header, in another order; load each table by itself"));
        }
        Ok(true)
    }
}

impl Syntax for Table {
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        self.is_header = self.above > 0;
        if !self.is_header {
            return self.scanner.scan(bytes);
        }
        let length = self.above.min(bytes.len());
        self.above -= length;
        (self.above == 0).then_some(length)
    }

    fn lines(&self, part: &[u8], _: bool) -> u64 {
        newlines(part)
    }

    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        if self.is_header {
            sink.line = self.header.line;
            self.warnings.drain(..).for_each(|warning| sink.warn(warning));
            return Ok(());
        }
        let Some(row) = line(unit).map(|row| sink.text(row)) else { return Ok(()) };
        // The number of cells up to the last that is filled, and of all.
        let (mut filled, mut width) = (0, 0);
        let mut outcome = Ok(());
        sink.out().push(b'{');
        for cell in self.cells(&row) {
            let Some(cell) = cell else {
                sink.misshapen(&row, || "a quote in this row is not closed where its cell ends".into());
                return Ok(());
            };
            if let Some(field) = self.fields.get(width) {
                outcome = outcome.and_then(|()| self.style.write(field, &cell, sink));
            }
            width += 1;
            filled = if cell.is_empty() { filled } else { width };
        }
        cell::close(sink.out());
        if filled == 0 || self.is_header_again(&row, sink.line)? {
            sink.undo();
        } else if !(filled..=width).contains(&self.fields.len()) {
            let (found, wanted) = (if width < self.fields.len() { width } else { filled }, self.fields.len());
            sink.misshapen(&row, || format!("the header has {wanted} cells, and this row has {found}"));
        } else {
            outcome?;
        }
        Ok(())
    }

    fn ending(&self, rest: &[u8]) -> Ending {
        let Some(row) = line(rest).map(decode) else { return Ending::Nothing };
        let width = self.cells(&row).try_fold(0, |width, cell| cell.map(|_| width + 1));
        if width >= Some(self.fields.len()) { Ending::Whole } else { Ending::Torn }
    }
}

/// What each of `names` becomes. Cells that no column claims are kept, as text.
fn fields(names: &[String], target: &Target, warnings: &mut Vec<String>) -> Result<Vec<Field>, String> {
    let folded: Vec<_> = names.iter().map(|name| fold(name)).collect();
    let is_declared = |name: &String| target.columns.iter().any(|column| column.name == *name);
    let (mut claims, mut absent): (Vec<Option<&Column>>, _) = (vec![None; names.len()], Vec::new());
    for column in &target.columns {
        let mut found: Vec<_> = (0..names.len()).filter(|&at| names[at] == column.name).collect();
        if found.is_empty() {
            let wanted = fold(&column.name);
            let is_free = |at: usize| claims[at].is_none() && !is_declared(&names[at]);
            found.extend((0..names.len()).filter(|&at| folded[at] == wanted && is_free(at)));
        }
        match found[..] {
            [] => absent.push(column.name.as_str()),
            [at] => claims[at] = Some(column),
            [one, other, ..] => {
                let (one, other) = (one + 1, other + 1);
                return Err(format!("cells {one} and {other} of the header both name `{}`; rename one", column.name));
            }
        }
    }
    let others = names.iter().zip(&claims).filter(|(name, claim)| claim.is_none() && !name.is_empty());
    let others = others.map(|(name, _)| name.as_str());
    for &name in &absent {
        let message = format!("the header has no column `{name}`{}", nearest(name, others.clone()));
        if name.chars().count() >= MISTYPED_CHARS && suggest::nearest(name, others.clone()).is_some() {
            return Err(format!("{message}. Rename one of them; or, if they are two columns, declare both"));
        }
        if target.time.as_deref() == Some(name) || absent.len() == target.columns.len() {
            return Err(format!("{message}. A table needs a header that names the declared columns"));
        }
        warnings.push(format!("{message}. It is null in every record"));
    }
    let mut taken: BTreeSet<_> = target.columns.iter().map(|column| column.name.clone()).collect();
    let mut field = |at: usize| match claims[at] {
        Some(column) => Field::new(column.name.clone(), column.kind),
        None => {
            let mut name = if names[at].is_empty() { format!("column_{}", at + 1) } else { names[at].clone() };
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", at + 1);
            }
            Field::new(name, Kind::Text)
        }
    };
    Ok((0..names.len()).map(&mut field).collect())
}

/// The decimal mark that the numbers at the start of a table agree on.
fn evident_decimal(header: &Header, head: Head<'_>, fields: &[Field]) -> Option<u8> {
    let mut marks = BTreeSet::new();
    for row in header::rows(head, header.end, header.separator).filter(|row| row.cells.len() >= fields.len()) {
        let numbers = row.cells.iter().zip(fields).filter(|(_, field)| matches!(field.kind, Kind::Int | Kind::Float));
        marks.extend(numbers.filter_map(|(cell, _)| number::evident_mark(cell)));
    }
    marks.pop_first().filter(|_| marks.is_empty())
}
