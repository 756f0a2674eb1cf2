//! Every file cut at every byte, and every byte flipped: the log is whole, or it says where it is not.

use stylus_broker::disk::Memory;
use stylus_broker::{Error, Options};

use crate::rig::{Files, Rig, append, edited, id, produce};

const ENTRIES_AT: usize = 1536;

fn open(files: &Files) -> Result<Rig, Error> {
    Rig::open(Memory::with_files(files.clone()), Options::default())
}

fn commit(rig: &mut Rig, sequence: u64) {
    let value = sequence.to_string();
    rig.commit(produce(1, sequence, vec![append("in", 0, &[&value]), append("in", 1, &[&value])])).unwrap();
}

/// Three commits, each to two partitions.
fn written(options: Options) -> Rig {
    let mut rig = Rig::new(options);
    (0..3).for_each(|sequence| commit(&mut rig, sequence));
    rig
}

#[track_caller]
fn assert_holds(rig: &Rig, values: &[&str]) {
    for partition in 0..2 {
        assert_eq!(rig.read(&id("in", partition)).unwrap(), values);
    }
}

/// Opening fails, names the file and a place no later than `at`, and changes nothing.
#[track_caller]
fn assert_refuses(files: &Files, name: &str, at: usize) {
    let disk = Memory::with_files(files.clone());
    match Rig::open(disk.clone(), Options::default()).err() {
        Some(Error::Damaged { file, position, .. }) => {
            assert!(file == name && position <= at as u64, "{file} {position}")
        }
        other => panic!("byte {at} of {name}: {other:?}"),
    }
    assert_eq!(&disk.files(), files);
}

#[test]
fn a_write_torn_at_any_byte_is_cut_whole() {
    let mut rig = written(Options::default());
    let before = rig.disk.files()["wal"].clone();
    commit(&mut rig, 3);
    let files = edited(&rig.disk.files(), "wal", |wal| wal[..ENTRIES_AT].copy_from_slice(&before[..ENTRIES_AT]));
    for at in before.len()..files["wal"].len() {
        for torn in [edited(&files, "wal", |wal| wal.truncate(at)), edited(&files, "wal", |wal| wal[at] ^= 1)] {
            let mut rig = open(&torn).unwrap();
            assert_holds(&rig, &["0", "1", "2"]);
            commit(&mut rig, 3);
            rig.cut_power(at as u64);
            assert_holds(&rig, &["0", "1", "2", "3"]);
        }
    }
    assert_holds(&open(&files).unwrap(), &["0", "1", "2", "3"]);
}

#[test]
fn a_write_ahead_log_cut_below_the_mark_is_refused() {
    let files = written(Options::default()).disk.files();
    for at in 0..files["wal"].len() {
        assert_refuses(&edited(&files, "wal", |wal| wal.truncate(at)), "wal", at.max(ENTRIES_AT));
    }
}

#[test]
fn a_flip_in_the_write_ahead_log_is_refused_or_harmless() {
    let files = written(Options::default()).disk.files();
    for at in 0..files["wal"].len() {
        let flipped = edited(&files, "wal", |wal| wal[at] ^= 1);
        // Between the magic and the entries lie padding and the two marks, of which one is enough.
        if (8..ENTRIES_AT).contains(&at) {
            assert_holds(&open(&flipped).unwrap(), &["0", "1", "2"]);
        } else {
            assert_refuses(&flipped, "wal", at);
        }
    }
}

#[test]
fn a_segment_is_rebuilt_from_the_write_ahead_log() {
    let rig = written(Options::default());
    let (mut files, name) = (rig.disk.files(), &rig.segments()[0]);
    for at in 0..files[name].len() {
        assert_holds(&open(&edited(&files, name, |segment| segment.truncate(at))).unwrap(), &["0", "1", "2"]);
        assert_holds(&open(&edited(&files, name, |segment| segment[at] ^= 1)).unwrap(), &["0", "1", "2"]);
    }
    files.remove(name);
    assert_holds(&open(&files).unwrap(), &["0", "1", "2"]);
}

#[test]
fn a_synced_segment_that_is_cut_or_missing_is_refused() {
    for options in [Options { direct_bytes: 0, ..Options::default() }, Options { wal_bytes: 0, ..Options::default() }] {
        let rig = written(options);
        let (mut files, name) = (rig.disk.files(), &rig.segments()[0]);
        for at in 0..files[name].len() {
            assert_refuses(&edited(&files, name, |segment| segment.truncate(at)), name, at);
        }
        let longer = open(&edited(&files, name, |segment| segment.extend(b"never acknowledged"))).unwrap();
        assert_eq!(longer.disk.files()[name], files[name]);
        files.remove(name);
        assert_refuses(&files, name, 0);
    }
}

#[test]
fn a_damaged_batch_is_reported_and_never_served() {
    let mut rig = written(Options { wal_bytes: 0, ..Options::default() });
    // The segment under test is not its partition's last, so only a read can find out.
    rig.options.segment_bytes = 1;
    rig.cut_power(0);
    commit(&mut rig, 3);
    let (files, name) = (rig.disk.files(), &rig.segments()[0]);
    let batch_bytes = files[name].len() / 3;
    for at in 0..files[name].len() {
        for damaged in [edited(&files, name, |file| file[at] ^= 1), edited(&files, name, |file| file.truncate(at))] {
            let rig = open(&damaged).unwrap();
            let batch = at / batch_bytes;
            let Err(stylus_client::Error::Damaged(message)) = rig.read(&id("in", 0)) else { panic!("byte {at}") };
            let place = format!("{name} is damaged at byte {}: at offset {batch}", batch * batch_bytes);
            assert!(message.starts_with(&place), "{message}");
            assert_eq!(rig.fetch(&id("in", 0), 0, 1 << 20).unwrap_or_default().len(), batch);
            assert_eq!(rig.read(&id("in", 1)).unwrap().len(), 4);
        }
    }
}

#[test]
fn segments_without_their_write_ahead_log_are_not_a_new_log() {
    let mut files = written(Options::default()).disk.files();
    files.remove("wal");
    assert_refuses(&files, "wal", 0);
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let files = edited(&written(Options::default()).disk.files(), "wal", |wal| wal[0] = 2);
    assert_eq!(open(&files).err(), Some(Error::Newer { file: "wal".into(), version: 2 }));
}

#[test]
fn a_file_that_the_catalog_does_not_know_is_left_alone() {
    let mut files = written(Options::default()).disk.files();
    files.insert("stranger.segment".into(), b"precious".to_vec());
    let mut rig = open(&files).unwrap();
    rig.store.trim().unwrap();
    rig.store.close().unwrap();
    assert_eq!(rig.disk.files()["stranger.segment"], b"precious");
}

#[test]
fn a_start_opens_and_reads_no_more_of_a_long_log_than_of_a_short_one() {
    let cost = |batches: u64| {
        let mut rig = Rig::new(Options { wal_bytes: 64 << 10, segment_bytes: 1 << 20, ..Options::default() });
        let value = "x".repeat(300_000);
        (0..batches).for_each(|sequence| rig.commit(produce(0, sequence, vec![append("in", 0, &[&value])])).unwrap());
        rig.store.close().unwrap();
        let mut rig = Rig::open(rig.disk, rig.options).unwrap();
        rig.produce(&["to be replayed"]);
        rig.cut_power(0);
        (rig.segments().len() as u64, rig.disk.opens(), rig.disk.bytes_read())
    };
    let ((few, short_opens, short_bytes), (many, long_opens, long_bytes)) = (cost(4), cost(200));
    assert!(many > 20 * few);
    assert_eq!(long_opens, short_opens);
    assert!(long_bytes - short_bytes < 80 * many, "only the catalog may grow: {short_bytes} and {long_bytes}");
}

#[test]
fn damage_to_the_last_group_is_told_from_a_torn_write_once_the_log_is_quiet() {
    for seed in 0..20 {
        let mut rig = written(Options::default());
        rig.store.trim().unwrap();
        let files = rig.disk.crash(seed).files();
        let at = files["wal"].len() - 1;
        assert_refuses(&edited(&files, "wal", |wal| wal[at] ^= 1), "wal", at);
    }
}
