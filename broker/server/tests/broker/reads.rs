//! Finding records by offset and by time, and lag.

use std::time::Duration;

use stylus_broker::Options;
use stylus_broker::store::Write;
use stylus_client::batch::{Batch, stored};
use stylus_client::protocol::{Position, Reader, StreamConfig};
use stylus_client::{Error, Offset};

use crate::rig::{Rig, append, config, fetch, id, produce, second, step};

#[test]
fn any_offset_time_and_limit_finds_the_right_batches() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rig = Rig::new(Options { segment_bytes: 3 << 20, ..Options::default() });
    let of = id("in", 0);
    // The first offset and the time of each batch.
    let (mut batches, mut end, mut time) = (Vec::new(), 0, 0);
    while rig.extent(&of).bytes < 8 << 20 {
        time += random.i64(0..3);
        rig.clock.set(time);
        let (records, size) = (random.usize(1..5), [10, 10, 300, 12_000][random.usize(..4)]);
        rig.produce(&vec!["x".repeat(size).as_str(); records]);
        batches.push((Offset(end), second(time)));
        end += records as u64;
    }
    rig.cut_power(0);

    for _ in 0..1500 {
        let (offset, max_bytes) = (random.u64(..end), [0, 1000, 50_000, 400_000][random.usize(..4)]);
        let fetched = rig.fetch(&of, offset, max_bytes).unwrap();
        let first = batches.partition_point(|(start, _)| start.0 <= offset) - 1;
        let found: Vec<_> = fetched.iter().map(|batch| (batch.offset(), batch.appended())).collect();
        assert_eq!(found, batches[first..][..found.len().max(1)]);
        let bytes: usize = fetched.iter().map(|batch| batch.bytes() + stored::OVERHEAD_BYTES).sum();
        assert!(fetched.len() == 1 || bytes <= max_bytes as usize);

        let wanted = second(random.i64(-1..time + 2));
        let expected = batches.iter().find(|(_, appended)| *appended >= wanted).map_or(Offset(end), |batch| batch.0);
        assert_eq!(rig.store.view().offset_at(&of, wanted), Ok(expected));
    }
    assert!(rig.fetch(&of, end, 1).unwrap().is_empty());
    assert!(matches!(rig.fetch(&of, end + 1, 1), Err(Error::PastEnd { .. })));
}

#[test]
fn a_backlog_is_read_from_the_disk_once() {
    for value_bytes in [1000, 270_000] {
        let mut rig = Rig::new(Options::default());
        let count = 8_000_000 / value_bytes;
        let value = "x".repeat(value_bytes);
        rig.commit(produce(0, 0, vec![append("in", 0, &[&value]); count])).unwrap();
        assert_eq!(rig.read(&id("in", 0)).unwrap().len(), count);
        assert!(rig.disk.bytes_read() < rig.extent(&id("in", 0)).bytes * 101 / 100);
    }
}

#[test]
fn more_partitions_than_open_files_are_all_written_and_read() {
    let mut rig = Rig::new(Options { wal_bytes: 0, ..Options::default() });
    rig.write(Write::Create(StreamConfig { partitions: 500, owned: false, ..config("wide") })).unwrap();
    rig.commit(produce(0, 0, (0..500).map(|at| append("wide", at, &[&at.to_string()])).collect())).unwrap();
    rig.cut_power(0);
    (0..500).for_each(|at| assert_eq!(rig.read(&id("wide", at)).unwrap(), [at.to_string()]));
}

#[test]
fn append_times_never_go_back_and_quiet_counts_from_the_last() {
    let mut rig = Rig::new(Options::default());
    let quiet = |rig: &Rig| rig.store.view().fetch(&fetch(id("in", 0), 0, Duration::ZERO)).unwrap().quiet.as_secs();
    rig.clock.set(100);
    assert_eq!(quiet(&rig), 100);
    rig.produce(&["a"]);
    rig.clock.set(40);
    rig.cut_power(0);
    rig.produce(&["b"]);
    assert!(rig.fetch(&id("in", 0), 0, 1000).unwrap().iter().map(Batch::appended).eq([second(100); 2]));
    rig.clock.set(103);
    assert_eq!(quiet(&rig), 3);
    // The time for which the broker was down does not count.
    rig.clock.set(500);
    rig.cut_power(0);
    rig.clock.set(502);
    assert_eq!(quiet(&rig), 2);
}

#[test]
fn lag_follows_committed_positions_and_outlives_restarts() {
    let mut rig = Rig::new(Options::default());
    let reader =
        |reads| Reader { journal: id("journal", 0), pipeline: "p".into(), node: "n".into(), reads, needs: vec![] };
    let lags = |rig: &Rig| {
        let lags = rig.store.view().readers().remove(0).lags;
        lags.iter().map(|lag| (lag.records, lag.age.as_secs())).collect::<Vec<_>>()
    };
    rig.write(Write::Register(reader(vec![id("in", 0), id("later", 0)]))).unwrap();
    rig.claim(1);
    for time in [10, 20, 30] {
        rig.clock.set(time);
        rig.produce(&["a", "b"]);
    }
    assert_eq!(lags(&rig), [(6, 20), (0, 0)]);

    let at = |offset| vec![Position { of: id("in", 0), offset: Offset(offset) }];
    rig.commit(step(1, 0, at(3), Vec::new())).unwrap();
    rig.cut_power(0);
    rig.write(Write::Register(reader(vec![id("in", 1), id("in", 0)]))).unwrap();
    rig.clock.set(50);
    assert_eq!(lags(&rig), [(0, 0), (3, 30)]);
    rig.commit(step(1, 1, at(6), Vec::new())).unwrap();
    assert_eq!(lags(&rig), [(0, 0), (0, 0)]);
}
