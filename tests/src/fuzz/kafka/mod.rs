//! What Kafka clients send: requests, and the batches in them. The listener's own tests include this folder.

pub mod samples;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use stylus_broker::disk::Memory;
use stylus_broker::store::Store;
use stylus_broker::{Blocking, Broker, Options};
use stylus_client::Timestamp;
use stylus_client::batch::validate;
use stylus_client::clock::Clock;
use stylus_kafka_listener::Listener;
use stylus_kafka_listener::protocol::messages::{
    ApiKey, ApiVersionsRequest, FetchRequest, ListOffsetsRequest, ProduceRequest,
};
use stylus_kafka_listener::protocol::protocol::{Decodable, Request};
use tokio::runtime;
use tokio::time::timeout;

use self::samples::{TOPIC, encode, frame};

/// Parts the requests of an input, so that a mutation can change their sizes.
const DIVIDER: &[u8] = b"\xc1\xc1\xc1";
/// By a clock that jumps whenever all is waiting.
const PATIENCE: Duration = Duration::from_secs(20);

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Timestamp {
        Timestamp(1)
    }
}

/// Sends a new broker a request that makes [`TOPIC`], and then `requests`. Returns their answers, without their
/// correlation ids, and how the connection ended. All runs on this thread, so the meter sees it.
fn converse(requests: &[Vec<u8>]) -> (Vec<Bytes>, io::Result<()>) {
    let first = encode(0, &samples::metadata(TOPIC));
    let input: Vec<u8> = [&first].into_iter().chain(requests).flat_map(|request| frame(request)).collect();
    let (disk, mut output) = (Memory::new(), Vec::new());
    let options = || Options { blocking: Blocking::Inline, ..Options::default() };
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (ending, view) = runtime.block_on(async {
        let broker = Broker::open(Arc::new(disk.clone()), Arc::new(Stopped), options()).unwrap();
        let (listener, address) = (Listener::new(broker.clone(), None), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let ending = timeout(PATIENCE, listener.converse(&input[..], &mut output, address, address)).await;
        // Lets the writes that are still queued be made.
        tokio::time::sleep(Duration::from_millis(1)).await;
        (ending.unwrap_or(Ok(())), broker.view().clone())
    });
    // Any other error is the listener's own, such as an answer that it cannot encode.
    assert!(ending.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::InvalidData), "{ending:?}");
    let again = Store::open(Arc::new(disk.crash(0)), Arc::new(Stopped), options()).unwrap();
    assert_eq!((again.view().streams(), again.view().consumer_groups()), (view.streams(), view.consumer_groups()));

    let (mut output, mut answers) = (Bytes::from(output), Vec::new());
    while !output.is_empty() {
        let length = output.get_u32() as usize;
        answers.push(output.split_to(length).slice(4..));
    }
    (answers.split_off(1), ending)
}

fn decode<R: Request>(answer: &Bytes, version: i16) -> R::Response {
    R::Response::decode(&mut answer.clone(), version).unwrap()
}

/// Requests, parted by [`DIVIDER`]. Each is answered or ends the connection, and the log can be opened again.
pub fn requests(mut input: &[u8]) -> bool {
    let mut requests = Vec::new();
    while let Some(end) = input.windows(DIVIDER.len()).position(|bytes| bytes == DIVIDER) {
        requests.push(input[..end].to_vec());
        input = &input[end + DIVIDER.len()..];
    }
    requests.push(input.to_vec());
    let (answers, ending) = converse(&requests);
    assert!(answers.len() <= requests.len());
    ending.is_ok()
}

/// Every kind and version of request that the listener says it offers.
pub fn offered() -> Vec<(ApiKey, i16)> {
    let (answers, _) = converse(&[encode(0, &ApiVersionsRequest::default())]);
    let apis = decode::<ApiVersionsRequest>(&answers[0], 0).api_keys.into_iter();
    apis.flat_map(|api| (api.min_version..=api.max_version).map(move |it| (api.api_key.try_into().unwrap(), it)))
        .collect()
}

/// Each request alone, and then the newest version of each in one conversation.
pub fn request_seeds() -> Vec<Vec<u8>> {
    let offered = offered();
    let sample = |&(key, version): &(ApiKey, i16)| samples::request(key, version);
    let newest: Vec<_> = offered.chunk_by(|a, b| a.0 == b.0).flat_map(<[_]>::last).map(sample).collect();
    offered.iter().map(sample).chain([newest.join(DIVIDER)]).collect()
}

/// What a producer sends for a partition. If it is taken, a consumer gets one valid batch that a search by time finds.
pub fn records(input: &[u8]) -> bool {
    let mut records = input.to_vec();
    samples::reseal(&mut records);
    let (answers, _) = converse(&[
        encode(8, &samples::produce(TOPIC, 0, records)),
        encode(11, &samples::fetch(TOPIC, &[(0, 0)])),
        encode(5, &samples::list_offsets(TOPIC, -3)),
    ]);
    let [produced, fetched, found] = &answers[..] else { return false };
    let batch = decode::<FetchRequest>(fetched, 11).responses[0].partitions[0].records.clone().unwrap();
    if decode::<ProduceRequest>(produced, 8).responses[0].partition_responses[0].error_code != 0 {
        assert!(batch.is_empty());
        return false;
    }
    let offset = decode::<ListOffsetsRequest>(found, 5).topics[0].partitions[0].offset;
    assert!((0..validate(&batch).unwrap().into()).contains(&offset));
    true
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    let plain = samples::message(1, 0, 1000, b"value");
    // As one literal of raw snappy.
    let wrapped =
        samples::message(1, 2, 1000, &[&[plain.len() as u8, (plain.len() as u8 - 1) << 2], &plain[..]].concat());
    [samples::batches(), vec![samples::message(0, 0, 0, b"value"), plain, wrapped]].concat()
}
