//! Parquet: each type, resuming, and damage.

use std::io::{Cursor, Seek, Write};
use std::sync::Arc;

use ::parquet::arrow::ArrowWriter;
use ::parquet::basic::Compression;
use ::parquet::column::writer::ColumnWriter;
use ::parquet::data_type::Int96;
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, DictionaryArray, Float32Array, Float64Array,
    Int32Array, Int32Builder, Int64Array, ListArray, MapBuilder, NullArray, RecordBatch, StringArray, StructArray,
    Time64MicrosecondArray, TimestampMicrosecondArray, TimestampMillisecondArray, TimestampNanosecondArray,
    UInt64Array,
};
use arrow::datatypes::Int32Type;
use stylus::schema::Kind;
use stylus_formats::infer::infer;
use stylus_formats::limits::RECORD_BYTES;
use stylus_formats::{Arrival, Reader};

use crate::rig::{finish, gzip, read, target};

const A: &str = r#"columns = { a = "json" }"#;
/// 2024-03-01T10:00:00Z.
const SECONDS: i64 = 1_709_287_200;

fn file(columns: Vec<(&str, ArrayRef)>, compression: Compression) -> Vec<u8> {
    let batch =
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, it)| (name, it, true))).unwrap();
    let properties = WriterProperties::builder().set_compression(compression).set_max_row_group_row_count(Some(5_000));
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn column(array: ArrayRef) -> Vec<u8> {
    file(vec![("a", array)], Compression::SNAPPY)
}

fn numbers(count: i64) -> Vec<u8> {
    column(Arc::new(Int64Array::from_iter_values(0..count)))
}

#[test]
fn every_usual_type_becomes_json() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), Int32Builder::new());
    map.keys().append_value(1);
    map.values().append_null();
    map.append(true).unwrap();
    let list: ArrayRef =
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![]), None]));
    let words: ArrayRef = Arc::new(StringArray::from(vec![Some("é\t\"\n"), None, Some("")]));
    let nested = StructArray::try_from(vec![("l", list), ("w", words)]).unwrap();
    let cases: Vec<(ArrayRef, &[&str])> = vec![
        (Arc::new(BooleanArray::from(vec![Some(true), None])), &["true", "null"]),
        (Arc::new(NullArray::new(1)), &["null"]),
        (Arc::new(Int32Array::from(vec![-7])), &["-7"]),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), &["18446744073709551615"]),
        (Arc::new(Float32Array::from(vec![0.1])), &["0.1"]),
        (Arc::new(Float64Array::from(vec![1.0, f64::NAN, f64::NEG_INFINITY])), &["1.0", r#""NaN""#, r#""-inf""#]),
        (Arc::new(Decimal128Array::from(vec![-5, 1999]).with_precision_and_scale(30, 2).unwrap()), &["-0.05", "19.99"]),
        (Arc::new(Date32Array::from(vec![19_783, i32::MAX])), &[r#""2024-03-01""#, r#""infinity""#]),
        (Arc::new(Time64MicrosecondArray::from(vec![3_600_000_000])), &[r#""01:00:00""#]),
        (
            Arc::new(TimestampMillisecondArray::from(vec![SECONDS * 1_000 + 250]).with_timezone("+02:00")),
            &[r#""2024-03-01T10:00:00.250Z""#],
        ),
        (Arc::new(TimestampMicrosecondArray::from(vec![SECONDS * 1_000_000])), &[r#""2024-03-01T10:00:00""#]),
        (
            Arc::new(TimestampNanosecondArray::from(vec![-1]).with_timezone("UTC")),
            &[r#""1969-12-31T23:59:59.999999Z""#],
        ),
        (Arc::new(BinaryArray::from_vec(vec![b"\xff\x00"])), &[r#""/wA=""#]),
        (Arc::new(["x", "x"].into_iter().collect::<DictionaryArray<Int32Type>>()), &[r#""x""#, r#""x""#]),
        (Arc::new(map.finish()), &[r#"{"1":null}"#]),
        (Arc::new(nested), &[r#"{"l":[1,null],"w":"é\t\"\n"}"#, r#"{"l":[],"w":null}"#, r#"{"l":null,"w":""}"#]),
    ];
    for (array, values) in cases {
        let expected: Vec<_> = values.iter().map(|value| format!("{{\"a\":{value}}}")).collect();
        assert_eq!(read("", A, column(array)).all(), expected);
    }
}

#[test]
fn the_types_that_arrow_does_not_write_are_read_too() {
    let schema = "message m { required int96 old; required fixed_len_byte_array(12) span (INTERVAL); \
                  required binary j (JSON); required binary e (ENUM); required fixed_len_byte_array(16) u (UUID); }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for value in [&[][..], &[1; 12], b"{\n\t\"k\": 1}", b"RED", &[0xab; 16]] {
        let mut column = group.next_column().unwrap().unwrap();
        let written = match column.untyped() {
            // The Julian day of 9999-12-31, and 2,000 nanoseconds.
            ColumnWriter::Int96ColumnWriter(it) => {
                it.write_batch(&[Int96::from(vec![2_000, 0, 5_373_484])], None, None)
            }
            ColumnWriter::ByteArrayColumnWriter(it) => it.write_batch(&[value.to_vec().into()], None, None),
            ColumnWriter::FixedLenByteArrayColumnWriter(it) => it.write_batch(&[value.to_vec().into()], None, None),
            _ => unreachable!(),
        };
        written.unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let outcome = read("", r#"columns = { span = "text" }"#, writer.into_inner().unwrap());
    let expected =
        r#"{"old":"9999-12-31T00:00:00.000002Z","j":{  "k": 1},"e":"RED","u":"abababab-abab-abab-abab-abababababab"}"#;
    assert_eq!(outcome.all(), [expected]);
    outcome.assert_told(0, &["no record has the column `span`"]);
}

#[test]
fn a_file_a_pipe_and_any_compression_give_the_same_records() {
    let expected: Vec<_> = (0..12_000).map(|number| format!("{{\"a\":{number}}}")).collect();
    let packings = [Compression::GZIP(Default::default()), Compression::ZSTD(Default::default()), Compression::LZ4_RAW];
    for packing in packings {
        let bytes = file(vec![("a", Arc::new(Int64Array::from_iter_values(0..12_000)))], packing);
        assert!(read("a.csv", A, &bytes).all() == expected);
    }
    assert!(read("", A, gzip(&numbers(12_000))).all() == expected);
    let mut stored = tempfile::tempfile().unwrap();
    stored.write_all(&numbers(12_000)).and_then(|()| stored.rewind()).unwrap();
    assert!(finish(Reader::open(stored, "", &target(A), Arrival::Whole)).all() == expected);
    assert!(read("", A, numbers(0)).all().is_empty());
    assert_eq!(read("a.csv", r#"columns = { par1 = "int" }"#, "PAR1\n5\n").all(), [r#"{"par1":5}"#]);
}

#[test]
fn a_reader_goes_on_where_another_stopped_whatever_the_settings() {
    let whole = read("", A, numbers(6_000));
    for &(prefix, records) in &whole.prefixes {
        let other = target(r#"columns = { A = "int" }"#);
        let mut reader = Reader::open(Cursor::new(numbers(6_001)), "", &other, Arrival::Growing).unwrap();
        assert!(reader.skip(prefix).unwrap());
        let rest = finish(Ok(reader));
        assert_eq!((rest.all().len(), &rest.records[0]), (6_001 - records, &format!("{{\"A\":{records}}}")));
    }
}

#[test]
fn a_sample_gives_the_files_own_types_and_names_that_need_no_quotes() {
    let bytes = file(
        vec![
            ("Sold At", Arc::new(TimestampMicrosecondArray::from(vec![SECONDS * 1_000_000; 2]))),
            ("PRICE", Arc::new(Float64Array::from(vec![f64::NAN, 2.0]))),
            ("zip", Arc::new(StringArray::from(vec!["10115", "80331"]))),
            ("rare", Arc::new(Int64Array::from(vec![None, None]))),
        ],
        Compression::SNAPPY,
    );
    let guess = infer(Cursor::new(bytes.clone()), "").unwrap();
    let kinds: Vec<_> = guess.columns.iter().map(|column| (column.name.as_str(), column.kind)).collect();
    assert_eq!(kinds, [("sold_at", Kind::Timestamp), ("price", Kind::Float), ("zip", Kind::Text), ("rare", Kind::Int)]);
    assert_eq!((guess.time.as_deref(), guess.nulls), (Some("sold_at"), vec!["NaN".to_owned()]));
    let outcome = read("", "nulls = \"NaN\"\ncolumns = { price = \"float\" }", bytes);
    assert!(outcome.all()[0].contains(r#""price":null"#), "{outcome:?}");
}

#[test]
fn a_row_that_is_too_long_is_left_out() {
    let long = "x".repeat(RECORD_BYTES);
    let outcome = read("", A, column(Arc::new(StringArray::from(vec!["a", long.as_str(), "c"]))));
    assert!(outcome.all() == [r#"{"a":"a"}"#, r#"{"a":"c"}"#]);
    outcome.assert_told(2, &["longer than", "left out"]);
}

#[test]
fn damage_is_named_and_the_rows_before_it_are_kept() {
    let mut bytes = numbers(12_000);
    read("", A, &bytes[..bytes.len() - 1]).assert_stopped(false, 0, &["Parquet", "cut short"]);
    let (from, to) = (bytes.len() / 2, bytes.len() * 9 / 10);
    bytes[from..to].fill(0xff);
    let outcome = read("", A, &bytes);
    assert!((4_000..=5_000).contains(&outcome.records.len()), "{}", outcome.records.len());
    outcome.assert_stopped(false, outcome.records.len() as u64 + 1, &["Parquet", "damaged"]);

    // The first page claims a gigabyte.
    bytes[7..12].copy_from_slice(&[0x80, 0x80, 0x80, 0x80, 0x08]);
    read("", A, &bytes).assert_stopped(false, 1, &["over 256 MiB"]);
}

#[test]
fn no_damage_gets_a_panic_or_bad_json_out_of_the_reader() {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None]);
    let columns: Vec<(_, ArrayRef)> = vec![("a", Arc::new(list)), ("b", Arc::new(StringArray::from(vec!["x", "y"])))];
    let (seed, target) = (file(columns, Compression::UNCOMPRESSED), target(A));
    let mut has_panicked = false;
    for (at, flip) in (5..seed.len()).flat_map(|at| [(at, 1), (at, 0x80)]) {
        let mut bytes = seed.clone();
        bytes[at] ^= flip;
        let outcome = finish(Reader::open(Cursor::new(bytes), "", &target, Arrival::Whole));
        has_panicked |= outcome.error.is_some_and(|error| error.message.contains("it cannot be decoded"));
        for record in outcome.records {
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(&record).is_ok(), "{record}");
        }
    }
    assert!(has_panicked, "no damage made the decoder panic");
}

#[test]
fn the_decoders_panics_print_nothing() {
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let output = test.args(["--nocapture", "no_damage_gets_a_panic"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
