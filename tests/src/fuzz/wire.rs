//! What comes over the network: frames, the messages in them, and record batches.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stylus_broker::disk::Memory;
use stylus_broker::store::{Store, Write};
use stylus_client::batch::{self, Batch, Builder, stored};
use stylus_client::frame::{self, Frame, Prefix};
use stylus_client::limits::{COMMIT_BYTES, HEADER_BYTES};
use stylus_client::message::{Request, Response};
use stylus_client::protocol::{
    Append, Commit, Fetch, Guard, PartitionId, Position, Reader, Report, Retention, StreamConfig, Upload,
};
use stylus_client::{Epoch, Error, Offset, Timestamp};
use tokio::runtime::{self, Runtime};

use super::disk::open;

const STALL: Duration = Duration::from_secs(600);
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| runtime::Builder::new_multi_thread().enable_time().build().unwrap());

/// Frames end to end. Each message survives a round trip, and a store that is sent them all can be opened again.
pub fn frames(mut input: &[u8]) -> bool {
    let disk = Memory::new();
    let mut store = open(&disk).unwrap();
    let mut is_accepted = true;
    while !input.is_empty() {
        let Some((header, body)) = RUNTIME.block_on(read_frame(&mut input)) else {
            is_accepted = false;
            break;
        };
        match round_trip(&header) {
            Some(request) => serve(&mut store, request, body),
            None => is_accepted &= round_trip::<Response>(&header).is_some(),
        }
    }
    store.trim().unwrap();
    let again = open(&disk.crash(0)).unwrap();
    assert_eq!((again.view().streams(), again.view().readers()), (store.view().streams(), store.view().readers()));
    is_accepted
}

async fn read_frame(input: &mut &[u8]) -> Option<(Bytes, Bytes)> {
    let prefix = Prefix::read(input, STALL).await.ok()?;
    // The server counts this much against its budget before it reads on.
    assert!(prefix.bytes() <= HEADER_BYTES + COMMIT_BYTES);
    if prefix.bytes() > super::INPUT_BYTES {
        return None;
    }
    let (header, body) = prefix.read_rest(input, STALL).await.ok()?;
    assert_eq!(header.len() + body.len(), prefix.bytes());
    Some((header, body))
}

fn write_frame(message: &impl Serialize, body: Bytes) -> Vec<u8> {
    let mut bytes = Vec::new();
    RUNTIME.block_on(frame::write(&mut bytes, [&Frame::new(1, message, vec![body]).unwrap()], STALL)).unwrap();
    bytes
}

fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(header: &[u8]) -> Option<T> {
    let message = frame::decode::<T>(header).ok()?;
    let written = write_frame(&message, Bytes::new());
    assert_eq!(frame::decode::<T>(&written[20..]).unwrap(), message);
    Some(message)
}

pub(super) fn serve(store: &mut Store, request: Request, body: Bytes) {
    let write = match request {
        Request::Create(config) => Write::Create(config),
        Request::Grow(config) => Write::Grow(config),
        Request::Claim { journal, token } => Write::Claim { journal, token },
        Request::Commit { guard, appends } => {
            let append = |(to, _)| Append { to, batch: body.clone() };
            Write::Commit(Commit { guard, appends: appends.into_iter().map(append).collect() })
        }
        Request::Register(reader) => Write::Register(reader),
        Request::Report(report) => Write::Report(report),
        Request::Forget(journal) => Write::Forget(journal),
        Request::Fetch(fetch) => return assert!(!matches!(store.view().fetch(&fetch), Err(Error::Damaged(_)))),
        Request::OffsetAt { of, time } => {
            return assert!(!matches!(store.view().offset_at(&of, time), Err(Error::Damaged(_))));
        }
        _ => return,
    };
    store.write(vec![write]).unwrap();
}

/// A short life of the streams `in` and `journal`. Each commit's body is [`sample_batch`].
pub(super) fn requests() -> Vec<Request> {
    let (source, journal) = (PartitionId::new("in", 0), PartitionId::new("journal", 0));
    let retention = Retention { age: Some(Duration::from_secs(60)), bytes: Some(1 << 20), cap_bytes: None };
    let create =
        |name: &str, owned| Request::Create(StreamConfig { name: name.into(), partitions: 2, retention, owned });
    let commit = |guard, to: &PartitionId| Request::Commit { guard, appends: vec![(to.clone(), 0)] };
    let (epoch, reads) = (Epoch(1), vec![source.clone()]);
    let positions = vec![Position { of: source.clone(), offset: Offset(1) }];
    let upload = Some(Upload { time: Timestamp(5), holds: positions.clone() });
    let (pipeline, node) = ("p".into(), "n".into());
    let mut requests = vec![create("in", false), create("journal", true)];
    requests.extend((0..3).map(|sequence| commit(Guard::Producer { id: 7, sequence }, &source)));
    requests.extend([
        Request::Register(Reader { journal: journal.clone(), pipeline, node, needs: reads.clone(), reads }),
        Request::Claim { journal: journal.clone(), token: 3 },
        commit(Guard::Journal { journal: journal.clone(), epoch, at: Offset(0), positions }, &journal),
        Request::Report(Report { journal, epoch, checkpointed: Some(Timestamp(4)), upload }),
        Request::Fetch(Fetch { from: source.clone(), offset: Offset(1), max_bytes: 100, wait: Duration::ZERO }),
        Request::OffsetAt { of: source, time: Timestamp(1) },
    ]);
    requests
}

pub(super) fn sample_batch() -> Bytes {
    let mut builder = Builder::new();
    builder.push_with(Some(b"key"), b"value", &[("name", b"header")]);
    builder.finish()
}

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let body =
        |request: &Request| if matches!(request, Request::Commit { .. }) { sample_batch() } else { Bytes::new() };
    let mut store = open(&Memory::new()).unwrap();
    requests().into_iter().for_each(|request| serve(&mut store, request, sample_batch()));
    let answers = [
        Response::Streams(store.view().streams()),
        Response::Readers(store.view().readers()),
        Response::Error(Error::NoStream("in".into())),
    ];
    let mut seeds: Vec<_> = answers.iter().map(|answer| write_frame(answer, Bytes::new())).collect();
    seeds.push(requests().iter().flat_map(|request| write_frame(request, body(request))).collect());
    seeds
        .push(write_frame(&Request::Hello { beat: Duration::from_secs(1), token: "token".parse().ok() }, Bytes::new()));
    seeds
}

/// Gives a record batch the checksum that its bytes should have.
pub(super) fn reseal(batch: &mut [u8]) {
    if let Some((head, rest)) = batch.split_at_mut_checked(21) {
        head[17..].copy_from_slice(&batch::checksum(rest).to_be_bytes());
    }
}

/// A record batch. If it is valid, its records can be read, built again, stored and fetched.
pub fn batch(input: &[u8]) -> bool {
    let mut bytes = input.to_vec();
    if let Some(length) = bytes.get_mut(8..12) {
        length.copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
    }
    reseal(&mut bytes);
    let bytes = Bytes::from(bytes);
    // A client trusts the records of a fetch, so it must bear any.
    let (head, records) = stored::stamp(&bytes, Offset(9), Timestamp(4));
    let fetched = stored::split([&head[..], &records].concat().into()).unwrap_or_default();
    assert!(fetched.iter().flat_map(Batch::records).count() <= input.len());

    let Ok(count) = batch::validate(&bytes) else { return false };
    let read: Vec<_> = fetched[0].records().map(Result::unwrap).collect();
    assert!(read.iter().map(|record| record.offset.0).eq(9..9 + u64::from(count)));
    let mut builder = Builder::new();
    for record in &read {
        let headers: Vec<_> = record.headers().map(|(_, value)| ("name", value)).collect();
        builder.push_with(record.key, record.value, &headers);
    }
    let built = Batch::new(Offset(9), Timestamp(4), builder.finish()).unwrap();
    assert_eq!(built.end(), fetched[0].end());
    for (built, read) in built.records().map(Result::unwrap).zip(read) {
        assert_eq!((built.key, built.value), (read.key, read.value));
        assert!(built.headers().map(|(_, value)| value).eq(read.headers().map(|(_, value)| value)));
    }
    true
}

pub fn batch_seeds() -> Vec<Vec<u8>> {
    let mut builder = Builder::new();
    [0, 1, 200].into_iter().for_each(|length| builder.push(&vec![b'x'; length]));
    vec![sample_batch().into(), builder.finish().into()]
}
