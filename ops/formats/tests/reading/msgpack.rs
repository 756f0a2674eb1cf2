//! MessagePack.

use serde_json::{Value, json};

use crate::rig::{gzip, read};

const ANY: &str = r#"columns = { a = "json" }"#;

#[test]
fn every_size_of_every_type_comes_out_as_it_went_in() {
    let numbers = (0..63).flat_map(|shift| [json!(1_i64 << shift), json!(-1_i64 << shift)]);
    let sized = [0, 20, 40, 300, 70_000].into_iter().flat_map(|size| {
        [json!("é".repeat(size)), json!(vec![1; size]), (0..size).map(|key| (key.to_string(), 0)).collect()]
    });
    let others = [json!(u64::MAX), json!(-0.25), json!(null), json!([true, false, "\"\n"])];
    let records: Vec<_> = numbers.chain(sized).chain(others).map(|value| json!({ "a": value })).collect();
    let one_by_one: Vec<_> = records.iter().flat_map(|record| rmp_serde::to_vec(record).unwrap()).collect();
    for bytes in [gzip(&one_by_one), one_by_one, rmp_serde::to_vec(&records).unwrap()] {
        let found: Vec<Value> = read("", ANY, bytes).all().iter().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert!(found == records);
    }
}

#[test]
fn what_json_lacks_becomes_text() {
    for (value, expected) in [
        (&b"\xd6\xff\x65\xe1\xa7\x21"[..], r#""2024-03-01T10:00:01Z""#),
        (b"\xd7\xff\x77\x35\x94\x00\x65\xe1\xa7\x21", r#""2024-03-01T10:00:01.500Z""#),
        (b"\xc7\x0c\xff\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff", r#""1969-12-31T23:59:59Z""#),
        (b"\xc4\x02\x00\xff", r#""AP8=""#),
        (b"\xca\x7f\xc0\0\0", r#""NaN""#),
        (b"\xca\x3d\xcc\xcc\xcd", "0.1"),
        (b"\x81\x07\xc3", r#"{"7":true}"#),
    ] {
        assert_eq!(read("a.msgpack", ANY, [b"\x81\xa1a", value].concat()).all(), [format!("{{\"a\":{expected}}}")]);
    }
}

#[test]
fn damage_stops_at_its_record() {
    for (damaged, why) in
        [(&b"\x81\xa1a\xc1\x01"[..], "not MessagePack"), (b"\x81\xa1a\xdb\xff\xff\xff\xff", "cut short")]
    {
        let outcome = read("", ANY, [b"\x81\xa1a\x01", damaged].concat());
        assert_eq!(outcome.records, [r#"{"a":1}"#]);
        outcome.assert_stopped(false, 2, &[why]);
    }
}
