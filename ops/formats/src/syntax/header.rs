//! Finding a table's separator and header: the row that names the most declared columns.

use std::cmp::Reverse;

use super::row::{Cells, Scanner};
use super::{line, newlines};
use crate::detect::Head;
use crate::limits::HEAD_ROWS;
use crate::piece::decode;
use crate::{Error, Target};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// No name of a column is longer, in a file that only might be a table.
const NAME_BYTES: usize = 64;

pub(crate) struct Header {
    pub(super) separator: u8,
    pub(super) names: Vec<String>,
    pub(super) line: u64,
    /// The rows above it that are not blank.
    pub(super) titles: usize,
    /// Where the data begin.
    pub(super) end: usize,
    /// It shows that the input is a table, whatever its name.
    pub(crate) is_convincing: bool,
}

/// A row that is not blank.
pub(super) struct Row {
    start: usize,
    end: usize,
    pub(super) cells: Vec<String>,
}

/// None if it takes more bytes to tell.
pub(crate) fn find(head: Head<'_>, target: &Target) -> Result<Option<Header>, Error> {
    let declared: Vec<_> = target.columns.iter().map(|column| fold(&column.name)).collect();
    let matches = |row: &Row| {
        let names: Vec<_> = row.cells.iter().map(|cell| fold(cell)).collect();
        declared.iter().filter(|name| names.contains(name)).count()
    };
    let tables = SEPARATORS.map(|separator| (separator, rows(head, 0, separator).take(HEAD_ROWS).collect::<Vec<_>>()));
    let named = tables.iter().flat_map(|table| (0..table.1.len()).map(move |index| (table, index)));
    // A title may name a column too, but is narrower. Where nothing else decides, the first separator is taken.
    let rank = |row: &Row| (Reverse((matches(row), row.cells.len())), row.start);
    let named = named.min_by_key(|((_, rows), index)| rank(&rows[*index]));
    let found = named.map_or(0, |((_, rows), index)| matches(&rows[index]));
    let is_sure = found * 2 > declared.len();
    if !head.is_all && !is_sure && tables[0].1.len() < HEAD_ROWS {
        return Ok(None);
    }
    let by_shape = || {
        let shapes = tables.iter().filter_map(|table| Some((table, shape(&table.1)?)));
        shapes.min_by_key(|(_, shape)| Reverse((shape.width > 1, shape.rows, shape.width)))
    };
    let (table, index, is_convincing) = match (named, by_shape()) {
        (Some((table, index)), _) if found > 0 => (table, index, is_sure || found > 1),
        (_, Some((table, shape))) => {
            let is_name = |cell: &String| {
                cell.len() <= NAME_BYTES && !cell.contains(':') && !cell.starts_with(|it: char| it.is_ascii_digit())
            };
            let is_regular = shape.width > 1 && shape.rows > 1 && shape.rows * 2 > table.1.len();
            (table, shape.header, is_regular && table.1[shape.header].cells.iter().all(is_name))
        }
        _ => return Err(Error::refusal(1, "no header was found; a table needs a row that names its columns")),
    };
    let (separator, rows) = table;
    let Row { start, end, cells } = &rows[index];
    let line = 1 + newlines(&head.bytes[..*start]);
    Ok(Some(Header { separator: *separator, names: cells.clone(), line, titles: index, end: *end, is_convincing }))
}

/// A name without its case, spaces and punctuation, so that `Order ID` is `order_id`.
pub(crate) fn fold(name: &str) -> String {
    let words: Vec<_> = name.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { name.into() } else { words.join("_").to_lowercase() }
}

/// The whole rows of `head`, from the byte `start`.
pub(super) fn rows(head: Head<'_>, mut start: usize, separator: u8) -> impl Iterator<Item = Row> {
    let mut scanner = Scanner::new(separator);
    let all = std::iter::from_fn(move || {
        let rest = &head.bytes[start..];
        let length = scanner.scan(rest).or((head.has_ended && !rest.is_empty()).then_some(rest.len()))?;
        let text = decode(line(&rest[..length]).unwrap_or_default());
        let cells = Cells::new(&text, separator).map(|cell| cell.unwrap_or_default().trim().into()).collect();
        start += length;
        Some(Row { start: start - length, end: start, cells })
    });
    all.filter(|row: &Row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// What most rows are like.
struct Shape {
    width: usize,
    rows: usize,
    /// The first such row that is mostly filled, since a spreadsheet pads its title with separators.
    header: usize,
}

fn shape(rows: &[Row]) -> Option<Shape> {
    let count = |width: usize| rows.iter().filter(|row| row.cells.len() == width).count();
    let width = rows.iter().map(|row| row.cells.len()).max_by_key(|&width| (count(width), width))?;
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
    let most = rows.iter().filter(|row| row.cells.len() == width).map(filled).max()?;
    let header = rows.iter().position(|row| row.cells.len() == width && filled(row) * 2 > most)?;
    Some(Shape { width, rows: count(width), header })
}
