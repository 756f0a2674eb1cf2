//! What a write does, what it costs, and when it is refused.

use stylus_broker::Options;
use stylus_broker::store::Write;
use stylus_client::protocol::{Append, Retention, StreamConfig};
use stylus_client::{Epoch, Error, Offset};

use crate::rig::{Rig, append, assert_refused, config, id, produce, step};

#[test]
fn a_group_of_small_commits_costs_one_fsync() {
    let mut rig = Rig::new(Options::default());
    let syncs = rig.disk.syncs();
    let everywhere = || (0..4).map(|partition| append("in", partition, &["x"])).collect();
    let outcomes = rig.store.write((0..50).map(|id| Write::Commit(produce(id, 0, everywhere()))).collect()).unwrap();
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(rig.disk.syncs() - syncs, 1);
    rig.cut_power(0);
    assert_eq!(rig.read(&id("in", 3)).unwrap().len(), 50);
}

#[test]
fn a_large_batch_is_written_once() {
    let mut rig = Rig::new(Options::default());
    let (written, value) = (rig.disk.bytes_written(), "x".repeat(1 << 20));
    rig.produce(&[&value]);
    assert!(rig.disk.bytes_written() - written < (1 << 20) + 1000);
    rig.cut_power(0);
    assert_eq!(rig.read(&id("in", 0)).unwrap(), [value]);
}

#[test]
fn creating_makes_no_file_and_repeating_it_writes_nothing() {
    let mut rig = Rig::new(Options::default());
    assert!(rig.segments().is_empty());
    let written = rig.disk.bytes_written();
    rig.write(Write::Create(config("in"))).unwrap();
    assert_eq!(rig.disk.bytes_written(), written);

    let changed = StreamConfig { retention: Retention { bytes: Some(1), ..Retention::default() }, ..config("in") };
    rig.write(Write::Create(changed.clone())).unwrap();
    rig.cut_power(0);
    assert_eq!(rig.store.view().stream("in").unwrap().config, changed);

    assert_refused(
        rig.write(Write::Create(StreamConfig { partitions: 2, ..config("in") })),
        "with 4 partitions, not 2",
    );
    assert_refused(rig.write(Write::Create(StreamConfig { owned: true, ..config("in") })), "written from outside");
    assert_refused(rig.write(Write::Create(StreamConfig { partitions: 0, ..config("new") })), "1 to 4096");
    for name in ["", ".hidden", "a/b", "é", &"x".repeat(201)] {
        assert_refused(rig.write(Write::Create(config(name))), "cannot name a stream");
    }
}

#[test]
fn one_bad_append_refuses_the_whole_commit() {
    let mut rig = Rig::new(Options::default());
    let mut attempt = |bad: Append| rig.commit(produce(1, 0, vec![append("in", 0, &["x"]), bad]));
    assert_eq!(attempt(append("nowhere", 0, &["x"])), Err(Error::NoStream("nowhere".into())));
    assert_refused(attempt(append("in", 4, &["x"])), "partitions 0 to 3");
    assert_refused(attempt(append("out", 0, &["x"])), "owned by a node");
    assert_refused(attempt(append("in", 1, &[])), "no records");
    assert_refused(attempt(Append { to: id("in", 1), batch: vec![2; 100].into() }), "not valid");
    attempt(append("in", 0, &["y"])).unwrap();
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["x", "y"]);
}

#[test]
fn a_producers_repeat_is_not_applied_even_after_a_restart() {
    for wal_bytes in [1, 1 << 20] {
        let mut rig = Rig::new(Options { wal_bytes, ..Options::default() });
        let commit = |sequence, value| produce(7, sequence, vec![append("in", 0, &[value])]);
        let twice = vec![Write::Commit(commit(0, "a")); 2];
        assert!(rig.store.write(twice).unwrap().iter().all(Result::is_ok));
        rig.commit(commit(1, "b")).unwrap();
        rig.cut_power(0);
        rig.commit(commit(1, "b")).unwrap();
        rig.commit(commit(0, "a")).unwrap();
        assert_refused(rig.commit(commit(3, "d")), "where 2 comes next");
        assert_eq!(rig.read(&id("in", 0)).unwrap(), ["a", "b"]);
    }
}

#[test]
fn a_whole_pipeline_of_commits_can_be_sent_again_after_a_restart() {
    let mut rig = Rig::new(Options::default());
    let commit = |sequence: u64| Write::Commit(produce(7, sequence, vec![append("in", 0, &[&sequence.to_string()])]));
    for sent in [6, 8] {
        assert!(rig.store.write((0..sent).map(commit).collect()).unwrap().iter().all(Result::is_ok));
        rig.cut_power(sent);
    }
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[test]
fn the_quietest_producer_is_forgotten_and_can_go_on() {
    let mut rig = Rig::new(Options::default());
    let commit = |id, sequence| produce(id, sequence, vec![append("in", 0, &["x"])]);
    rig.store.write((0..10_000).map(|id| Write::Commit(produce(id, 0, Vec::new()))).collect()).unwrap();
    rig.commit(commit(0, 1)).unwrap();
    rig.commit(commit(10_000, 0)).unwrap();
    assert_refused(rig.commit(commit(0, 5)), "where 2 comes next");
    rig.commit(commit(1, 5)).unwrap();
    assert_eq!(rig.extent(&id("in", 0)).end, Offset(3));
}

#[test]
fn a_claim_fences_earlier_epochs_for_good() {
    let mut rig = Rig::new(Options::default());
    let commit = |epoch, at| step(epoch, at, Vec::new(), vec![append("out", 1, &[&format!("{epoch}:{at}")])]);
    assert_refused(rig.commit(commit(1, 0)), "never granted");
    assert_eq!(rig.claim(10).epoch, Epoch(1));
    rig.commit(commit(1, 0)).unwrap();

    let claim = rig.claim(20);
    assert_eq!((claim.epoch, claim.extent.end), (Epoch(2), Offset(1)));
    rig.cut_power(0);
    assert_eq!(rig.claim(20), claim, "a repeated claim must not fence its sender");
    let fenced = Err(Error::Fenced { journal: id("journal", 0), epoch: Epoch(1), newest: Epoch(2) });
    assert_eq!(rig.commit(commit(1, 1)), fenced);
    assert_refused(rig.commit(commit(2, 0)), "an earlier epoch wrote entry 0");
    assert_refused(rig.commit(commit(2, 2)), "does not follow");

    rig.commit(commit(2, 1)).unwrap();
    rig.cut_power(1);
    rig.commit(commit(2, 1)).unwrap();
    assert_eq!(rig.read(&id("out", 1)).unwrap(), ["1:0", "2:1"]);
    assert_eq!(rig.read(&id("journal", 0)).unwrap(), ["step 0", "step 1"]);
}

#[test]
fn a_journal_takes_one_entry_a_commit_from_its_owner_alone() {
    let mut rig = Rig::new(Options::default());
    rig.claim(1);
    rig.write(Write::Claim { journal: id("journal", 1), token: 2 }).unwrap();
    assert_refused(rig.commit(step(1, 0, Vec::new(), vec![append("journal", 0, &["more"])])), "holds 2 entries");
    assert_refused(rig.commit(step(1, 0, Vec::new(), vec![append("journal", 1, &["x"])])), "another shard");
    assert_refused(rig.write(Write::Claim { journal: id("in", 0), token: 3 }), "cannot be a journal");
}

#[test]
fn after_a_failed_fsync_nothing_is_shown_or_written() {
    let mut rig = Rig::new(Options::default());
    rig.produce(&["safe"]);
    // The segment and the write-ahead log take their writes; the fsync fails.
    rig.disk.fail_after(2);
    let write = || vec![Write::Commit(produce(9, 0, vec![append("in", 0, &["doubtful"])]))];
    let error = rig.store.write(write()).unwrap_err();
    assert!(error.to_string().contains("cannot sync wal"), "{error}");
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["safe"]);

    rig.disk.repair();
    let syncs = rig.disk.syncs();
    assert_eq!(rig.store.write(write()).unwrap_err(), error);
    assert_eq!(rig.store.close().unwrap_err(), error);
    assert_eq!(rig.disk.syncs(), syncs);

    // A restart finds the write in the cache, though not on the disk. Once shown, it must stay.
    let mut rig = Rig::open(rig.disk, Options::default()).unwrap();
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["safe", "doubtful"]);
    rig.cut_power(0);
    assert_eq!(rig.read(&id("in", 0)).unwrap(), ["safe", "doubtful"]);
}
