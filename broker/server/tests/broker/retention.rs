//! What is deleted, and what is spared.

use std::time::Duration;

use stylus_broker::Options;
use stylus_broker::store::Write;
use stylus_client::message::Response;
use stylus_client::protocol::{Position, Reader, Report, Retention, StreamConfig, Upload};
use stylus_client::{Epoch, Error, Offset};

use crate::rig::{Rig, assert_refused, config, id, second, step};

const AGE: Retention = Retention { age: Some(Duration::from_secs(100)), bytes: None, cap_bytes: None };

fn keeping(stream: &str, retention: Retention) -> Rig {
    let mut rig = Rig::new(Options::default());
    rig.write(Write::Create(StreamConfig { retention, ..config(stream) })).unwrap();
    rig
}

/// Each record fills a segment, of a little over 10,000 bytes.
fn fill(rig: &mut Rig, records: usize) {
    (0..records).for_each(|_| rig.produce(&[&"x".repeat(10_000)]));
}

fn start_after_trim(rig: &mut Rig) -> u64 {
    rig.store.trim().unwrap();
    rig.extent(&id("in", 0)).start.0
}

fn register(rig: &mut Rig) {
    let (pipeline, node, needs) = ("p".into(), "n".into(), vec![id("in", 0)]);
    rig.write(Write::Register(Reader { journal: id("journal", 0), pipeline, node, reads: vec![], needs })).unwrap();
}

fn hold(rig: &mut Rig, epoch: u64, offset: u64) -> Result<Response, Error> {
    let upload = Some(Upload { time: second(5), holds: vec![Position { of: id("in", 0), offset: Offset(offset) }] });
    rig.write(Write::Report(Report { journal: id("journal", 0), epoch: Epoch(epoch), checkpointed: None, upload }))
}

#[test]
fn a_slow_stream_expires_by_age_down_to_nothing() {
    let mut rig = keeping("in", AGE);
    for time in (0..300).step_by(10) {
        rig.clock.set(time);
        rig.produce(&["x"]);
        let oldest = start_after_trim(&mut rig) as i64 * 10;
        assert!(oldest <= (time - 100).max(0) && oldest >= time - 125, "{oldest} at {time}");
    }
    rig.clock.set(1000);
    assert_eq!(start_after_trim(&mut rig), 30);
    rig.cut_power(0);
    assert!(rig.segments().is_empty());
    let expired = Error::Expired { of: id("in", 0), wanted: Offset(3), start: Offset(30) };
    assert_eq!(rig.fetch(&id("in", 0), 3, 1).unwrap_err(), expired);
    rig.produce(&["again"]);
    assert_eq!(rig.fetch(&id("in", 0), 30, 1).unwrap()[0].offset(), Offset(30));
}

#[test]
fn size_takes_the_oldest_and_never_the_newest() {
    for (bytes, start) in [(35_000, 7), (1, 9)] {
        let mut rig = keeping("in", Retention { bytes: Some(bytes), ..Retention::default() });
        fill(&mut rig, 10);
        assert_eq!(start_after_trim(&mut rig), start);
        assert_eq!(rig.segments().len() as u64, 10 - start);
        let syncs = rig.disk.syncs();
        assert_eq!((start_after_trim(&mut rig), rig.disk.syncs()), (start, syncs));
    }
}

#[test]
fn holds_spare_records_up_to_the_cap_or_until_forgotten() {
    let mut rig = keeping("in", Retention { age: None, bytes: Some(1), cap_bytes: Some(105_000) });
    rig.claim(1);
    assert_refused(hold(&mut rig, 1, 4), "register it");
    register(&mut rig);
    fill(&mut rig, 10);
    assert_eq!(start_after_trim(&mut rig), 0);

    hold(&mut rig, 1, 4).unwrap();
    rig.cut_power(0);
    register(&mut rig);
    rig.claim(2);
    assert!(matches!(hold(&mut rig, 1, 8), Err(Error::Fenced { .. })));
    assert_eq!(start_after_trim(&mut rig), 4);
    assert_eq!(rig.store.view().readers()[0].uploaded, Some(second(5)));

    fill(&mut rig, 10);
    assert_eq!(start_after_trim(&mut rig), 10);
    assert_eq!(rig.write(Write::Forget(id("journal", 0))), Ok(Response::Forgotten(true)));
    assert_eq!(rig.write(Write::Forget(id("journal", 0))), Ok(Response::Forgotten(false)));
    assert_eq!(start_after_trim(&mut rig), 19);
}

#[test]
fn a_journal_keeps_its_last_entry() {
    let mut rig = keeping("journal", AGE);
    rig.claim(1);
    for at in 0..3 {
        rig.clock.set(at * 1000);
        rig.commit(step(1, at as u64, Vec::new(), Vec::new())).unwrap();
    }
    rig.clock.set(1_000_000);
    rig.store.trim().unwrap();
    assert_eq!(rig.read(&id("journal", 0)).unwrap(), ["step 2"]);
}

#[test]
fn no_segment_goes_before_its_tombstone_is_durable() {
    let mut rig = keeping("in", Retention { bytes: Some(1), ..Retention::default() });
    fill(&mut rig, 3);
    rig.disk.fail_after(1);
    assert!(rig.store.trim().unwrap_err().to_string().contains("cannot sync"));
    rig.cut_power(0);
    assert_eq!(rig.read(&id("in", 0)).unwrap().len(), 3);
}
