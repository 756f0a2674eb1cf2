//! What is acknowledged is durable, is stored once, and is read back as it was sent.

use std::io::Write;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use stylus_broker::Options;
use stylus_client::limits::RECORD_BYTES;
use stylus_client::protocol::{Retention, StreamConfig};

use crate::fuzz::samples::{self, TOPIC, encode, frame};
use crate::rig::{NOW, Rig, batch, offset, records, sent, varint};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[tokio::test]
async fn records_come_back_byte_for_byte_under_every_codec() {
    // A key, a null value, and the header `h` twice, once null. Then a long value, 3 ms earlier.
    let first = b"\x1c\0\0\0\x02k\x01\x04\x02h\x02v\x02h\x01";
    let second = [&b"\0\x05\x02\x01"[..], &varint(100_000), &[b'x'; 100_000], b"\0"].concat();
    let plain = [&first[..], &varint(second.len() as i64), &second].concat();
    let snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let blocks =
        plain.chunks(32 << 10).map(snappy).flat_map(|it| [(it.len() as u32).to_be_bytes().to_vec(), it].concat());
    let xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect();
    let mut lz4 = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
    lz4.write_all(&plain).unwrap();
    let zstd = zstd::encode_all(&plain[..], 1).unwrap();
    let forms =
        [(0, plain.clone()), (1, gzip(&plain)), (2, snappy(&plain)), (2, xerial), (3, lz4.finish().0), (4, zstd)];

    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    for (at, (codec, form)) in (0..).step_by(2).zip(forms) {
        assert_eq!(client.produce(0, samples::batch(codec, 2, &form)).await, Ok(at), "codec {codec}");
        let served = client.fetch(&samples::fetch(TOPIC, &[(0, at)])).await.remove(0);
        assert_eq!(served.records.as_ref().unwrap()[16..], samples::batch(0, 2, &plain)[16..]);
        let times: Vec<_> = records(&served).iter().map(|record| (record.offset, record.timestamp)).collect();
        assert_eq!(times, [(at, 1000), (at + 1, 997)]);
    }
}

#[tokio::test]
async fn message_sets_of_old_clients_become_batches() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    let inner = [samples::message(1, 0, 50, b"a"), samples::message(1, 0, 40, b"b")].concat();
    assert_eq!(client.produce(0, [samples::message(1, 1, 50, &gzip(&inner)), inner].concat()).await, Ok(0));
    assert_eq!(client.produce(0, samples::message(0, 0, 0, b"c")).await, Ok(4));
    let mut flipped = samples::message(0, 0, 0, b"d");
    flipped[26] ^= 1;
    assert_eq!(client.produce(0, flipped).await, Err(CorruptMessage));
    assert_eq!(client.consume(0).await, ["a", "b", "a", "b", "c"]);
    let served = records(&client.fetch(&samples::fetch(TOPIC, &[(0, 0)])).await[0]);
    assert_eq!(served.iter().map(|record| record.timestamp).collect::<Vec<_>>(), [50, 40, 50, 40, NOW]);
}

#[tokio::test(start_paused = true)]
async fn pipelined_requests_keep_their_order_and_share_fsyncs() {
    let mut rig = Rig::inline().await;
    let (mut client, syncs) = (rig.pipe(), rig.disk.syncs());
    let values: Vec<_> = (0..200).map(|at| at.to_string()).collect();
    // Every other one is compressed, and every third wants no answer.
    let request = |(at, value): (usize, &String)| {
        let plain = batch(&[value]);
        let records = if at % 2 == 0 { plain } else { samples::batch(1, 1, &gzip(&plain[61..])) };
        frame(&encode(11, &samples::produce(TOPIC, 0, records).with_acks(at as i16 % 3 - 1)))
    };
    client.write(&values.iter().enumerate().flat_map(request).collect::<Vec<_>>()).await;
    for at in (0..200).filter(|at| at % 3 != 1) {
        assert_eq!(offset(&client.receive::<ProduceRequest>(11).await), Ok(at));
    }
    assert_eq!(client.consume(0).await, values);
    assert!(rig.disk.syncs() - syncs <= 101, "{} fsyncs", rig.disk.syncs() - syncs);

    let syncs = rig.disk.syncs();
    client.write(&frame(&encode(11, &samples::produce(TOPIC, 1, batch(&["a"])))).repeat(50)).await;
    assert_eq!(client.read().await.map(|_| rig.disk.syncs() - syncs <= 3), Some(true));
}

#[tokio::test]
async fn the_last_five_batches_are_known_after_a_power_cut() {
    for (seed, wal_bytes) in (0..10).zip([0, 1 << 20].into_iter().cycle()) {
        let mut rig = Rig::new(Options { wal_bytes, ..Options::default() }).await;
        let mut client = rig.connect().await;
        client.produce(0, batch(&["other"])).await.unwrap();
        for at in 0..6 {
            assert_eq!(client.produce(0, sent(0, 2 * at, &["a", "b"])).await, Ok((1 + 2 * at).into()));
        }
        rig.cut_power(seed);
        let mut client = rig.connect().await;
        for at in 1..7 {
            assert_eq!(client.produce(0, sent(0, 2 * at, &["a", "b"])).await, Ok((1 + 2 * at).into()));
        }
        assert_eq!(client.produce(0, sent(0, 0, &["a", "b"])).await, Err(OutOfOrderSequenceNumber));
        assert_eq!(client.consume(0).await.len(), 15);
    }
}

#[tokio::test]
async fn sequences_leave_no_gap_and_start_again_with_each_epoch() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    let steps = [
        (0, 0, 1, Err(OutOfOrderSequenceNumber)),
        (0, 0, 0, Ok(0)),
        (0, 0, 2, Err(OutOfOrderSequenceNumber)),
        (1, 0, 0, Ok(0)),
        (0, 1, 1, Err(OutOfOrderSequenceNumber)),
        (0, 1, 0, Ok(1)),
        (0, 0, 1, Err(InvalidProducerEpoch)),
        (0, 1, 1, Ok(2)),
    ];
    for step @ (partition, epoch, sequence, expected) in steps {
        assert_eq!(client.produce(partition, sent(epoch, sequence, &["a"])).await, expected, "{step:?}");
    }
    let init = InitProducerIdRequest::default().with_transactional_id(None);
    let first = client.call(4, &init).await;
    let second = client.call(4, &init.with_producer_id(first.producer_id).with_producer_epoch(0)).await;
    assert!(first.producer_id.0 >= 0 && second.producer_id != first.producer_id && second.error_code == 0);
}

#[tokio::test]
async fn a_write_in_doubt_is_there_once_after_it_is_sent_again() {
    for changes in 0..8 {
        let mut rig = Rig::new(Options::default()).await;
        rig.disk.fail_after(changes);
        let first = rig.connect().await.produce(0, sent(0, 0, &["a"])).await;
        assert!(matches!(first, Ok(0) | Err(RequestTimedOut)), "{first:?}");
        rig.cut_power(changes);
        let mut client = rig.connect().await;
        assert!(first.is_err() || client.consume(0).await == ["a"]);
        assert_eq!(client.produce(0, sent(0, 0, &["a"])).await, Ok(0));
        assert_eq!(client.consume(0).await, ["a"]);
    }
}

#[tokio::test]
async fn a_full_disk_is_an_error_to_retry() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    rig.disk.set_capacity(Some(rig.disk.bytes_used()));
    assert_eq!(client.produce(0, sent(0, 0, &["a"])).await, Err(KafkaStorageError));
    rig.disk.set_capacity(None);
    assert_eq!(client.produce(0, sent(0, 1, &["b"])).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(client.produce(0, sent(0, 0, &["a"])).await, Ok(0));
}

#[tokio::test]
async fn each_partition_is_refused_for_itself() {
    let mut rig = Rig::new(Options::default()).await;
    let owned = StreamConfig { name: "node".into(), partitions: 1, retention: Retention::default(), owned: true };
    rig.native().create(owned).await.unwrap();
    let mut flipped = batch(&["a"]);
    flipped[65] ^= 1;
    let parts = [
        ("node", 0, batch(&["a"]), TopicAuthorizationFailed.code()),
        (TOPIC, 0, flipped, CorruptMessage.code()),
        (TOPIC, 0, batch(&["taken"]), 0),
        (TOPIC, 0, batch(&[&"x".repeat(RECORD_BYTES + 1)]), MessageTooLarge.code()),
        (TOPIC, 2, batch(&["a"]), UnknownTopicOrPartition.code()),
        (TOPIC, -1, batch(&["a"]), UnknownTopicOrPartition.code()),
        ("nothing", 0, batch(&["a"]), UnknownTopicOrPartition.code()),
    ];
    let topics = parts.iter().flat_map(|(topic, at, batch, _)| samples::produce(topic, *at, batch.clone()).topic_data);
    let mut client = rig.connect().await;
    let response = client.call(11, &ProduceRequest::default().with_acks(1).with_topic_data(topics.collect())).await;
    let answers: Vec<_> = response.responses.iter().flat_map(|topic| &topic.partition_responses).collect();
    assert_eq!(answers.iter().map(|it| it.error_code).collect::<Vec<_>>(), parts.map(|part| part.3));
    assert!(answers[0].error_message.as_ref().unwrap().contains("owned by a node"));
    let wrong_acks = samples::produce(TOPIC, 0, batch(&["a"])).with_acks(2);
    assert_eq!(offset(&client.call(11, &wrong_acks).await), Err(InvalidRequiredAcks));
    assert_eq!(client.consume(0).await, ["taken"]);

    client.send(11, &samples::produce("node", 0, batch(&["a"])).with_acks(0)).await;
    assert_eq!(client.read().await, None);
}
