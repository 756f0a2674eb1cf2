//! JSON Lines, arrays, and values over several lines.

use std::io::{self, Cursor, Read};

use stylus_formats::{Arrival, Reader};

use crate::rig::{EVENTS, read, savings, target};

const RECORDS: [&str; 2] = [r#"{"name":"Zoë ]} \"\\","n":[1,{}]}"#, r#"{"name":"b"}"#];
const NAMES: &str = r#"columns = { name = "text" }"#;

#[test]
fn every_layout_and_way_of_saving_gives_the_same_records() {
    let [first, second] = RECORDS;
    let pretty = first.replace("{\"name\":", "{\n  \"name\": ").replace(",\"n\"", ",\n  \"n\"");
    for text in [
        format!("{first}\n{second}\n"),
        format!("[{first},{second}]"),
        format!("[\n  {pretty},\n  {second},\n]\n"),
        format!("{pretty}\n{second}\n"),
        format!("[{first}]\n[]\n[{second}]\n"),
    ] {
        for (way, bytes) in savings(&text) {
            let outcome = read("", NAMES, bytes);
            assert_eq!((outcome.all(), &outcome.notes[..]), (&RECORDS.map(String::from)[..], &[][..]), "{way}: {text}");
        }
    }
}

#[test]
fn bad_lines_are_handed_on_wherever_they_are() {
    for bad in ["not json", "[1, 2]", "[{\"a\":1}]", "{\"name\":\"cut", "{\"name\":", "name"] {
        let outcome = read("", NAMES, format!("{bad}\n{}\n{bad}\n{}\n", RECORDS[0], RECORDS[1]));
        assert_eq!(outcome.all(), [bad, RECORDS[0], bad, RECORDS[1]]);
        assert_eq!(outcome.notes.len(), 1);
        outcome.assert_told(1, &["not a JSON object"]);
    }
    read("a.jsonl", NAMES, b"{}\n{\"name\":\"\xeb\"}\n").assert_told(2, &["not UTF-8"]);
}

#[test]
fn bad_items_of_an_array_are_handed_on_and_a_cut_is_an_error() {
    let outcome =
        read("a.json", NAMES, "// note\n[{\"n\": 1 2},\n null, \"a,b\", [1],\n {\"name\":\"b\"},\n {\"name\"");
    assert_eq!(outcome.records, ["// note", "{\"n\":1 2}", "null", "\"a,b\"", "[1]", RECORDS[1]]);
    outcome.assert_stopped(false, 5, &["no end"]);
    read("a.json", NAMES, "[{},").assert_stopped(false, 1, &["closing `]`"]);
}

#[test]
fn a_column_that_never_appears_is_reported_with_the_nearest_name() {
    let first = "{\"ts\":\"01/02/2024\",\"Name\":\"a\",\"n\":null}\n";
    let outcome = read("", EVENTS, format!("{}{{\"price\":1}}\n", first.repeat(2_000)));
    outcome.assert_told(0, &["`name`", "nearest name is `Name`"]);
    outcome.assert_told(1, &["`ts`", "01/02/2024", "%d/%m/%Y"]);
    assert_eq!((outcome.all().len(), outcome.notes.len()), (2_001, 2));
}

#[test]
fn a_pipe_is_not_waited_for_once_it_has_sent_a_record() {
    struct Silence;
    impl Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("the reader waited for more")
        }
    }
    for (settings, sent) in
        [(NAMES, "{}\n"), (NAMES, "[\n{\"a\":1},"), (NAMES, "name\na\n"), ("format = 'lines'", "a b\n")]
    {
        let mut reader = Reader::open(Cursor::new(sent).chain(Silence), "", &target(settings), Arrival::Live).unwrap();
        let records = std::iter::repeat_with(|| reader.read().records().len()).find(|&records| records > 0);
        assert_eq!(records, Some(1), "{sent}");
    }
}
