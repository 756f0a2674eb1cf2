//! A listener on a disk model, and a client that sends one request at a time or many.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, ProduceResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use kafka_protocol::records::{Record, RecordBatchDecoder};
use stylus_broker::disk::Memory;
use stylus_broker::{Blocking, Broker, Options};
use stylus_client::Timestamp;
use stylus_client::batch::header::{Header, RecordTime, Sender};
use stylus_client::clock::Clock;
use stylus_client::network::Socket;
use stylus_kafka_listener::Listener;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::fuzz::samples::{self, TOPIC};

/// The broker's time, in milliseconds.
pub const NOW: i64 = 1_700_000_000_000;

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Timestamp {
        Timestamp(NOW * 1000)
    }
}

pub struct Rig {
    pub disk: Memory,
    pub broker: Broker,
    pub listener: Listener,
    options: Options,
    tasks: JoinSet<()>,
}

pub struct Client(Box<dyn Socket>);

impl Rig {
    /// With [`TOPIC`], of two partitions.
    pub async fn new(options: Options) -> Self {
        let mut rig = Self::open(Memory::new(), options);
        assert_eq!(rig.pipe().call(7, &samples::create(TOPIC, 2, &[])).await.topics[0].error_code, 0);
        rig
    }

    /// For a test whose clock is paused. With [`Rig::pipe`], time passes only when all is waiting.
    pub async fn inline() -> Self {
        Self::new(Options { blocking: Blocking::Inline, ..Options::default() }).await
    }

    pub fn open(disk: Memory, options: Options) -> Self {
        let broker = Broker::open(Arc::new(disk.clone()), Arc::new(Stopped), options.clone()).unwrap();
        Self { disk, listener: Listener::new(broker.clone(), None), broker, options, tasks: JoinSet::new() }
    }

    pub fn cut_power(&mut self, seed: u64) {
        *self = Self::open(self.disk.crash(seed), self.options.clone());
    }

    pub async fn listen(&mut self) -> SocketAddr {
        let (socket, listener) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.listener.clone());
        let address = socket.local_addr().unwrap();
        self.tasks.spawn(async move { listener.serve(socket).await });
        address
    }

    /// A client on a real socket.
    pub async fn connect(&mut self) -> Client {
        Client::to(self.listen().await).await
    }

    /// A client within the process.
    pub fn pipe(&mut self) -> Client {
        let ((near, far), listener) = (tokio::io::duplex(1 << 20), self.listener.clone());
        let ((from, to), address) = (tokio::io::split(far), SocketAddr::from(([127, 0, 0, 1], 9092)));
        self.tasks.spawn(async move { drop(listener.converse(from, to, address, address).await) });
        Client(Box::new(near))
    }

    /// A client of the native protocol.
    pub fn native(&self) -> stylus_client::Client {
        stylus_client::Client::new(self.broker.network(), "broker", None)
    }
}

impl Client {
    pub async fn to(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self(Box::new(socket))
    }

    /// The broker may close the connection before it has read all, so a failure shows only in [`Client::read`].
    pub async fn write(&mut self, bytes: &[u8]) {
        drop(self.0.write_all(bytes).await);
    }

    /// The next frame; `None` once the broker has closed the connection.
    pub async fn read(&mut self) -> Option<Bytes> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        Some(frame.into())
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.write(&samples::frame(&samples::encode(version, request))).await;
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut frame = self.read().await.unwrap();
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request).await;
        self.receive::<R>(version).await
    }

    /// Appends to a partition of [`TOPIC`], and returns the offset.
    pub async fn produce(&mut self, partition: i32, records: Vec<u8>) -> Result<i64, ResponseError> {
        offset(&self.call(11, &samples::produce(TOPIC, partition, records)).await)
    }

    pub async fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(12, request).await.responses.remove(0).partitions
    }

    /// All that a partition of [`TOPIC`] holds, which must begin at 0.
    pub async fn consume(&mut self, partition: i32) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let data = self.fetch(&samples::fetch(TOPIC, &[(partition, all.len() as i64)])).await.remove(0);
            assert_eq!(data.error_code, 0);
            all.extend(values(&data));
            if all.len() as i64 == data.high_watermark {
                return all;
            }
        }
    }
}

pub fn result(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn offset(response: &ProduceResponse) -> Result<i64, ResponseError> {
    let answer = &response.responses[0].partition_responses[0];
    result(answer.error_code).map(|()| answer.base_offset)
}

/// By kafka-protocol's decoder, which checks the checksums.
pub fn records(data: &PartitionData) -> Vec<Record> {
    let batches = RecordBatchDecoder::decode_all(&mut data.records.clone().unwrap()).unwrap();
    batches.into_iter().flat_map(|batch| batch.records).collect()
}

pub fn values(data: &PartitionData) -> Vec<String> {
    records(data).into_iter().map(|record| String::from_utf8(record.value.unwrap().into()).unwrap()).collect()
}

pub fn varint(number: i64) -> Vec<u8> {
    let zigzag = ((number << 1) ^ (number >> 63)) as u64;
    let groups = (zigzag | 1).ilog2() / 7;
    (0..=groups).map(|at| (zigzag >> (7 * at)) as u8 & 0x7f | u8::from(at < groups) << 7).collect()
}

/// A batch of records at these times. Its header's latest time is left unset, as some clients leave it.
pub fn timed(records: &[(i64, &str)]) -> Vec<u8> {
    let first = records[0].0;
    let encoded = (0..).zip(records).flat_map(|(at, (time, value))| {
        let sized = [varint(value.len() as i64), value.as_bytes().to_vec()].concat();
        let record = [vec![0], varint(time - first), varint(at), varint(-1), sized, vec![0]].concat();
        [varint(record.len() as i64), record].concat()
    });
    let mut batch = samples::batch(0, records.len() as u32, &encoded.collect::<Vec<_>>());
    Header { first_time: RecordTime(first), latest: RecordTime::UNSET, ..Header::read(&batch) }.seal(&mut batch);
    batch
}

pub fn batch(values: &[&str]) -> Vec<u8> {
    timed(&values.iter().map(|value| (1000, *value)).collect::<Vec<_>>())
}

/// A batch from the idempotent producer 7.
pub fn sent(epoch: i16, sequence: i32, values: &[&str]) -> Vec<u8> {
    let mut batch = batch(values);
    Header { sender: Some(Sender { id: 7, epoch, sequence }), ..Header::read(&batch) }.seal(&mut batch);
    batch
}
