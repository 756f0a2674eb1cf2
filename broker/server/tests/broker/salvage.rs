//! Verifying finds every damaged byte of a record, and salvage keeps all the others under their offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use stylus_broker::disk::Memory;
use stylus_broker::store::Write;
use stylus_broker::store::salvage::{self, Findings, Loss, Salvage};
use stylus_broker::{Error, Options};
use stylus_client::protocol::{PartitionId, Retention, StreamConfig};
use stylus_client::{LogId, Offset};

use crate::rig::{Files, Rig, append, config, edited, id, produce, step, values};

const NEW_LOG: LogId = LogId(77);
const STEPS: u64 = 8;
/// What each offset of `in`, `out` and `journal` partition 0 holds; none in a hole.
type Contents = BTreeMap<PartitionId, Vec<Option<String>>>;

/// Segments of four batches of one record. With a large `wal_bytes`, `wal` still has a copy of each.
fn written(wal_bytes: u64) -> Rig {
    let mut rig = Rig::new(Options { wal_bytes, segment_bytes: 300, ..Options::default() });
    rig.claim(1);
    for at in 0..STEPS {
        rig.produce(&[&format!("in {at}")]);
        rig.commit(step(1, at, Vec::new(), vec![append("out", 0, &[&format!("out {at}")])])).unwrap();
    }
    rig
}

fn verify(files: &Files) -> Findings {
    let disk = Memory::with_files(files.clone());
    let findings = salvage::verify(Arc::new(disk.clone())).unwrap();
    assert_eq!(&disk.files(), files);
    findings
}

fn try_salvage(disk: &Memory) -> Result<Findings, Error> {
    salvage::salvage(Arc::new(disk.clone()), Salvage { new_log: NEW_LOG, is_journal: |it| it.name == "journal" })
}

/// Salvages, cuts the power, and opens the log, which must now verify.
fn salvaged(files: &Files) -> (Findings, Rig) {
    let disk = Memory::with_files(files.clone());
    let findings = try_salvage(&disk).unwrap();
    let disk = disk.crash(0);
    assert_eq!(findings.damage, verify(files).damage);
    assert_eq!(verify(&disk.files()).damage, []);
    assert_kept(files, &findings, &disk);
    (findings, Rig::open(disk, Options::default()).unwrap())
}

#[track_caller]
fn assert_kept(files: &Files, findings: &Findings, disk: &Memory) {
    let now = disk.files();
    for original in findings.damage.iter().filter_map(|damage| files.get(&damage.file)) {
        assert!(now.values().any(|bytes| bytes == original), "the bytes of a damaged file are gone");
    }
}

fn contents(rig: &Rig) -> Contents {
    let read = |of: &PartitionId, offset| match rig.fetch(of, offset, 1) {
        Ok(batches) => Some(values(&batches).remove(0)),
        Err(stylus_client::Error::Lost { start, end, .. }) if (start.0..end.0).contains(&offset) => None,
        Err(error) => panic!("{error}"),
    };
    let whole = |of: PartitionId| (of.clone(), (0..rig.extent(&of).end.0).map(|at| read(&of, at)).collect());
    ["in", "out", "journal"].map(|name| whole(id(name, 0))).into()
}

fn losses(findings: &Findings) -> Vec<Loss> {
    findings.damage.iter().filter_map(|damage| damage.loss.clone()).collect()
}

fn loss(from: u64, to: u64) -> Loss {
    Loss { of: id("in", 0), offsets: Offset(from)..Offset(to) }
}

fn without(mut contents: Contents, losses: &[Loss]) -> Contents {
    for Loss { of, offsets } in losses {
        contents.get_mut(of).unwrap()[offsets.start.0 as usize..offsets.end.0 as usize].fill(None);
    }
    contents
}

/// As a log is after a salvage without its catalog.
fn in_doubt(mut contents: Contents) -> Contents {
    contents.get_mut(&id("journal", 0)).unwrap().push(None);
    contents
}

#[test]
fn a_sound_log_is_left_as_it_is_even_with_a_torn_tail() {
    let rig = written(1 << 20);
    let torn = edited(&rig.disk.files(), "wal", |wal| wal.extend(b"never acknowledged"));
    let files = edited(&torn, &rig.segments()[0], |segment| segment.truncate(9));
    let disk = Memory::with_files(files.clone());
    let findings = try_salvage(&disk).unwrap();
    assert_eq!((findings.damage, findings.records, findings.segments), (Vec::new(), 3 * STEPS, 6));
    assert_eq!(disk.files(), files);
}

#[test]
fn a_flip_at_any_byte_of_a_segment_costs_that_batch_alone() {
    let rig = written(0);
    let (files, whole, log) = (rig.disk.files(), contents(&rig), rig.store.view().log_id());
    for (name, first) in rig.segments().iter().zip([0, 4]) {
        let batch_bytes = files[name].len() / 4;
        for at in 0..files[name].len() {
            let (findings, mut rig) = salvaged(&edited(&files, name, |segment| segment[at] ^= 1));
            let offset = first + (at / batch_bytes) as u64;
            assert_eq!(losses(&findings), [loss(offset, offset + 1)]);
            assert_eq!((&findings.damage[0].file, findings.damage[0].position as usize), (name, at - at % batch_bytes));
            assert_eq!(contents(&rig), without(whole.clone(), &losses(&findings)));
            assert_eq!(verify(&rig.disk.files()).holes, losses(&findings));

            // Epochs and sequences carry on, so a repeat is still a repeat.
            assert_eq!(rig.store.view().log_id(), log);
            rig.commit(produce(STEPS - 1, 0, vec![append("in", 0, &["again"])])).unwrap();
            rig.commit(step(1, STEPS, Vec::new(), vec![append("in", 0, &["more"])])).unwrap();
            rig.cut_power(at as u64);
            assert_eq!(contents(&rig)[&id("in", 0)][STEPS as usize..], [Some("more".into())]);
        }
    }
}

#[test]
fn a_segment_that_is_cut_or_missing_costs_what_is_gone() {
    let rig = written(0);
    let (files, whole) = (rig.disk.files(), contents(&rig));
    for (name, first) in rig.segments().iter().zip([0, 4]) {
        let mut missing = files.clone();
        missing.remove(name);
        let cut = |at| (at, edited(&files, name, |segment| segment.truncate(at)));
        for (at, damaged) in (0..files[name].len()).map(cut).chain([(0, missing)]) {
            let (findings, rig) = salvaged(&damaged);
            assert_eq!(losses(&findings), [loss(first + (at * 4 / files[name].len()) as u64, first + 4)]);
            assert_eq!(contents(&rig), without(whole.clone(), &losses(&findings)));
        }
    }
}

#[test]
fn damage_anywhere_in_the_write_ahead_log_costs_no_record_and_puts_journals_in_doubt() {
    for wal_bytes in [0, 1 << 20] {
        let rig = written(wal_bytes);
        let (files, expected) = (rig.disk.files(), in_doubt(contents(&rig)));
        let mut missing = files.clone();
        missing.remove("wal");
        let flip = |at| edited(&files, "wal", |wal| wal[at] ^= 1);
        for damaged in (0..8).chain((1536..files["wal"].len()).step_by(7)).map(flip).chain([missing]) {
            let (findings, mut rig) = salvaged(&damaged);
            assert!(findings.lacks_catalog && findings.damage.len() == 1 && findings.damage[0].file == "wal");
            assert_eq!((contents(&rig), rig.store.view().log_id()), (expected.clone(), NEW_LOG));
            for name in ["in", "out", "journal"] {
                assert_eq!(rig.store.view().stream(name).unwrap().config, config(name));
            }
            assert_eq!(rig.claim(2).extent.end, Offset(STEPS + 1));
        }
    }
}

#[test]
fn records_that_only_a_damaged_write_ahead_log_has_are_kept_beyond_the_damage() {
    let rig = written(1 << 20);
    let wal = rig.disk.files().remove("wal").unwrap();
    let at = wal.windows(4).position(|bytes| bytes == b"in 2").unwrap();
    let (findings, salvaged) = salvaged(&edited(&[("wal".into(), wal)].into(), "wal", |wal| wal[at] ^= 1));
    assert_eq!(losses(&findings), [loss(2, 3)]);
    assert_eq!(contents(&salvaged), in_doubt(without(contents(&rig), &[loss(2, 3)])));
}

#[test]
fn what_retention_took_is_not_called_lost_and_it_takes_holes_too() {
    let mut rig = written(1 << 20);
    let keep =
        |bytes| StreamConfig { retention: Retention { bytes: Some(bytes), ..Retention::default() }, ..config("in") };
    rig.write(Write::Create(keep(400))).unwrap();
    rig.store.trim().unwrap();
    let (findings, rebuilt) = salvaged(&edited(&rig.disk.files(), "wal", |wal| wal[1600] ^= 1));
    assert!(losses(&findings).iter().all(|loss| loss.of.stream == "journal"), "{:?}", losses(&findings));
    assert_eq!(rebuilt.extent(&id("in", 0)).start, Offset(4));

    let (_, mut rig) = salvaged(&edited(&rebuilt.disk.files(), &rebuilt.segments()[0], |segment| segment[100] ^= 1));
    rig.write(Write::Create(keep(1))).unwrap();
    rig.store.trim().unwrap();
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["in 6", "in 7"]);
    assert!(verify(&rig.disk.files()).holes.iter().all(|hole| hole.of.stream == "journal"));
}

#[test]
fn a_salvage_can_be_cut_anywhere_and_run_again() {
    let rig = written(0);
    let (name, whole) = (&rig.segments()[0], contents(&rig));
    let twice = edited(&rig.disk.files(), name, |file| [0, file.len() / 2].into_iter().for_each(|at| file[at] ^= 1));
    let files = edited(&twice, &rig.segments()[1], |segment| segment[100] ^= 1);
    let expected = without(whole, &[loss(0, 1), loss(2, 3), loss(5, 6)]);
    let headless = edited(&files, "wal", |wal| wal[0] = 0);
    for (files, expected) in [(files, expected.clone()), (headless, in_doubt(expected))] {
        let findings = verify(&files);
        for changes in 0.. {
            let disk = Memory::with_files(files.clone());
            disk.fail_after(changes);
            let is_done = try_salvage(&disk).is_ok();
            for disk in (0..10).map(|seed| disk.crash(seed)).chain([Memory::with_files(disk.files())]) {
                assert_kept(&files, &findings, &disk);
                try_salvage(&disk).unwrap();
                assert_kept(&files, &findings, &disk);
                assert_eq!(contents(&Rig::open(disk, Options::default()).unwrap()), expected, "{changes} changes");
            }
            if is_done {
                assert!(changes > 20);
                break;
            }
        }
    }
}
