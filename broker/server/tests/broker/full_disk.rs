//! A disk with no room: writers are told, nothing is lost, and the broker can get out of it by itself.

use std::sync::Arc;
use std::time::Duration;

use stylus_broker::disk::Memory;
use stylus_broker::store::{Refusal, Write};
use stylus_broker::{Broker, Options};
use stylus_client::protocol::{Commit, Retention, StreamConfig};
use stylus_client::{Client, Error, Offset};
use tokio::time::timeout;

use crate::rig::{Dial, Rig, append, config, id, produce};

fn commit(sequence: u64) -> Commit {
    let value = format!("{sequence:0100}");
    produce(1, sequence, vec![append("in", 0, &[&value]), append("in", 1, &[&value])])
}

#[track_caller]
fn assert_holds(rig: &Rig, commits: u64) {
    let expected: Vec<_> = (0..commits).map(|sequence| format!("{sequence:0100}")).collect();
    assert_eq!([0, 1].map(|partition| rig.read(&id("in", partition)).unwrap()), [expected.clone(), expected]);
}

fn leave(disk: &Memory, bytes: u64) {
    disk.set_capacity(Some(disk.bytes_used() + bytes));
}

#[test]
fn a_commit_that_runs_out_of_room_at_any_byte_leaves_nothing() {
    let copied = Options::default();
    let direct = Options { direct_bytes: 0, segment_bytes: 1, ..Options::default() };
    let rolling = Options { wal_bytes: 0, ..Options::default() };
    for options in [copied, direct, rolling] {
        let mut refusals = 0;
        for room in 0..3000 {
            let mut rig = Rig::new(options.clone());
            rig.commit(commit(0)).unwrap();
            let before = rig.disk.files();
            leave(&rig.disk, room);
            let made = match rig.commit(commit(1)) {
                Ok(()) => 2,
                Err(error) => {
                    assert!(matches!(&error, Error::Full(why) if why.contains("disk is full")), "{error:?}");
                    assert_eq!(rig.disk.files(), before);
                    refusals += 1;
                    1
                }
            };
            assert_holds(&rig, made);
            if room % 2 == 0 {
                rig.cut_power(room);
                assert_holds(&rig, made);
            }
            rig.disk.set_capacity(None);
            (1..3).for_each(|sequence| rig.commit(commit(sequence)).unwrap());
            rig.cut_power(room);
            assert_holds(&rig, 3);
        }
        assert!((400..2000).contains(&refusals), "{refusals}");
    }
}

#[test]
fn a_repeat_is_acknowledged_beside_a_commit_that_does_not_fit() {
    let mut rig = Rig::new(Options::default());
    rig.commit(commit(0)).unwrap();
    leave(&rig.disk, 0);
    let outcomes = rig.store.write(vec![Write::Commit(commit(0)), Write::Commit(commit(1))]).unwrap();
    assert!(matches!(outcomes[..], [Ok(_), Err(Refusal::Other(Error::Full(_)))]), "{outcomes:?}");
}

#[test]
fn on_a_full_disk_the_broker_restarts_and_retention_makes_room() {
    let options = Options { reserve_bytes: 256 << 10, segment_bytes: 1000, ..Options::default() };
    let mut rig = Rig::new(options.clone());
    (0..1000).for_each(|sequence| rig.commit(commit(sequence)).unwrap());
    leave(&rig.disk, 0);
    let mut rig = Rig::open(rig.disk, options).unwrap();
    assert_holds(&rig, 1000);

    let retention = Retention { bytes: Some(1000), ..Retention::default() };
    rig.write(Write::Create(StreamConfig { retention, ..config("in") })).unwrap();
    assert!(matches!(rig.commit(commit(1000)), Err(Error::Full(_))), "records must not get the reserve");
    rig.store.trim().unwrap();
    rig.commit(commit(1000)).unwrap();
    rig.cut_power(0);
    assert_eq!(rig.extent(&id("in", 0)).end, Offset(1001));
    assert!(rig.disk.files().contains_key("reserve"));
}

#[test]
fn a_clean_stop_on_a_full_disk_loses_nothing() {
    let mut rig = Rig::new(Options::default());
    rig.commit(commit(0)).unwrap();
    leave(&rig.disk, 0);
    rig.store.close().unwrap();
    assert_holds(&Rig::open(rig.disk.crash(0), Options::default()).unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_command_is_told_and_a_service_waits() {
    let disk = Memory::new();
    let broker = Broker::open(Arc::new(disk.clone()), Arc::new(Dial::default()), Options::default()).unwrap();
    let [command, service] = [Some(Duration::from_secs(10)), None].map(|it| Client::new(broker.network(), "", it));
    command.create(config("in")).await.unwrap();
    leave(&disk, 0);
    assert!(matches!(command.commit(commit(0)).await, Err(Error::Full(_))));

    let mut waiting = std::pin::pin!(service.commit(commit(0)));
    assert!(timeout(Duration::from_secs(60), &mut waiting).await.is_err());
    disk.set_capacity(None);
    waiting.await.unwrap();
    assert_eq!(command.stream("in").await.unwrap().partitions[0].end, Offset(1));
}
