//! What goes into a file comes back as it was, or is refused.

#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::fs;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use stylus::checkpoint::Store;
use stylus::schema::{Column, Kind};
use stylus::{Error, Offset, Timestamp};
use stylus_archive::{Archive, Encoder, File, Generation, Layout, Own};
use stylus_client::batch::{Batch, Builder};

const HOUR: i64 = 3_600_000_000;
/// 2025-03-01T10:00:00Z.
const TEN: i64 = 1_740_823_200_000_000;

fn layout() -> Layout {
    let columns =
        vec![Column::new("ts", Kind::Timestamp), Column::new("n", Kind::Int), Column::new("Hour", Kind::Text)];
    Layout { columns, time: Some("ts".into()) }
}

fn batch(offset: u64, appended: i64, values: &[&str]) -> Batch {
    let mut builder = Builder::new();
    values.iter().for_each(|value| builder.push(value.as_bytes()));
    Batch::new(Offset(offset), Timestamp(appended), builder.finish()).unwrap()
}

/// Writes `batches` as partition 3, in as few files as it can.
fn write(folder: &Path, generation: u64, batches: &[Batch]) -> Archive {
    let mut batches = batches.iter().cloned().peekable();
    while let Some(first) = batches.next() {
        let mut encoder = Encoder::new(&layout(), Generation(generation), 3, first, Vec::new()).unwrap();
        while let Some(batch) = batches.next_if(|batch| encoder.takes(batch)) {
            encoder.push(batch).unwrap();
        }
        let (path, bytes) = encoder.finish().unwrap();
        fs::create_dir_all(folder.join(&path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), bytes).unwrap();
    }
    Archive::over(Store::folder(folder).unwrap())
}

async fn files(archive: &Archive) -> Vec<File> {
    archive.history(Generation(1)).await.unwrap().files().cloned().collect()
}

async fn read(archive: &Archive, from: u64) -> stylus::Result<Vec<Batch>> {
    let (mut reader, mut all) = (archive.read(files(archive).await, Offset(from)), Vec::new());
    while let Some(batches) = reader.next().await? {
        all.extend(batches);
    }
    Ok(all)
}

fn is_same(found: &[Batch], expected: &[Batch]) -> bool {
    let outline = |it: &Batch| (it.offset(), it.end(), it.appended(), it.bytes(), it.is_gathered());
    found.iter().map(outline).eq(expected.iter().map(outline))
        && found.iter().flat_map(Batch::records).eq(expected.iter().flat_map(Batch::records))
}

fn random_batches(random: &mut fastrand::Rng, is_gathered: bool) -> Vec<Batch> {
    let (mut batches, mut offset, mut time) = (Vec::new(), random.u64(..5), TEN);
    for _ in 0..40 {
        let mut builder = Builder::new();
        for _ in 0..random.usize(1..30) {
            let value = match random.u8(..50) {
                0 => vec![b'x'; 200_000],
                1..10 => (0..random.usize(..9)).map(|_| random.u8(..)).collect(),
                10..20 => br#"{"n": "seven", "n": 1e3, "other": [1, 2] }"#.to_vec(),
                _ => format!(r#"{{"ts":{},"n":{}}}"#, random.u32(..), random.i64(..)).into_bytes(),
            };
            let key = [None, Some(&b""[..]), Some(&b"\xff"[..])][random.usize(..3)];
            builder.push_with(key, &value, &[("a", &b""[..]), ("a", b"\x00\xfe")][..random.usize(..3)]);
        }
        time += random.i64(0..HOUR / 10);
        let (start, appended) = (Offset(offset), Timestamp(time));
        offset += u64::from(builder.records()) + if is_gathered { random.u64(..3) } else { 0 };
        batches.push(match is_gathered {
            true => Batch::gathered(start..Offset(offset), appended, builder),
            false => Batch::new(start, appended, builder.finish()).unwrap(),
        });
    }
    batches
}

#[tokio::test]
async fn batches_come_back_as_they_were_from_any_offset() {
    for seed in 0..4 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let batches = random_batches(&mut random, seed % 2 == 1);
        let archive = write(folder.path(), 1, &batches);
        for from in [0, random.u64(..600), random.u64(..600), 9_999] {
            let expected: Vec<_> = batches.iter().filter(|batch| batch.end().0 > from).cloned().collect();
            assert!(is_same(&read(&archive, from).await.unwrap(), &expected), "seed {seed}, from {from}");
        }
    }
}

#[tokio::test]
async fn a_name_gives_the_offsets_and_the_times() {
    let folder = tempfile::tempdir().unwrap();
    let batches = [
        batch(5, TEN + 1, &[r#"{"ts":"1969-12-31T23:59:58.5Z"}"#, r#"{"ts":7.5}"#]),
        batch(7, TEN + HOUR, &["{}"]),
        batch(9, TEN + HOUR, &["{}"]),
    ];
    let files = files(&write(folder.path(), 1, &batches)).await;
    assert_eq!(
        files.iter().map(|it| (it.offsets.start.0, it.offsets.end.0)).collect::<Vec<_>>(),
        [(5, 7), (7, 8), (9, 10)]
    );
    assert_eq!(
        files[1].path,
        "date=2025-03-01/hour=11/3_000000000007_000000000008_0000000000000001_1740826800_1740826800.v1.parquet"
    );
    assert_eq!(files[0].appended, Timestamp(TEN)..=Timestamp(TEN + 999_999));
    let mut time = Column::new("ts", Kind::Timestamp);
    assert_eq!(files[0].times(&time), Some(Timestamp(-2_000_000)..=Timestamp(7_999_999)));
    time.spelling.format = Some("%s".into());
    assert_eq!(files[0].times(&time), None);
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_null_and_explained() {
    let folder = tempfile::tempdir().unwrap();
    let values = [r#"{"ts":1,"n":2}"#, r#"{"ts":"never","n":3}"#, r#"{"n":4}"#, r#"{"ts":1,"n":5"#];
    let archive = write(folder.path(), 1, &[batch(0, TEN, &values)]);
    let open = archive.open_file(&files(&archive).await[0]).await.unwrap();
    assert_eq!(open.place_of(&Column::new("n", Kind::Float)), None);
    let places = [open.place_of_own(Own::Error), open.place_of(&Column::new("n", Kind::Int)).unwrap()];
    let (_, columns) = open.columns(0, &places).await.unwrap();
    assert!(columns[1].as_primitive::<Int64Type>().iter().eq([Some(2), Some(3), Some(4), None]));
    let errors = columns[0].as_string::<i32>().iter().map(|error| error.map(|it| &it[..12]));
    assert!(errors.eq([None, Some("column `ts`:"), Some("the time col"), Some("invalid JSON")]));
}

#[tokio::test]
async fn generations_stay_apart_and_overlaps_count_once() {
    let folder = tempfile::tempdir().unwrap();
    let batches: Vec<_> = (0..4).map(|offset| batch(offset, TEN + HOUR, &["{}"])).collect();
    write(folder.path(), 2, &[batch(0, TEN, &["old"])]);
    write(folder.path(), 1, &batches[..3]);
    write(folder.path(), 1, &batches[1..2]);
    let archive = write(folder.path(), 1, &batches[2..]);
    fs::write(folder.path().join("date=2025-03-01/hour=10/notes.parquet"), "not ours").unwrap();
    assert!(archive.list().await.unwrap().iter().map(|history| history.generation.0).eq([2, 1]));
    assert!(is_same(&read(&archive, 0).await.unwrap(), &batches));
}

#[tokio::test]
async fn damage_never_gives_other_records_and_a_newer_version_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let batches = [batch(0, TEN, &[r#"{"ts":1,"n":2}"#, "junk"]), batch(2, TEN + 1, &["{}"])];
    let archive = write(folder.path(), 1, &batches);
    let path = folder.path().join(&files(&archive).await[0].path);
    let (whole, mut refused) = (fs::read(&path).unwrap(), 0);
    for at in (0..whole.len()).step_by(7) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&path, bytes).unwrap();
        match read(&archive, 0).await {
            Ok(found) => assert!(is_same(&found, &batches), "byte {at}"),
            Err(Error::Damaged(_) | Error::Refused(_)) => refused += 1,
            Err(other) => panic!("byte {at}: {other}"),
        }
    }
    assert!(refused > 0);
    fs::rename(&path, path.to_string_lossy().replace(".v1.", ".v2.")).unwrap();
    assert!(matches!(archive.list().await, Err(Error::Refused(why)) if why.contains("use a newer release")));
}
