//! Past a limit comes a clear refusal, and the other records are unharmed.

use std::io::Cursor;

use stylus_formats::limits::{DEPTH, RECORD_BYTES, UNPACKED_BYTES};
use stylus_formats::{Arrival, Reader};

use crate::rig::{EVENTS, finish, gzip, read, target, zstd};

const A: &str = r#"columns = { a = "text" }"#;

#[test]
fn a_record_that_is_too_long_is_named_in_every_format() {
    let long = "x".repeat(RECORD_BYTES);
    let packed = |a: &str| rmp_serde::to_vec(&serde_json::json!({ "a": a })).unwrap();
    for (settings, line, bytes) in [
        (A, 2, format!("{{\"a\":\"b\"}}\n{{\"a\":\"{long}\"}}\n{{\"a\":\"c\"}}\n").into_bytes()),
        (A, 2, format!("[{{\"a\":\"b\"}},\n{{\"a\":\"{long}\"}},{{\"a\":\"c\"}}]").into()),
        (A, 3, format!("a\nb\n\"{long}\n{long}\"\nc").into()),
        ("pattern = '(?<a>.*)'", 2, format!("b\n{long}{long}\nc\n").into()),
        // It is too long only as JSON.
        (A, 2, [packed("b"), packed(&long[5..]), packed("c")].concat()),
    ] {
        let outcome = read("", settings, bytes);
        assert!(outcome.all() == [r#"{"a":"b"}"#, r#"{"a":"c"}"#], "{:?}", outcome.notes);
        outcome.assert_told(line, &["longer than 8388608 bytes", "left out"]);
    }
    assert_eq!(read("a.jsonl", A, format!("\u{feff}{long}\r\n")).all()[0].len(), RECORD_BYTES);
}

#[test]
fn message_pack_that_is_too_deep_is_left_out() {
    let nested = |depth: usize| [&b"\x81\xa1a"[..], &vec![0x91; depth - 1], b"\x01"].concat();
    let outcome = read("", A, [nested(DEPTH), nested(DEPTH + 1), nested(1_000_000), nested(1)].concat());
    assert_eq!(outcome.all().iter().map(String::len).collect::<Vec<_>>(), [5 + 2 * DEPTH, 7]);
    [2, 3].into_iter().for_each(|line| outcome.assert_told(line, &["nested over 200", "left out"]));
}

#[test]
fn a_bomb_is_refused_soon_after_the_allowance() {
    let bomb = [zstd(b"{}\n"), zstd(&vec![b'x'; 16 << 20]).repeat(1_000)].concat();
    let outcome = read("", A, bomb);
    assert_eq!(outcome.records, ["{}"]);
    outcome.assert_stopped(false, 2, &["1000 times", "decompress it first"]);
    assert!(outcome.prefixes.len() as u64 * (64 << 10) < 2 * UNPACKED_BYTES);
}

#[test]
fn pieces_stay_small_however_much_a_row_grows() {
    let text = format!("a,{}\n{}", "b".repeat(10_000), "1,2\n".repeat(1_000));
    let mut reader = Reader::open(Cursor::new(text), "a.csv", &target(A), Arrival::Whole).unwrap();
    assert!((1..1 << 20).contains(&reader.read().bytes()));
}

#[test]
fn what_cannot_be_read_is_named() {
    let whole = gzip(b"{}\n");
    read("", A, &whole[..whole.len() - 4]).assert_stopped(false, 0, &["cut short"]);
    for (bytes, what) in [(&b"PK\x03\x04\x14"[..], "zip"), (&gzip(&whole), "twice")] {
        read("a.csv", A, bytes).assert_stopped(true, 0, &[what]);
    }
}

#[test]
fn no_damage_makes_a_reader_panic_or_make_bad_json_of_a_row() {
    let seeds: [(&str, &[u8]); 4] = [
        ("a.csv", "Title\nts;name;n;price\r\n2024-03-01;\"é\"\"\n\";−1.200;1 234,5e3\n".as_bytes()),
        ("", b"[{\"ts\":\"01/02/2024\",\"n\":[1,\"\\\"\"]},\n null]"),
        ("", b"\x92\x82\xa2ts\xd6\xff\x65\xe1\xa7\x21\xa1n\x92\xcb\0\0\0\0\0\0\0\0\xc4\x01a\x81\x01\xc0"),
        ("", b"\xff\xfet\0s\0\t\0n\0\n\x001\0\t\x002\0"),
    ];
    let (mut random, target) = (fastrand::Rng::with_seed(1), target(EVENTS));
    for (name, seed) in seeds.into_iter().cycle().take(4_000) {
        let mut bytes = seed.to_vec();
        for _ in 0..random.usize(1..4) {
            let byte = if random.bool() { random.u8(..) } else { seed[random.usize(..seed.len())] };
            bytes[random.usize(..seed.len())] = byte;
        }
        bytes.truncate(random.usize(seed.len() / 2..seed.len() * 2));
        let outcome = finish(Reader::open(Cursor::new(bytes.clone()), name, &target, Arrival::Whole));
        for record in outcome.records.iter().filter(|it| name == "a.csv" && it.starts_with('{') && bytes[0] != b'{') {
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(record).is_ok(), "{record}");
        }
    }
}
