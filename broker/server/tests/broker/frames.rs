//! Clients that break the protocol, or stop halfway, harm only themselves.

use std::time::Duration;

use bytes::Bytes;
use stylus_broker::disk::Memory;
use stylus_broker::{Broker, Options};
use stylus_client::frame::{self, Frame, Prefix};
use stylus_client::message::{Request, Response};
use stylus_client::network::Socket;
use stylus_client::protocol::Guard;
use stylus_client::{Client, Error, limits};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use crate::rig::{append, assert_refused, fetch, id, produce};
use crate::serving::in_process;

const HOUR: Duration = Duration::from_secs(3600);

struct Raw(Box<dyn Socket>);

impl Raw {
    async fn connect(broker: &Broker) -> Self {
        Self(broker.network().connect("").await.unwrap())
    }

    async fn greeted(broker: &Broker) -> Self {
        let mut raw = Self::connect(broker).await;
        raw.send(&encode(0, &Request::Hello { beat: HOUR, token: None }, &[]).await).await;
        assert!(matches!(raw.receive().await, Some(Ok(Response::Hello { .. }))));
        raw
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    /// `None` once the broker has hung up.
    async fn receive(&mut self) -> Option<Result<Response, Error>> {
        let prefix = Prefix::read(&mut self.0, Duration::MAX).await.ok()?;
        match frame::decode(&prefix.read_rest(&mut self.0, Duration::MAX).await.ok()?.0).unwrap() {
            Response::Error(error) => Some(Err(error)),
            response => Some(Ok(response)),
        }
    }
}

async fn encode(id: u64, request: &Request, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let frame = Frame::new(id, request, vec![Bytes::copy_from_slice(body)]).unwrap();
    frame::write(&mut bytes, [&frame], HOUR).await.unwrap();
    bytes
}

fn prefix(header_bytes: usize, body_bytes: usize) -> Vec<u8> {
    [&b"\x01STY"[..], &(header_bytes as u32).to_be_bytes(), &(body_bytes as u32).to_be_bytes(), &[1; 8]].concat()
}

fn commit(bytes: usize) -> Request {
    Request::Commit { guard: Guard::Producer { id: 1, sequence: 0 }, appends: vec![(id("in", 0), bytes as u32)] }
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_told_why_and_dropped() {
    let (broker, _) = in_process(&Memory::new(), Options::default()).await;
    let newer = [&[2][..], &prefix(0, 0)[1..]].concat();
    for (bytes, why) in [
        (b"GET /metrics HTTP/1.1\r\n\r\n".to_vec(), "another protocol"),
        (newer, "version 2"),
        (prefix(1 << 20, 0), "begin with a hello"),
        (encode(1, &Request::Streams, &[]).await, "begin with a hello"),
        (Vec::new(), "silent"),
    ] {
        let mut raw = Raw::connect(&broker).await;
        raw.send(&bytes).await;
        assert_refused(raw.receive().await.unwrap(), why);
        assert_eq!(raw.receive().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_frame_ends_the_connection_at_once() {
    let (broker, _) = in_process(&Memory::new(), Options::default()).await;
    let began = Instant::now();
    for bytes in [prefix(limits::HEADER_BYTES + 1, 0), prefix(0, limits::COMMIT_BYTES + 1), prefix(!0, !0)] {
        let mut raw = Raw::greeted(&broker).await;
        raw.send(&bytes).await;
        assert_eq!(raw.receive().await, None);
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn a_bad_request_is_refused_and_the_connection_goes_on() {
    let (broker, _) = in_process(&Memory::new(), Options::default()).await;
    let mut raw = Raw::greeted(&broker).await;
    let deep = [&b"\x81\xa5Fetch\x81\xa1x"[..], &[0x91; 100_000]].concat();
    let endless = b"\x81\xa6Commit\x81\xa7appends\xdd\xff\xff\xff\xff".to_vec();
    for header in [Vec::new(), b"\xa7Unknown".to_vec(), deep, endless] {
        raw.send(&[prefix(header.len(), 0), header].concat()).await;
        assert_refused(raw.receive().await.unwrap(), "cannot read a request");
    }
    raw.send(&encode(1, &commit(10), b"short").await).await;
    assert_refused(raw.receive().await.unwrap(), "do not add up");

    let mut random = fastrand::Rng::with_seed(1);
    let batch = append("in", 0, &["x"]).batch;
    let valid = [encode(1, &commit(batch.len()), &batch).await, encode(1, &Request::Stream("in".into()), &[]).await];
    for _ in 0..3000 {
        let mut bytes = valid[random.usize(..2)].clone();
        let at = random.usize(20..bytes.len());
        bytes[at] = random.u8(..);
        raw.send(&bytes).await;
        assert!(raw.receive().await.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_and_connections_are_bounded() {
    let (broker, _client) = in_process(&Memory::new(), Options { connections: 2, ..Options::default() }).await;
    let mut raw = Raw::greeted(&broker).await;
    for number in 0..=limits::REQUESTS as u64 {
        raw.send(&encode(number, &Request::Fetch(fetch(id("in", 0), 0, HOUR)), &[]).await).await;
    }
    assert_refused(raw.receive().await.unwrap(), "unanswered requests");

    let third = Client::new(broker.network(), "", Some(Duration::from_secs(1)));
    assert!(third.streams().await.unwrap_err().to_string().contains("all the connections"));
    drop(raw);
    assert_eq!(third.streams().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_holds_up_no_other() {
    let (broker, client) = in_process(&Memory::new(), Options::default()).await;
    client.commit(produce(1, 0, vec![append("in", 0, &[&"x".repeat(1 << 20)])])).await.unwrap();
    let (mut deaf, mut halting) = (Raw::greeted(&broker).await, Raw::greeted(&broker).await);
    for number in 0..500 {
        deaf.send(&encode(number, &Request::Fetch(fetch(id("in", 0), 0, HOUR)), &[]).await).await;
    }
    halting.send(&prefix(limits::HEADER_BYTES, limits::COMMIT_BYTES)).await;
    sleep(Duration::from_secs(1)).await;

    let began = Instant::now();
    client.commit(produce(1, 1, vec![append("in", 0, &["small"])])).await.unwrap();
    assert_eq!(client.fetch(fetch(id("in", 0), 0, HOUR)).await.unwrap().batches.len(), 1);
    assert_eq!(began.elapsed(), Duration::ZERO);
    sleep(Duration::from_secs(30)).await;
    assert_eq!((deaf.receive().await, halting.receive().await), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_trickles_is_dropped_in_its_hello_or_after_it() {
    let (broker, _) = in_process(&Memory::new(), Options::default()).await;
    for (mut raw, limit) in [(Raw::connect(&broker).await, 10), (Raw::greeted(&broker).await, 30)] {
        let began = Instant::now();
        raw.send(&prefix(4000, 0)).await;
        while raw.0.write_all(&[0]).await.is_ok() {
            sleep(Duration::from_secs(1)).await;
        }
        assert!((limit..limit + 4).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_and_one_that_awaits_an_answer_is_not() {
    let (broker, client) = in_process(&Memory::new(), Options::default()).await;
    let (mut idle, mut polling, began) = (Raw::greeted(&broker).await, Raw::greeted(&broker).await, Instant::now());
    polling.send(&encode(1, &Request::Fetch(fetch(id("in", 0), 0, HOUR)), &[]).await).await;
    while idle.receive().await.is_some() {
        assert!(began.elapsed() < HOUR);
    }
    assert_eq!(began.elapsed().as_secs(), 600);
    while !matches!(polling.receive().await.unwrap(), Ok(Response::Fetched { .. })) {}
    assert_eq!(client.streams().await.unwrap().len(), 1);
}
