//! Rows and values: JSON records, timestamps, packed rows and columnar batches.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type};
use chrono::DateTime;
use serde::de::IgnoredAny;
use serde_json::Value;
use stylus::codec::columnar;
use stylus::codec::timestamp::{Spelling, Unit, rfc3339};
use stylus::schema::{Column, Kind};
use stylus::{Offset, Timestamp, doors};
use stylus_client::batch::{Batch, Builder};
use stylus_operators::packed::{pack, unpack};

const RECORDS: &str = r#"{"text":"a\n\u00e9\ud83d\ude00","int":-12,"float":1.5e3,"bool":true,"timestamp":"2024-03-01T10:00:01.5Z","json":{"a":[1,null]}}
{"int":"7", "other":[{"text":1}], "text":"x", "text":null, "timestamp":1709287200}
{"float":"0.1","bool":"false","int":3.0}"#;

/// A column of each type, named after it.
fn columns() -> Vec<Column> {
    Kind::ALL.map(|kind| Column::new(kind.name(), kind)).into()
}

fn decode(records: &[&[u8]]) -> (RecordBatch, Vec<Offset>, Vec<Offset>) {
    let mut builder = Builder::new();
    records.iter().for_each(|record| builder.push(record));
    doors::decode_json(&columns(), Batch::new(Offset(0), Timestamp(0), builder.finish()).unwrap()).unwrap()
}

fn sample() -> RecordBatch {
    decode(&RECORDS.lines().map(str::as_bytes).collect::<Vec<_>>()).0
}

/// JSON Lines. Each is a row or is malformed. A row agrees with serde_json, and survives a round trip on its own.
pub fn json(input: &[u8]) -> bool {
    let records: Vec<_> = input.split(|byte| *byte == b'\n').collect();
    let (rows, offsets, malformed) = decode(&records);
    let mut all = [offsets.clone(), malformed.clone()].concat();
    all.sort();
    assert!(all.into_iter().eq((0..records.len() as u64).map(Offset)));
    assert_eq!(rows.num_rows(), offsets.len());
    for (row, offset) in offsets.iter().enumerate() {
        let record = records[offset.0 as usize];
        serde_json::from_slice::<IgnoredAny>(record).unwrap();
        // It bears less nesting, and fewer digits.
        if let Ok(value) = serde_json::from_slice::<Value>(record) {
            let (text, int) = (rows["text"].as_string::<i32>(), rows["int"].as_primitive::<Int64Type>());
            assert_eq!(text.is_valid(row).then(|| text.value(row)), value["text"].as_str());
            assert!(value["int"].as_i64().is_none_or(|expected| int.is_valid(row) && int.value(row) == expected));
        }
        let written = doors::encode_json(&columns(), &rows, row).unwrap().unwrap();
        assert_eq!(decode(&[&written]).0, rows.slice(row, 1));
    }
    malformed.is_empty()
}

pub fn json_seeds() -> Vec<Vec<u8>> {
    RECORDS.lines().chain([RECORDS]).map(Vec::from).collect()
}

/// A byte that picks the zone and the unit; a time; and after a newline, perhaps its format. A time that is read
/// can be written and read back, and agrees with chrono.
pub fn timestamp(input: &[u8]) -> bool {
    let Some((&choice, Ok(text))) = input.split_first().map(|(first, rest)| (first, str::from_utf8(rest))) else {
        return false;
    };
    let (text, format) = text.split_once('\n').map_or((text, None), |(text, format)| (text, Some(format.to_owned())));
    let zone = ["Europe/Paris", "Pacific/Apia", "America/St_Johns"].get(usize::from(choice & 3));
    let unit = [Unit::Seconds, Unit::Millis, Unit::Micros, Unit::Nanos].get(usize::from(choice >> 2 & 7)).copied();
    let format = format.filter(|format| Spelling::is_format(format));
    let spelling = Spelling { format, zone: zone.map(|name| name.parse().unwrap()), unit };
    let Some(time) = spelling.parse(text) else { return false };
    assert_eq!(Spelling::default().parse(&rfc3339(time).unwrap()), Some(time));
    if let (Ok(expected), None) = (DateTime::parse_from_rfc3339(text), spelling.format) {
        assert_eq!(time.0, expected.timestamp_micros());
    }
    true
}

pub fn timestamp_seeds() -> Vec<Vec<u8>> {
    let times = [
        "2024-03-01T10:00:01.123456Z",
        "2024-03-31 02:30",
        "2011-12-30t12:00:00+05:30",
        "1709287200.25",
        "-1",
        "01/03/2024 10:00\n%d/%m/%Y %H:%M",
        "1709287200 +0100\n%s %z",
    ];
    times.iter().flat_map(|time| [0, 0xff].map(|choice| [&[choice], time.as_bytes()].concat())).collect()
}

/// The types of streams, and then those that only state has.
fn types() -> Vec<DataType> {
    let pair =
        DataType::Struct(vec![Field::new("a", DataType::Utf8, true), Field::new("b", DataType::Int32, true)].into());
    let nested = [DataType::new_list(pair.clone(), true), pair, DataType::Utf8View, DataType::Null];
    Kind::ALL.map(Kind::data_type).into_iter().chain(nested).collect()
}

/// A packed row. Packing what it unpacks to gives a row of the same size, which unpacks and packs to itself.
pub fn packed(input: &[u8]) -> bool {
    let repack = |row: &[u8]| unpack([row], &types()).map(|columns| pack(&columns, 1).unwrap().value(0).to_vec());
    let Ok(row) = repack(input) else { return false };
    assert_eq!(row.len(), input.len());
    assert_eq!(repack(&row).unwrap(), row);
    true
}

pub fn packed_seeds() -> Vec<Vec<u8>> {
    let pair = b"\x01\x01\x02\0\0\0hi\x01\x07\0\0\0";
    let nested = [b"\x01\x02\0\0\0\0", &pair[..], pair, b"\x01\x01\0\0\0v\0"].concat();
    let rows = pack(sample().columns(), 3).unwrap();
    rows.iter().flatten().zip([&nested[..], &nested, &[0; 4]]).map(|(plain, rest)| [plain, rest].concat()).collect()
}

/// A columnar batch. Whatever is read is valid Arrow, and survives a round trip.
pub fn columnar(input: &[u8]) -> bool {
    let Ok(batch) = columnar::decode(input) else { return false };
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    // A column of nulls takes no bytes however long it is, but writing one does.
    if batch.num_rows() <= 8 * input.len() {
        assert_eq!(columnar::decode(&columnar::encode(&batch).unwrap()).unwrap(), batch);
    }
    true
}

pub fn columnar_seeds() -> Vec<Vec<u8>> {
    let mut columns = unpack(packed_seeds(), &types()).unwrap();
    columns.push(Arc::new(pack(&columns, 3).unwrap()));
    let nested = RecordBatch::try_from_iter(columns.into_iter().skip(Kind::ALL.len()).map(|it| ("", it))).unwrap();
    [sample(), nested].iter().map(|batch| columnar::encode(batch).unwrap()).collect()
}
