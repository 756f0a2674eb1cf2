//! A reader that goes on with a file as it grows.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use stylus_formats::{Arrival, End, Reader, is_start_of};

use crate::rig::{gzip, read, target};

#[derive(Clone, Default)]
struct Growing(Rc<RefCell<VecDeque<u8>>>);

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(buffer)
    }
}

#[test]
fn a_file_that_grows_by_single_bytes_gives_each_record_once_and_whole() {
    for (settings, start, rest) in [
        (r#"columns = { a = "int" }"#, "{\"a\":1}\n", "{\"a\":{}}\r\n12\n{\"a\":345}"),
        (r#"columns = { a = "text", b = "int" }"#, "a,b\nx,1\n", "\"two\nlines\",234\r\ny,567\n"),
        (r#"format = "lines""#, "first\n", "50%\r100%\n{}\nlast\n"),
    ] {
        let file = Growing::default();
        file.0.borrow_mut().extend(start.bytes());
        let mut reader = Reader::open(file.clone(), "", &target(settings), Arrival::Followed).unwrap();
        let mut records = Vec::new();
        for byte in rest.bytes().chain(*b" ") {
            loop {
                let piece = reader.read();
                records.extend(piece.records().map(|record| String::from_utf8_lossy(record).into_owned()));
                if let Some(end) = piece.end {
                    assert_eq!(end, End::Done);
                    break;
                }
            }
            file.0.borrow_mut().push_back(byte);
        }
        assert_eq!(records, read("", settings, start.to_owned() + rest).all());
    }
}

#[test]
fn a_column_that_no_record_has_is_told_of_once() {
    let file = Cursor::new("{\"prize\":1}\n");
    let mut reader = Reader::open(file, "", &target(r#"columns = { price = "int" }"#), Arrival::Followed).unwrap();
    let notes: Vec<_> = (0..5).flat_map(|_| reader.read().notes).map(|note| note.message).collect();
    assert_eq!(notes, ["no record has the column `price`; the nearest name is `prize`"]);
}

#[test]
fn a_copy_is_told_through_compression_even_while_it_is_being_made() {
    let text: Vec<u8> = (0..50_000).flat_map(|number| format!("{number}\n").into_bytes()).collect();
    let is_copy = |part: &[u8]| is_start_of(Cursor::new(part.to_vec()), Cursor::new(text.clone()));
    let packed = gzip(&text);
    assert!([&text[..], &text[..100_001], &packed, &packed[..5], &packed[..50_000]].into_iter().all(is_copy));
    assert!(!is_copy(&[&text[..], b"more\n"].concat()) && !is_copy(&gzip(&text[2..])));
}
