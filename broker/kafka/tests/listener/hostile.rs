//! Bad input closes its own connection, and costs the others nothing.

use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::InvalidRecord;
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use stylus_broker::Options;
use tokio::runtime;
use tokio::time::Instant;

use crate::fuzz::samples::{self, TOPIC, encode, frame};
use crate::fuzz::{self, offered};
use crate::rig::{Client, Rig, batch};

/// kafka-protocol's own complaint would show that the walk had let a request through unchecked.
#[test]
fn the_walk_covers_every_byte_of_every_request() {
    let offered = offered();
    runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
        let (rig, address) = (Rig::inline().await, SocketAddr::from(([127, 0, 0, 1], 1)));
        for (key, version) in offered {
            let request = samples::request(key, version);
            for length in 8..request.len() {
                let input = frame(&request[..length]);
                let error = rig.listener.converse(&input[..], Vec::new(), address, address).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidData);
                assert!(error.to_string().contains("shorter than its counts"), "{key:?} {version}: {error}");
            }
        }
    });
}

#[tokio::test]
async fn a_hostile_frame_count_or_batch_closes_that_connection_alone() {
    let mut rig = Rig::new(Options::default()).await;
    let address = rig.listen().await;
    let mut bystander = Client::to(address).await;
    let zeros = || std::io::repeat(0).take(33 << 20);
    let mut lz4 = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
    std::io::copy(&mut zeros(), &mut lz4).unwrap();
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(zeros().take(1 << 20), flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
    let produce =
        |codec, records: &[u8]| frame(&encode(11, &samples::produce(TOPIC, 0, samples::batch(codec, 1, records))));
    let many = MetadataRequest::default().with_topics(Some(vec![Default::default(); 20_000]));
    for (what, bytes) in [
        ("a huge frame", b"\x7f\xff\xff\xff".to_vec()),
        ("a negative frame", b"\xff\xff\xff\xff".to_vec()),
        ("an empty frame", vec![0; 4]),
        ("another protocol", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an unknown key", frame(b"\x03\xe7\0\0\0\0\0\0\0\0")),
        ("an unknown version", frame(b"\0\x03\0\x63\0\0\0\0\0\0")),
        ("a huge count", frame(b"\0\x03\0\x01\0\0\0\0\0\0\x7f\xff\xff\xff")),
        ("a huge varint", frame(b"\0\x03\0\x0c\0\0\0\0\0\0\0\xff\xff\xff\xff\x0f")),
        ("too many true items", frame(&encode(12, &many))),
        ("a gzip bomb", produce(1, &gzip.repeat(33))),
        ("a snappy claim", produce(2, b"\xff\xff\xff\xff\x0f\0")),
        ("an lz4 bomb", produce(3, &lz4.finish().0)),
        ("a zstd bomb", produce(4, &zstd::encode_all(zeros(), 1).unwrap())),
        ("no such codec", produce(5, b"data")),
        ("not gzip", produce(1, b"data")),
    ] {
        let mut client = Client::to(address).await;
        client.write(&bytes).await;
        assert_eq!(client.read().await, None, "{what}");
    }
    let mut client = Client::to(address).await;
    assert_eq!(client.produce(0, samples::batch(0, i32::MAX as u32, &batch(&["a"])[61..])).await, Err(InvalidRecord));
    assert_eq!(client.read().await, None);
    assert_eq!(bystander.produce(0, batch(&["first"])).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn clients_that_stall_hold_up_nobody_and_are_dropped() {
    let mut rig = Rig::inline().await;
    let (mut stalled, start) = (vec![rig.pipe()], Instant::now());
    // Bare claims of usual frames, and the beginnings of the largest.
    for (claim, sent) in [(2_u32 << 20, 100), (32 << 20, 20_000)].repeat(100) {
        stalled.push(rig.pipe());
        stalled.last_mut().unwrap().write(&[&claim.to_be_bytes()[..], &vec![0; sent]].concat()).await;
    }
    assert_eq!(rig.pipe().produce(0, batch(&[&"x".repeat(1 << 20)])).await, Ok(0));
    assert_eq!(start.elapsed(), Duration::ZERO);
    for client in &mut stalled[..3] {
        assert_eq!(client.read().await, None);
    }
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn consumers_that_stop_reading_hold_up_no_other() {
    let mut rig = Rig::inline().await;
    let (mut reader, value) = (rig.pipe(), "x".repeat(100_000));
    for _ in 0..90 {
        reader.produce(0, batch(&[&value])).await.unwrap();
    }
    let mut greedy = samples::fetch(TOPIC, &[(0, 0)]);
    greedy.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let mut stalled = [0; 40].map(|_| rig.pipe());
    for client in &mut stalled {
        client.send(12, &greedy).await;
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    let start = Instant::now();
    assert_eq!((reader.consume(0).await.len(), start.elapsed()), (90, Duration::ZERO));
}

#[tokio::test]
async fn connections_are_bounded_and_one_that_leaves_frees_its_place() {
    let mut rig = Rig::new(Options { connections: 1, ..Options::default() }).await;
    let address = rig.listen().await;
    let is_served = async |client: &mut Client| {
        client.send(0, &ApiVersionsRequest::default()).await;
        client.read().await.is_some()
    };
    let mut first = Client::to(address).await;
    assert!(is_served(&mut first).await && !is_served(&mut Client::to(address).await).await);
    drop(first);
    while !is_served(&mut Client::to(address).await).await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// `tests/tests/fuzz.rs` runs more, and meters their memory.
#[test]
fn mutated_requests_and_batches_are_answered_or_refused() {
    let mut random = Rng::with_seed(1);
    for (seeds, target) in
        [(fuzz::request_seeds(), fuzz::requests as fn(&[u8]) -> bool), (fuzz::record_seeds(), fuzz::records)]
    {
        assert!(seeds.iter().all(|seed| target(seed)));
        let mutants = std::env::var("MUTANTS").map_or(1500, |count| count.parse().unwrap());
        let accepted = (0..mutants).filter(|_| {
            let mut input = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.u8(1..4) {
                let at = random.usize(..input.len());
                input[at] = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..6)];
            }
            std::panic::catch_unwind(|| target(&input)).unwrap_or_else(|_| panic!("b\"{}\"", input.escape_ascii()))
        });
        assert!((mutants / 20..mutants).contains(&accepted.count()));
    }
}
