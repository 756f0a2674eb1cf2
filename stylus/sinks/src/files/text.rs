//! JSON Lines and CSV. Pure.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use stylus::Timestamp;
use stylus::codec::timestamp::rfc3339;
use stylus::schema::{Column, Kind};

/// Some spreadsheets take the full-width forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A line for each of `objects`. In JSON a line break can only be white space, so a space will do for it.
pub(super) fn json_lines<'a>(objects: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut lines = Vec::new();
    for object in objects {
        lines.extend(object.trim_ascii().iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        lines.push(b'\n');
    }
    lines
}

pub(super) fn csv_header(columns: &[Column], is_guarded: bool) -> Vec<u8> {
    let mut line = Vec::new();
    for column in columns {
        quote(&column.name, is_guarded, &mut line);
        line.push(b',');
    }
    end_line(&mut line);
    line
}

/// Text is always in quotes, so that an empty cell is null and no other separator splits it.
pub(super) fn csv_rows(columns: &[Column], rows: &RecordBatch, is_guarded: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for row in 0..rows.num_rows() {
        for (column, array) in columns.iter().zip(rows.columns()) {
            match column.kind {
                // Readers pass over a blank line.
                _ if array.is_null(row) && columns.len() == 1 => out.extend(b"\"\""),
                _ if array.is_null(row) => {}
                Kind::Text => quote(array.as_string::<i32>().value(row), is_guarded, &mut out),
                // Only a number can begin as a formula does.
                Kind::Json => quote(array.as_string::<i32>().value(row), false, &mut out),
                Kind::Int => plain(array.as_primitive::<Int64Type>().value(row), &mut out),
                Kind::Float => plain(array.as_primitive::<Float64Type>().value(row), &mut out),
                Kind::Bool => plain(array.as_boolean().value(row), &mut out),
                Kind::Timestamp => {
                    let time = Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(row));
                    out.extend(rfc3339(time).unwrap_or_default().as_bytes());
                }
            }
            out.push(b',');
        }
        end_line(&mut out);
    }
    out
}

fn end_line(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

/// Writing to memory cannot fail.
fn plain(value: impl serde::Serialize, out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, &value);
}

fn quote(text: &str, is_guarded: bool, out: &mut Vec<u8>) {
    out.push(b'"');
    // An apostrophe of the text's own gets one too, so that a program can take the first off any cell.
    let visible = text.trim_start_matches(|it: char| it.is_whitespace() || it.is_control());
    if is_guarded && (text.starts_with(['\'', '\t', '\r', '\n']) || visible.starts_with(FORMULA_STARTS)) {
        out.push(b'\'');
    }
    for piece in text.split_inclusive('"') {
        out.extend(piece.as_bytes());
        out.extend(piece.ends_with('"').then_some(b'"'));
    }
    out.push(b'"');
}
