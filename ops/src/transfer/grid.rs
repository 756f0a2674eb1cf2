//! JSON Lines as a table for a terminal, printed as they come. Nothing is cut off: a long value pushes
//! the rest of its row to the right.

use jiter::{Jiter, JiterError, Peek};
use unicode_width::UnicodeWidthStr;

/// No column is padded to more.
const WIDEST: usize = 48;
/// A record that would need more is printed as it is.
const COLUMNS: usize = 100;

#[derive(Default)]
pub(crate) struct Grid {
    columns: Vec<Column>,
}

#[derive(Clone, PartialEq)]
struct Column {
    name: String,
    width: usize,
    is_number: bool,
}

struct Cell {
    name: String,
    text: String,
    is_number: bool,
}

impl Grid {
    /// The rows for `lines`, under a new header if they need more columns or more room than the last had.
    pub(crate) fn render(&mut self, lines: &[u8]) -> String {
        let lines = || lines.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
        let before = self.columns.clone();
        lines().flat_map(cells).flatten().for_each(|cell| self.make_room(cell));
        let mut text = String::new();
        if self.columns != before {
            text += if before.is_empty() { "" } else { "\n" };
            text += &self.row(|column| column.name.clone());
            text += &self.row(|column| "-".repeat(column.width));
        }
        let has_column = |cell: &Cell| self.columns.iter().any(|column| column.name == cell.name);
        for line in lines() {
            text += &match cells(line) {
                Ok(cells) if !cells.is_empty() && cells.iter().all(has_column) => self.row(|column| {
                    cells.iter().rfind(|cell| cell.name == column.name).map_or(String::new(), |cell| cell.text.clone())
                }),
                _ => harmless(&String::from_utf8_lossy(line)) + "\n",
            };
        }
        text
    }

    fn make_room(&mut self, Cell { name, text, is_number }: Cell) {
        let (width, has_room) = (text.width().min(WIDEST), self.columns.len() < COLUMNS);
        match self.columns.iter_mut().find(|column| column.name == name) {
            Some(column) => (column.width, column.is_number) = (column.width.max(width), column.is_number || is_number),
            None if has_room => {
                self.columns.push(Column { width: width.max(name.width().min(WIDEST)), name, is_number })
            }
            None => {}
        }
    }

    fn row(&self, text: impl Fn(&Column) -> String) -> String {
        let cell = |column: &Column| {
            let text = text(column);
            let padding = " ".repeat(column.width.saturating_sub(text.width()));
            if column.is_number { format!("{padding}{text}  ") } else { format!("{text}{padding}  ") }
        };
        format!("{}\n", self.columns.iter().map(cell).collect::<String>().trim_end())
    }
}

fn cells(record: &[u8]) -> Result<Vec<Cell>, JiterError> {
    let (mut json, mut cells) = (Jiter::new(record), Vec::new());
    let mut key = json.next_object()?.map(harmless);
    while let Some(name) = key {
        let (peek, start) = (json.peek()?, json.current_index());
        let text = match peek {
            Peek::String => harmless(json.known_str()?),
            _ => json.known_skip(peek).map(|()| harmless(&String::from_utf8_lossy(json.slice_to_current(start))))?,
        };
        cells.push(Cell { name, text, is_number: peek.is_num() });
        key = json.next_key()?.map(harmless);
    }
    json.finish().map(|()| cells)
}

/// Text from a record must not break a row, or give orders to the terminal.
fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|it| if it.is_control() { shown.extend(it.escape_default()) } else { shown.push(it) });
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_comes_again_only_when_the_columns_change() {
        let mut grid = Grid::default();
        let first = "{\"item\":\"茶\",\"n\":null}\nnot json\n{\"n\":12,\"item\":\"a\\u001b\\n\"}\n";
        assert_eq!(
            grid.render(first.as_bytes()),
            "item          n\n---------  ----\n茶         null\nnot json\na\\u{1b}\\n    12\n"
        );
        assert_eq!(grid.render(b"{\"n\":3}\n"), "              3\n");
        assert_eq!(grid.render(b""), "");
        assert!(grid.render(b"{\"tags\":[1]}\n").starts_with("\nitem          n  tags\n"));
    }
}
