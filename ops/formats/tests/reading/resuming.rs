//! Wherever a reader stops, the next gives just the rest.

use std::io::Cursor;

use stylus_formats::{Arrival, Prefix, Reader};

use crate::rig::{Drip, Outcome, finish, gzip, read, target, utf16};

const COLUMNS: &str = r#"columns = { a = "text", n = "int" }"#;
const TABLE: &str = "Title\r\nA;N\r\n\"x\r\n\"\"\";1\r\n;\r\ny;2\r\nz;3";

/// Each has three records.
fn inputs() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        (COLUMNS, "\u{feff}{\"a\":1}\r\n\n  \r\nnot json\n{}".into()),
        (COLUMNS, "[\n {\"a\": \"]\"},\n 12, {\"n\":\n[]}\n]\n".into()),
        (COLUMNS, TABLE.into()),
        (COLUMNS, gzip(&utf16(TABLE, u16::to_le_bytes))),
        (COLUMNS, b"\x92\x81\xa1a\xa2xy\x81\xa1n\xcd\x01\x00\x81\xa1a\x90".into()),
        ("format = 'lines'", "one\n\ntwo\nthree".into()),
    ]
}

fn resume(settings: &str, bytes: &[u8], prefix: Prefix, arrival: Arrival) -> Option<Outcome> {
    let mut reader = Reader::open(Cursor::new(bytes.to_vec()), "", &target(settings), arrival).unwrap();
    reader.skip(prefix).unwrap().then(|| finish(Ok(reader)))
}

fn end(outcome: &Outcome) -> Prefix {
    outcome.prefixes.last().unwrap().0
}

#[test]
fn after_any_piece_however_the_bytes_arrived() {
    for (settings, bytes) in inputs() {
        let all = read("", settings, &bytes).records;
        assert_eq!(all.len(), 3, "{all:?}");
        for size in 1..8 {
            let drip = Drip(Cursor::new(bytes.clone()), size);
            let dripped = finish(Reader::open(drip, "", &target(settings), Arrival::Live));
            assert_eq!(dripped.all(), all, "{size} at a time");
            for (prefix, done) in dripped.prefixes {
                assert_eq!(resume(settings, &bytes, prefix, Arrival::Whole).unwrap().all(), &all[done..], "{prefix:?}");
            }
        }
    }
}

#[test]
fn after_a_file_was_read_half_written() {
    for (settings, bytes) in inputs().into_iter().filter(|(_, bytes)| bytes[0] != 0x1f) {
        let all = read("", settings, &bytes).records;
        // The format shows by then. A row that has all its separators is taken to be whole.
        for cut in (16..bytes.len()).filter(|&cut| bytes[cut - 1] != b';') {
            let first = resume(settings, &bytes[..cut], Prefix::default(), Arrival::Growing).unwrap();
            let prefix = if first.records.is_empty() { Prefix::default() } else { end(&first) };
            let second = resume(settings, &bytes, prefix, Arrival::Whole).unwrap();
            assert_eq!([first.all(), second.all()].concat(), all, "cut at {cut}");
        }
    }
}

#[test]
fn an_array_that_is_written_again_with_more_items_gives_only_those() {
    let prefix = end(&read("", COLUMNS, "[\n{\"n\":1}\n]\n"));
    assert_eq!(resume(COLUMNS, b"[\n{\"n\":1},\n{\"n\":2}\n]\n", prefix, Arrival::Whole).unwrap().all(), ["{\"n\":2}"]);
}

#[test]
fn a_last_row_that_grows_is_given_again_with_a_warning_unless_it_only_gains_its_end() {
    let prefix = end(&read("", COLUMNS, "a,n\nx,1"));
    let ended = resume(COLUMNS, b"a,n\nx,1\r\ny,2", prefix, Arrival::Whole).unwrap();
    assert_eq!((ended.records, ended.notes), (vec![r#"{"a":"y","n":2}"#.into()], vec![]));
    let grown = resume(COLUMNS, b"a,n\nx,12\n", prefix, Arrival::Whole).unwrap();
    assert_eq!(grown.all(), [r#"{"a":"x","n":12}"#]);
    grown.assert_told(2, &["earlier run"]);
}

#[test]
fn a_change_in_what_was_read_is_noticed() {
    let prefix = end(&read("", COLUMNS, "a,n\nx,1\n"));
    for changed in ["a,n\nx,2\ny,2\n", "n,a\nx,1\n", "a,n\n"] {
        assert!(resume(COLUMNS, changed.as_bytes(), prefix, Arrival::Whole).is_none(), "{changed}");
    }
}
