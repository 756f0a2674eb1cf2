//! What every back end of `Log` must do. `kafka::log` runs the same cases on Kafka.

use std::sync::Arc;
use std::time::Duration;

use stylus::log::{self, Admin};
use stylus::{Epoch, Offset, Timestamp, journal};
use stylus_broker::disk::Memory;
use stylus_broker::{Broker, Options};
use stylus_client::batch::{Batch, Builder};
use stylus_client::clock::SystemClock;
use stylus_client::network::Tcp;
use stylus_client::protocol::{
    Append, Commit, Fetch, Guard, PartitionId, Position, Reader, Report, Retention, StreamConfig, Upload,
};
use stylus_client::vitals::Pulse;
use stylus_client::{Client, Error};

use crate::support::project::Project;
use crate::support::services::Services;

pub type Link = Arc<dyn Admin>;

#[tokio::test]
async fn the_broker_in_memory_conforms() {
    let broker = Broker::open(Arc::new(Memory::new()), Arc::new(SystemClock), Options::default()).unwrap();
    check(|| Arc::new(Client::new(broker.network(), "this process", None))).await;
}

#[tokio::test]
async fn the_broker_as_a_service_conforms() {
    let project = Project::new("name = \"empty\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    check(|| Arc::new(Client::new(Arc::new(Tcp), &services.address, None))).await;
}

/// Each call of `connect` stands for another process.
pub async fn check(connect: impl Fn() -> Link) {
    let (one, other) = (connect(), connect());
    assert_eq!(one.id().await.unwrap(), other.id().await.unwrap());
    streams_keep_their_settings(&one, &other).await;
    records_come_back_as_written_and_once(&one, &other).await;
    a_commit_is_all_or_nothing(&one).await;
    a_long_poll_ends_with_a_record_or_its_wait(&one, &other).await;
    a_claim_fences_and_sees_all_before_it(&one, &other).await;
    a_journal_is_read_from_any_entry(&one, &connect()).await;
    an_entry_tells_where_its_output_ends(&one, &other).await;
    readers_have_lag_until_forgotten(&one, &other).await;
}

pub fn stream(name: &str, partitions: u32, owned: bool) -> StreamConfig {
    StreamConfig { name: name.into(), partitions, retention: Retention::default(), owned }
}

pub fn append(to: &PartitionId, values: &[&str]) -> Append {
    let mut batch = Builder::new();
    values.iter().for_each(|value| batch.push(value.as_bytes()));
    Append { to: to.clone(), batch: batch.finish() }
}

pub fn outside(appends: Vec<Append>) -> Commit {
    Commit { guard: Guard::Producer { id: fastrand::u64(..), sequence: 0 }, appends }
}

/// The entry `at`, whose value is its offset.
pub fn step(of: &PartitionId, epoch: Epoch, at: u64, mut appends: Vec<Append>, positions: Vec<Position>) -> Commit {
    appends.push(journal::append(of, at.to_string().as_bytes()));
    Commit { guard: Guard::Journal { journal: of.clone(), epoch, at: Offset(at), positions }, appends }
}

pub async fn source(log: &Link, name: &str) -> PartitionId {
    log.create(stream(name, 1, false)).await.unwrap();
    PartitionId::new(name, 0)
}

/// A journal, and an output for its owner.
pub async fn node(log: &Link, name: &str) -> (PartitionId, PartitionId) {
    let journal = log.create_journal(stream(&format!("{name}.journal"), 2, true)).await.unwrap().config.name;
    log.create(stream(name, 1, true)).await.unwrap();
    (PartitionId::new(journal, 1), PartitionId::new(name, 0))
}

pub async fn all(log: &Link, of: &PartitionId) -> Vec<String> {
    let extent = log::extent(log.as_ref(), of).await.unwrap();
    let values = log::values(log.as_ref(), of, extent.start, extent.end).await.unwrap();
    values.into_iter().map(|value| String::from_utf8(value).unwrap()).collect()
}

async fn end(log: &Link, of: &PartitionId) -> Offset {
    log::extent(log.as_ref(), of).await.unwrap().end
}

pub fn fetch(from: &PartitionId, offset: Offset, wait: Duration) -> Fetch {
    Fetch { from: from.clone(), offset, max_bytes: 1, wait }
}

async fn streams_keep_their_settings(one: &Link, other: &Link) {
    assert_eq!(other.stream("made").await, Err(Error::NoStream("made".into())));
    let mut config = stream("made", 3, true);
    assert_eq!(one.create(config.clone()).await.unwrap().partitions.len(), 3);
    config.retention.age = Some(Duration::from_secs(3600));
    other.create(config.clone()).await.unwrap();
    assert_eq!(one.stream("made").await.unwrap().config, config);
    // A node that has fewer shards than it once had keeps its partitions.
    assert_eq!(other.create(stream("made", 2, true)).await.unwrap().partitions.len(), 3);
    one.create(stream("outside", 3, false)).await.unwrap();
    for differing in [stream("outside", 2, false), stream("made", 3, false)] {
        assert!(matches!(other.create(differing).await, Err(Error::Refused(_))));
    }
}

async fn records_come_back_as_written_and_once(one: &Link, other: &Link) {
    let of = source(one, "written").await;
    let (large, mut batch) = (vec![b'x'; stylus_client::limits::RECORD_BYTES], Builder::new());
    batch.push_with(Some(b"key"), b"first", &[]);
    batch.push(&large);
    let commit = outside(vec![Append { to: of.clone(), batch: batch.finish() }, append(&of, &["third"])]);
    for _ in 0..2 {
        one.commit(commit.clone()).await.unwrap();
    }
    let batches = log::read(other.as_ref(), &of, Offset(0), end(other, &of).await).await.unwrap();
    let records: Vec<_> = batches.iter().flat_map(Batch::records).map(Result::unwrap).collect();
    assert!(records.iter().map(|it| it.value).eq([b"first".as_slice(), &large, b"third"]));
    assert_eq!((records[0].key, records[1].key), (Some(b"key".as_slice()), None));
    assert_eq!(log::values(other.as_ref(), &of, Offset(2), Offset(3)).await.unwrap(), [b"third"]);

    let appended = batches[0].appended();
    assert_eq!(other.offset_at(of.clone(), appended).await, Ok(Offset(0)));
    assert_eq!(other.offset_at(of.clone(), appended.plus(Duration::from_secs(3600))).await, Ok(end(other, &of).await));
    assert!(matches!(other.fetch(fetch(&of, Offset(99), Duration::ZERO)).await, Err(Error::PastEnd { .. })));
}

async fn a_commit_is_all_or_nothing(log: &Link) {
    let (of, (journal, output)) = (source(log, "whole").await, node(log, "guarded").await);
    for refused in [PartitionId::new("absent", 0), PartitionId::new("whole", 1), output, journal] {
        let outcome = log.commit(outside(vec![append(&of, &["lost"]), append(&refused, &["lost"])])).await;
        assert!(matches!(outcome, Err(Error::Refused(_) | Error::NoStream(_))), "{refused}: {outcome:?}");
    }
    log.commit(outside(vec![append(&of, &["kept"])])).await.unwrap();
    assert_eq!(all(log, &of).await, ["kept"]);
}

async fn a_long_poll_ends_with_a_record_or_its_wait(one: &Link, other: &Link) {
    let of = source(one, "polled").await;
    let nothing = other.fetch(fetch(&of, Offset(0), Duration::from_millis(200))).await.unwrap();
    assert!(nothing.batches.is_empty() && nothing.end == Offset(0));
    let poll = || other.fetch(fetch(&of, Offset(0), Duration::from_secs(100)));
    let (first, second, ()) = tokio::try_join!(poll(), poll(), one.commit(outside(vec![append(&of, &["a"])]))).unwrap();
    for fetched in [first, second] {
        assert_eq!(fetched.batches[0].records().next().unwrap().unwrap().value, b"a");
    }
}

async fn a_claim_fences_and_sees_all_before_it(one: &Link, other: &Link) {
    let (journal, output) = node(one, "fenced").await;
    let old = one.claim(journal.clone()).await.unwrap();
    let write = |epoch, at, value| step(&journal, epoch, at, vec![append(&output, &[value])], Vec::new());
    for _ in 0..2 {
        one.commit(write(old.epoch, 0, "old")).await.unwrap();
    }
    assert!(matches!(one.commit(write(old.epoch, 2, "early")).await, Err(Error::Refused(_))));

    let new = other.claim(journal.clone()).await.unwrap();
    assert_eq!((old.epoch, old.extent.end, new.epoch, new.extent.end), (Epoch(1), Offset(0), Epoch(2), Offset(1)));
    let fenced = Err(Error::Fenced { journal: journal.clone(), epoch: old.epoch, newest: new.epoch });
    assert_eq!(one.commit(write(old.epoch, 1, "zombie")).await, fenced);
    assert_eq!(
        one.report(Report { journal: journal.clone(), epoch: old.epoch, checkpointed: None, upload: None }).await,
        fenced
    );
    other.commit(write(new.epoch, 1, "new")).await.unwrap();
    assert_eq!(all(one, &output).await, ["old", "new"]);
    assert_eq!(all(one, &journal).await, ["0", "1"]);
}

async fn a_journal_is_read_from_any_entry(writer: &Link, reader: &Link) {
    let ((journal, _), mut epoch) = (node(writer, "numbered").await, Epoch(0));
    for at in 0..20 {
        if [0, 7, 8, 15].contains(&at) {
            epoch = writer.claim(journal.clone()).await.unwrap().epoch;
        }
        writer.commit(step(&journal, epoch, at, Vec::new(), Vec::new())).await.unwrap();
    }
    writer.claim(journal.clone()).await.unwrap();
    for at in [17, 3, 8, 19, 0, 7, 12] {
        let found = log::values(reader.as_ref(), &journal, Offset(at), Offset(at + 1)).await.unwrap();
        assert_eq!(found, [at.to_string().into_bytes()]);
    }
    assert!(reader.fetch(fetch(&journal, Offset(20), Duration::ZERO)).await.unwrap().batches.is_empty());
    assert!(matches!(reader.fetch(fetch(&journal, Offset(21), Duration::ZERO)).await, Err(Error::PastEnd { .. })));
}

async fn an_entry_tells_where_its_output_ends(one: &Link, other: &Link) {
    let (journal, output) = node(one, "marked").await;
    for (at, values) in (0..).zip([&["a", "b"][..], &["c"], &[]]) {
        let epoch = one.claim(journal.clone()).await.unwrap().epoch;
        let appends = (!values.is_empty()).then(|| append(&output, values));
        one.commit(step(&journal, epoch, at, appends.into_iter().collect(), Vec::new())).await.unwrap();
    }
    for (at, records) in [(0, 2), (1, 3), (2, 3)] {
        let entry = log::read(other.as_ref(), &journal, Offset(at), Offset(at + 1)).await.unwrap();
        let ends = log::ends(&entry[0].records().next().unwrap().unwrap()).unwrap();
        assert_eq!(ends.is_some(), other.has_gaps());
        let end = ends.map_or(Offset(records), |ends| ends[0].offset);
        assert_eq!(log::values(other.as_ref(), &output, Offset(0), end).await.unwrap().len() as u64, records);
    }
}

async fn readers_have_lag_until_forgotten(one: &Link, other: &Link) {
    let (of, (journal, _)) = (source(one, "read").await, node(one, "reading").await);
    let reads = vec![of.clone()];
    let reader =
        Reader { journal: journal.clone(), pipeline: "p".into(), node: "n".into(), needs: reads.clone(), reads };
    one.register(reader.clone()).await.unwrap();
    one.commit(outside(vec![append(&of, &["a", "b", "c"])])).await.unwrap();
    let lag = async || other.readers(Some("p")).await.unwrap()[0].lags[0].records;
    let (epoch, markers) = (one.claim(journal.clone()).await.unwrap().epoch, u64::from(one.has_gaps()));
    assert_eq!(lag().await, 3 + markers);
    for (at, offset, left) in [(0, 1, 2 + markers), (1, 3, 0)] {
        let positions = vec![Position { of: of.clone(), offset: Offset(offset) }];
        one.commit(step(&journal, epoch, at, Vec::new(), positions)).await.unwrap();
        assert_eq!(lag().await, left);
    }
    assert_eq!(other.readers(Some("another")).await, Ok(Vec::new()));
    let (checkpointed, upload) = (Some(Timestamp(5)), Some(Upload { time: Timestamp(7), holds: Vec::new() }));
    one.report(Report { journal: journal.clone(), epoch, checkpointed, upload }).await.unwrap();
    one.pulse(Pulse { journal: journal.clone(), epoch, figures: "figures".into() }).await.unwrap();
    let info = other.readers(Some("p")).await.unwrap().remove(0);
    assert_eq!((info.epoch, info.heard.unwrap().figures), (epoch, "figures".into()));
    assert_eq!((info.reader, info.checkpointed, info.uploaded), (reader, checkpointed, Some(Timestamp(7))));
    assert_eq!((other.forget(journal.clone()).await, other.forget(journal).await), (Ok(true), Ok(false)));
    assert_eq!(one.readers(None).await, Ok(Vec::new()));
}
