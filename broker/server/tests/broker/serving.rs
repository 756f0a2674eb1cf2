//! The broker and the client together.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stylus_broker::disk::{Folder, Memory};
use stylus_broker::{Broker, Options};
use stylus_client::clock::SystemClock;
use stylus_client::network::Tcp;
use stylus_client::protocol::{Reader, Report, Retention, StreamConfig};
use stylus_client::vitals::Pulse;
use stylus_client::{Client, Epoch, Error, Offset, Timestamp, limits};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::rig::{Dial, append, assert_refused, config, fetch, id, produce, step, values};

const HOUR: Duration = Duration::from_secs(3600);

/// A broker in memory that has the stream `in`, and a client of it.
pub async fn in_process(disk: &Memory, options: Options) -> (Broker, Client) {
    let broker = Broker::open(Arc::new(disk.clone()), Arc::new(SystemClock), options).unwrap();
    let client = Client::new(broker.network(), "", Some(Duration::from_secs(10)));
    client.create(config("in")).await.unwrap();
    (broker, client)
}

async fn on_loopback(folder: &Path, address: SocketAddr) -> (Broker, SocketAddr, JoinHandle<()>) {
    let broker = Broker::open(Arc::new(Folder::open(folder).unwrap()), Arc::new(SystemClock), Options::default());
    let (broker, listener) = (broker.unwrap(), TcpListener::bind(address).await.unwrap());
    let (served, address) = (broker.clone(), listener.local_addr().unwrap());
    (broker, address, tokio::spawn(async move { served.serve(listener).await }))
}

#[tokio::test]
async fn every_call_gets_its_answer() {
    let (_broker, client) = in_process(&Memory::new(), Options::default()).await;
    assert_eq!(client.log_id().await.unwrap(), client.clone().log_id().await.unwrap());
    assert_eq!(client.stream("journal").await, Err(Error::NoStream("journal".into())));
    let journal = client.create(config("journal")).await.unwrap();
    assert_eq!(client.streams().await.unwrap(), [client.stream("in").await.unwrap(), journal]);

    let journal = id("journal", 0);
    let (pipeline, node, reads) = ("p".into(), "n".into(), vec![id("in", 2)]);
    client.register(Reader { journal: journal.clone(), pipeline, node, reads, needs: vec![] }).await.unwrap();
    let epoch = client.claim(journal.clone()).await.unwrap().epoch;
    client.commit(step(epoch.0, 0, Vec::new(), vec![append("in", 2, &["a", "b"])])).await.unwrap();
    let checkpointed = Some(Timestamp(4));
    client.report(Report { journal: journal.clone(), epoch, checkpointed, upload: None }).await.unwrap();

    let fetched = client.fetch(fetch(id("in", 2), 1, HOUR)).await.unwrap();
    assert_eq!((values(&fetched.batches), fetched.end), (vec!["a".into(), "b".into()], Offset(2)));
    assert_eq!(client.offset_at(id("in", 2), Timestamp::MAX).await, Ok(Offset(2)));
    let readers = client.readers().await.unwrap();
    assert_eq!((readers[0].lags[0].records, readers[0].checkpointed), (2, checkpointed));
    assert_eq!(client.forget(journal).await, Ok(true));

    let too_much = vec![append("in", 0, &[&"x".repeat(1 << 20)]); limits::COMMIT_BYTES >> 20];
    assert_refused(client.commit(produce(1, 0, too_much)).await, "over the limit");
}

#[tokio::test]
async fn a_pulse_counts_only_from_a_known_reader_that_is_not_fenced() {
    let (_broker, client) = in_process(&Memory::new(), Options::default()).await;
    client.create(config("journal")).await.unwrap();
    let journal = id("journal", 0);
    let pulse = |epoch, figures: &str| Pulse { journal: journal.clone(), epoch, figures: figures.to_owned().into() };
    let heard = async || client.readers().await.unwrap().remove(0).heard.map(|heard| heard.figures);

    client.pulse(pulse(Epoch(0), "unknown")).await.unwrap();
    let (pipeline, node) = ("p".into(), "n".into());
    client.register(Reader { journal: journal.clone(), pipeline, node, reads: vec![], needs: vec![] }).await.unwrap();
    assert_eq!(heard().await, None);
    let old = client.claim(journal.clone()).await.unwrap().epoch;
    client.pulse(pulse(old, "old")).await.unwrap();
    let new = client.claim(journal.clone()).await.unwrap().epoch;
    for (epoch, figures, kept) in [(Epoch(0), "starting", "starting"), (new, "new", "new"), (old, "fenced", "new")] {
        client.pulse(pulse(epoch, figures)).await.unwrap();
        assert_eq!(heard().await, Some(kept.into()));
    }
    assert_refused(client.pulse(pulse(new, &"x".repeat(3000))).await, "3000 bytes");
}

#[tokio::test(start_paused = true)]
async fn long_polls_wake_at_once_or_run_out() {
    let (_broker, client) = in_process(&Memory::new(), Options::default()).await;
    let mut polls = JoinSet::new();
    for number in 0..400 {
        let client = client.clone();
        polls
            .spawn(async move { client.fetch(fetch(id("in", number % 2), 0, Duration::from_secs(60))).await.unwrap() });
    }
    let began = Instant::now();
    sleep(Duration::from_secs(30)).await;
    client.commit(produce(1, 0, vec![append("in", 1, &["news"])])).await.unwrap();
    for (seconds, expected) in [(30, vec!["news"]), (60, vec![])] {
        for _ in 0..200 {
            assert_eq!(values(&polls.join_next().await.unwrap().unwrap().batches), expected);
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_long_polls_do_not_pile_up() {
    let (_broker, client) = in_process(&Memory::new(), Options::default()).await;
    for _ in 0..limits::REQUESTS + 100 {
        assert!(timeout(Duration::from_millis(1), client.fetch(fetch(id("in", 0), 0, HOUR))).await.is_err());
    }
    assert_eq!(client.fetch(fetch(id("in", 0), 0, Duration::ZERO)).await.unwrap().end, Offset(0));
}

#[tokio::test]
async fn concurrent_commits_share_fsyncs() {
    let disk = Memory::new();
    let (_broker, client) = in_process(&disk, Options::default()).await;
    let mut commits = JoinSet::new();
    for producer in 0..1000 {
        let client = client.clone();
        commits.spawn(async move { client.commit(produce(producer, 0, vec![append("in", 0, &["x"])])).await.unwrap() });
    }
    commits.join_all().await;
    assert_eq!(client.stream("in").await.unwrap().partitions[0].end, Offset(1000));
    assert!(disk.syncs() < 1000, "{}", disk.syncs());
}

#[tokio::test(start_paused = true)]
async fn retention_runs_by_itself() {
    let clock = Arc::new(Dial::default());
    let broker = Broker::open(Arc::new(Memory::new()), clock.clone(), Options::default()).unwrap();
    let client = Client::new(broker.network(), "", None);
    let retention = Retention { age: Some(HOUR), ..Retention::default() };
    client.create(StreamConfig { retention, ..config("in") }).await.unwrap();
    client.commit(produce(1, 0, vec![append("in", 0, &["old"])])).await.unwrap();
    clock.set(4000);
    sleep(Duration::from_secs(11)).await;
    assert!(matches!(client.fetch(fetch(id("in", 0), 0, HOUR)).await, Err(Error::Expired { .. })));
}

#[tokio::test]
async fn a_failed_disk_stops_the_broker_and_tells_the_writer() {
    let disk = Memory::new();
    let (broker, client) = in_process(&disk, Options::default()).await;
    disk.fail_after(0);
    let commit = || client.commit(produce(1, 0, vec![append("in", 0, &["x"])]));
    let (result, failure) = tokio::join!(commit(), broker.failed());
    assert_eq!(result, Err(Error::Failed(failure.to_string())));
    disk.repair();
    assert_eq!(commit().await, result);
}

#[tokio::test]
async fn a_folder_has_one_broker_until_it_closes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made/on/demand");
    let (broker, _, serving) = on_loopback(&path, ([127, 0, 0, 1], 0).into()).await;
    assert_eq!(Folder::open(&path).err(), Some(stylus_broker::Error::Locked));
    broker.close().await;
    serving.await.unwrap();
    assert!(Folder::open(&path).is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_carries_on_through_restarts_but_not_onto_a_new_log() {
    let folder = tempfile::tempdir().unwrap();
    let (mut broker, address, mut serving) = on_loopback(folder.path(), ([127, 0, 0, 1], 0).into()).await;
    let client = Client::new(Arc::new(Tcp), &address.to_string(), None);
    client.create(config("in")).await.unwrap();

    let value = |sequence: u64| sequence.to_string().repeat(if sequence.is_multiple_of(10) { 300_000 } else { 1 });
    let writer = client.clone();
    let writing = tokio::spawn(async move {
        for sequence in 0..100 {
            writer.commit(produce(1, sequence, vec![append("in", 0, &[&value(sequence)])])).await.unwrap();
        }
    });
    let mut read = Vec::new();
    while read.len() < 100 {
        let before = read.len();
        read.extend(values(&client.fetch(fetch(id("in", 0), before as u64, HOUR)).await.unwrap().batches));
        if read.len() / 15 > before / 15 {
            broker.close().await;
            serving.await.unwrap();
            (broker, _, serving) = on_loopback(folder.path(), address).await;
        }
    }
    writing.await.unwrap();
    assert!(read.into_iter().eq((0..100).map(value)));
    assert_eq!(client.stream("in").await.unwrap().partitions[0].end, Offset(100));

    broker.close().await;
    serving.await.unwrap();
    let _new = on_loopback(&folder.path().join("new"), address).await;
    assert!(matches!(client.streams().await, Err(Error::NewLog { .. })));
}
