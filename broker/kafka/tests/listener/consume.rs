//! Fetching, waiting, and finding offsets by time.

use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{OffsetOutOfRange, UnknownTopicOrPartition};
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest};
use kafka_protocol::records::TimestampType;
use stylus_broker::Options;
use stylus_broker::disk::Memory;
use stylus_broker::store::salvage::{self, Salvage};
use stylus_client::LogId;
use stylus_client::batch::Builder;
use stylus_client::protocol::{Append, Commit, Guard, PartitionId};
use tokio::time::{Instant, sleep};

use crate::fuzz::samples::{self, TOPIC, name};
use crate::rig::{Client, NOW, Rig, batch, records, result, timed, values};

async fn look_up(client: &mut Client, time: i64) -> (i64, i64) {
    let found = client.call(7, &samples::list_offsets(TOPIC, time)).await.topics.remove(0).partitions.remove(0);
    assert_eq!(found.error_code, 0);
    (found.offset, found.timestamp)
}

#[tokio::test]
async fn native_records_are_served_with_the_time_of_their_append() {
    let mut rig = Rig::new(Options::default()).await;
    let mut builder = Builder::new();
    ["a", "b"].iter().for_each(|value| builder.push(value.as_bytes()));
    let appends = vec![Append { to: PartitionId::new(TOPIC, 0), batch: builder.finish() }];
    rig.native().commit(Commit { guard: Guard::Producer { id: 1, sequence: 0 }, appends }).await.unwrap();
    let mut client = rig.connect().await;
    let served = records(&client.fetch(&samples::fetch(TOPIC, &[(0, 1)])).await[0]);
    let times: Vec<_> = served.iter().map(|record| (record.offset, record.timestamp, record.timestamp_type)).collect();
    assert_eq!(times, [0, 1].map(|offset| (offset, NOW, TimestampType::LogAppend)));
    assert_eq!([look_up(&mut client, NOW).await, look_up(&mut client, NOW + 1).await], [(0, NOW), (-1, -1)]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_waits_for_enough_bytes_in_any_of_its_partitions() {
    let mut rig = Rig::inline().await;
    let (mut consumer, mut producer, second) = (rig.pipe(), rig.pipe(), Duration::from_secs(1));
    let poll =
        |from, min_bytes| samples::fetch(TOPIC, &[(0, 0), (1, from)]).with_max_wait_ms(9000).with_min_bytes(min_bytes);
    let long = "x".repeat(1000);
    for (request, expected, seconds) in [(poll(0, 1), 1, 1), (poll(3, 2000), 2, 2), (poll(6, 9999), 3, 9)] {
        let start = Instant::now();
        let appending = async {
            for _ in 0..3 {
                sleep(second).await;
                producer.produce(1, batch(&[&long])).await.unwrap();
            }
        };
        let ((found, waited), ()) =
            tokio::join!(async { (consumer.fetch(&request).await, start.elapsed()) }, appending);
        assert_eq!((values(&found[0]).len(), values(&found[1]).len(), waited.as_secs()), (0, expected, seconds));
    }

    let start = Instant::now();
    consumer.send(12, &poll(9, 1)).await;
    sleep(second).await;
    producer.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name(TOPIC)])).await;
    let found = consumer.receive::<FetchRequest>(12).await.responses.remove(0).partitions;
    assert_eq!((result(found[0].error_code), start.elapsed().as_secs()), (Err(UnknownTopicOrPartition), 1));
}

#[tokio::test]
async fn limits_are_kept_but_never_hide_the_first_batch() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    for partition in [0, 0, 1, 1] {
        client.produce(partition, batch(&[&"x".repeat(1000)])).await.unwrap();
    }
    for (max_bytes, partition_bytes, expected) in
        [(0, 0, [1, 0]), (1, 9999, [1, 0]), (9999, 1, [1, 1]), (3500, 9999, [2, 1]), (9999, 9999, [2, 2])]
    {
        let mut request = samples::fetch(TOPIC, &[(0, 0), (1, 0)]).with_max_bytes(max_bytes);
        request.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = partition_bytes);
        let found = client.fetch(&request).await;
        assert_eq!(
            found.iter().map(|it| values(it).len()).collect::<Vec<_>>(),
            expected,
            "{max_bytes} {partition_bytes}"
        );
        assert!(found.iter().all(|it| (it.log_start_offset, it.high_watermark, it.last_stable_offset) == (0, 2, 2)));
    }
    let request = samples::fetch(TOPIC, &[(0, 3), (0, -1), (2, 0), (1, 2)]).with_max_wait_ms(i32::MAX);
    let results: Vec<_> = client.fetch(&request).await.iter().map(|it| result(it.error_code)).collect();
    assert_eq!(results, [Err(OffsetOutOfRange), Err(OffsetOutOfRange), Err(UnknownTopicOrPartition), Ok(())]);
}

#[tokio::test]
async fn a_consumer_passes_over_what_a_salvage_gave_up() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    for value in ["first", "second", "third"] {
        client.produce(0, batch(&[value])).await.unwrap();
    }
    rig.broker.close().await;
    let mut files = rig.disk.files();
    let segment = files.iter_mut().find(|(name, _)| name.ends_with(".segment")).unwrap().1;
    let at = segment.windows(6).position(|bytes| bytes == b"second").unwrap();
    segment[at] ^= 1;
    let disk = Memory::with_files(files);
    salvage::salvage(std::sync::Arc::new(disk.clone()), Salvage { new_log: LogId(1), is_journal: |_| false }).unwrap();
    let mut rig = Rig::open(disk, Options::default());
    let served = records(&rig.connect().await.fetch(&samples::fetch(TOPIC, &[(0, 1)])).await[0]);
    assert_eq!(served.iter().map(|record| record.offset).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn a_search_by_time_agrees_with_a_scan_and_reads_little() {
    let mut rig = Rig::new(Options { segment_bytes: 20_000, ..Options::default() }).await;
    let (mut client, mut random, mut times) = (rig.connect().await, Rng::with_seed(1), Vec::new());
    assert_eq!([look_up(&mut client, 0).await, look_up(&mut client, -3).await], [(-1, -1); 2]);
    let value = "x".repeat(500);
    for at in 0..300 {
        let records = [0; 3].map(|_| (10 * at + random.i64(0..200), value.as_str()));
        client.produce(0, timed(&records)).await.unwrap();
        times.extend(records.map(|(time, _)| time));
    }
    rig.cut_power(0);
    let mut client = rig.connect().await;
    let scan = |wanted| (0..).zip(times.iter().copied()).find(|(_, time)| *time >= wanted).unwrap_or((-1, -1));
    for wanted in (0..200).map(|_| random.i64(0..3300)) {
        let read = rig.disk.bytes_read();
        assert_eq!(look_up(&mut client, wanted).await, scan(wanted));
        assert!(rig.disk.bytes_read() - read < 50_000);
    }
    assert_eq!(look_up(&mut client, -3).await, scan(*times.iter().max().unwrap()));
    assert_eq!([look_up(&mut client, -2).await, look_up(&mut client, -1).await], [(0, -1), (900, -1)]);
}

#[tokio::test]
async fn a_request_searches_each_partition_once() {
    let mut rig = Rig::new(Options::default()).await;
    let (mut client, mut request) = (rig.connect().await, samples::list_offsets(TOPIC, 0));
    client.produce(0, timed(&[(5, "a")])).await.unwrap();
    request.topics[0].partitions.extend_from_within(..);
    let found = client.call(7, &request).await.topics.remove(0).partitions;
    assert_eq!(
        (found[0].timestamp, result(found[1].error_code)),
        (5, Err(kafka_protocol::ResponseError::InvalidRequest))
    );
}
