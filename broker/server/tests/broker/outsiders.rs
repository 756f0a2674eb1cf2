//! What Kafka's clients do to the store: senders' batches, bookmarks, and streams that grow, go and come back.

use std::sync::Arc;

use fastrand::Rng;
use stylus_broker::Options;
use stylus_broker::disk::Memory;
use stylus_broker::store::salvage::{self, Salvage};
use stylus_broker::store::{Admin, Bookmark, Moves, Outcome, Refusal, Rule, Write};
use stylus_client::batch::header::{Header, RecordTime, Sender};
use stylus_client::message::Response;
use stylus_client::protocol::{Append, Retention};
use stylus_client::{LogId, Offset};

use crate::rig::{Rig, append, edited, id};

/// The records of each partition of `topic`, if it exists, and the bookmark of `group` in the first.
type State = (Option<Vec<Vec<String>>>, Option<u64>);

fn admin(admin: Admin) -> Write {
    Write::Admin("topic".into(), admin)
}

fn add(partitions: u32) -> Write {
    admin(Admin::Add { partitions, retention: Retention::default() })
}

fn send(sender: i64, sequence: i32, partition: u32, values: &[&str]) -> Write {
    let Append { to, batch } = append("topic", partition, values);
    let mut batch = batch.to_vec();
    Header { sender: Some(Sender { id: sender, epoch: 0, sequence }), ..Header::read(&batch) }.seal(&mut batch);
    Write::Append(Append { to, batch: batch.into() })
}

fn bookmark(group: &str, offset: u64, note: &str) -> Write {
    let places = [(id("topic", 0), Some(Bookmark { offset: Offset(offset), note: note.into() }))].into();
    Write::Bookmark(Moves { group: group.into(), kind: String::new(), places })
}

fn state(rig: &Rig) -> State {
    let view = rig.store.view();
    let read = |count| (0..count).map(|at| rig.read(&id("topic", at)).unwrap()).collect();
    let bookmark = view.bookmarks("group").map(|it| it.places[&id("topic", 0)].offset.0);
    (view.summary("topic").map(|stream| read(stream.config.partitions)), bookmark)
}

fn breaks(outcome: &Outcome, rule: Rule) -> bool {
    matches!(outcome, Err(Refusal::Breaks(broken, _)) if *broken == rule)
}

fn write_all(rig: &mut Rig, writes: impl IntoIterator<Item = Write>) {
    assert!(rig.store.write(writes.into_iter().collect()).unwrap().iter().all(Result::is_ok));
}

/// A random write, which is entered in the model.
fn random_write(random: &mut Rng, (topic, mark): &mut State) -> Write {
    let Some(partitions) = topic else {
        *topic = Some(vec![Vec::new()]);
        return add(1);
    };
    match random.u8(..12) {
        0 => {
            (*topic, *mark) = (None, None);
            admin(Admin::Delete)
        }
        1 => {
            partitions.push(Vec::new());
            admin(Admin::Grow(partitions.len() as u32))
        }
        2 | 3 => bookmark("group", *mark.insert(random.u64(..)), ""),
        4 => {
            *mark = None;
            Write::Ungroup("group".into())
        }
        _ => {
            let (at, value) =
                (random.usize(..partitions.len()), format!("{:x}", random.u64(..)).repeat(random.usize(..25)));
            let write = send(1, partitions[at].len() as i32, at as u32, &[&value]);
            partitions[at].push(value);
            write
        }
    }
}

#[test]
fn a_power_cut_anywhere_leaves_each_group_whole_or_not_at_all() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (segment_bytes, wal_bytes, direct_bytes) =
            (random.u64(200..2000), random.u64(500..9000), random.u64(100..900));
        let mut rig = Rig::new(Options { segment_bytes, wal_bytes, direct_bytes, ..Options::default() });
        for _ in 0..5 {
            let mut acknowledged = state(&rig);
            rig.disk.fail_after(random.u64(..80));
            let whole = loop {
                let mut whole = acknowledged.clone();
                let group = (0..random.u8(1..6)).map(|_| random_write(&mut random, &mut whole)).collect();
                let Ok(outcomes) = rig.store.write(group) else { break whole };
                assert!(outcomes.iter().all(Result::is_ok), "seed {seed}: {outcomes:?}");
                acknowledged = whole;
            };
            rig.cut_power(random.u64(..));
            let found = state(&rig);
            assert!(found == acknowledged || found == whole, "seed {seed}");
            for (at, values) in (0..).zip(found.0.iter().flatten()).filter(|(_, values)| !values.is_empty()) {
                let last = values.len() - 1;
                let repeat = rig.judge(send(1, last as i32, at, &["again"]));
                assert_eq!(repeat, Ok(Response::Offset(Offset(last as u64))), "seed {seed}");
            }
            assert_eq!(state(&rig), found);
        }
    }
}

#[test]
fn a_salvage_finds_the_newest_namesake_with_all_its_partitions() {
    for wal_bytes in [0, 1 << 20] {
        let mut rig = Rig::new(Options { wal_bytes, ..Options::default() });
        write_all(&mut rig, [add(4), send(1, 0, 0, &["old"]), send(1, 0, 3, &["old"])]);
        let mut files = rig.disk.files();
        let later = [admin(Admin::Delete), add(1), send(1, 0, 0, &["a"]), admin(Admin::Grow(3)), send(1, 0, 2, &["b"])];
        later.into_iter().for_each(|write| write_all(&mut rig, [write]));
        // The old segments are back, as after a power cut.
        files.extend(rig.disk.files());
        let mut missing = files.clone();
        missing.remove("wal");
        let flip = |at| edited(&files, "wal", |wal| wal[at] ^= 1);
        for damaged in (1536..files["wal"].len()).step_by(11).map(flip).chain([missing]) {
            let disk = Memory::with_files(damaged);
            salvage::salvage(Arc::new(disk.clone()), Salvage { new_log: LogId(7), is_journal: |_| false }).unwrap();
            let mut salvaged = Rig::open(disk.crash(0), Options::default()).unwrap();
            assert_eq!(state(&salvaged), state(&rig));
            let view = salvaged.store.view();
            assert_eq!(view.batch_reaching(&id("topic", 2), RecordTime(0)), Ok(Some(Offset(0))));
            assert_eq!(salvaged.judge(send(1, 1, 2, &["c"])), Ok(Response::Offset(Offset(1))));
        }
    }
}

#[test]
fn the_quietest_senders_are_forgotten_and_can_go_on_past_the_last_sequence() {
    let mut rig = Rig::new(Options::default());
    write_all(&mut rig, [add(1)].into_iter().chain((0..50_001).map(|sender| send(sender, 0, 0, &[""]))));
    rig.cut_power(0);
    assert_eq!(rig.judge(send(50_000, 0, 0, &[""])), Ok(Response::Offset(Offset(50_000))));
    assert_eq!(rig.judge(send(0, i32::MAX, 0, &["", ""])), Ok(Response::Offset(Offset(50_001))));
    assert!(breaks(&rig.judge(send(0, 0, 0, &[""])), Rule::Sequence));
    assert_eq!(rig.judge(send(0, 1, 0, &[""])), Ok(Response::Offset(Offset(50_003))));
}

#[test]
fn bookmarks_are_bounded_and_only_a_long_silent_group_makes_room() {
    let mut rig = Rig::new(Options::default());
    let note = "x".repeat((1 << 20) - 200);
    write_all(&mut rig, [add(1)].into_iter().chain((0..16).map(|group| bookmark(&group.to_string(), 1, &note))));
    assert!(breaks(&rig.judge(bookmark("late", 1, &note)), Rule::Capacity));
    rig.clock.set(8 * 86_400);
    write_all(&mut rig, (1..16).map(|group| bookmark(&group.to_string(), 1, &note)));
    write_all(&mut rig, [bookmark("late", 1, &note)]);
    assert!(breaks(&rig.judge(bookmark("later", 1, &note)), Rule::Capacity));
    rig.cut_power(0);
    assert_eq!(["0", "1", "late"].map(|group| rig.store.view().bookmarks(group).is_some()), [false, true, true]);
}

#[test]
fn outsiders_cannot_add_partitions_without_end() {
    let mut rig = Rig::new(Options::default());
    let large =
        |at: u32| Write::Admin(at.to_string(), Admin::Add { partitions: 4096, retention: Retention::default() });
    write_all(&mut rig, (0..12).map(large).chain([add(1)]));
    assert!(
        breaks(&rig.judge(large(12)), Rule::Capacity) && breaks(&rig.judge(admin(Admin::Grow(4096))), Rule::Capacity)
    );
}
