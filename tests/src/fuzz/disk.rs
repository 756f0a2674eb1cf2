//! The broker's files, as a start, a fetch and a salvage read them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use stylus_broker::disk::Memory;
use stylus_broker::store::Store;
use stylus_broker::store::salvage::{self, Salvage};
use stylus_broker::{Error, Options};
use stylus_client::batch::{checksum, stored};
use stylus_client::clock::Clock;
use stylus_client::protocol::{Fetch, PartitionId};
use stylus_client::{LogId, Timestamp};

use super::wire::{requests, reseal, sample_batch, serve};

type Files = BTreeMap<String, Vec<u8>>;

const ENTRIES_AT: usize = 1536;
/// Parts the headers and bodies of a `wal` input, so that a mutation can change their sizes.
const DIVIDER: u8 = 0xc1;

/// A log that was killed, and the same after a clean stop.
static SAMPLES: LazyLock<[Files; 2]> = LazyLock::new(|| {
    let disk = Memory::new();
    let mut store = open(&disk).unwrap();
    requests().into_iter().for_each(|request| serve(&mut store, request, sample_batch()));
    let killed = disk.files();
    store.close().unwrap();
    [killed, disk.files()]
});

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Timestamp {
        Timestamp(1)
    }
}

pub(super) fn open(disk: &Memory) -> Result<Store, Error> {
    Store::open(Arc::new(disk.clone()), Arc::new(Stopped), Options { log_id: Some(LogId(1)), ..Options::default() })
}

/// The number of records that the store serves, or else the first damage. Holes are passed over.
fn read_all(store: &Store) -> Result<u64, stylus_client::Error> {
    let mut records = 0_u64;
    for stream in store.view().streams() {
        for (partition, extent) in (0..).zip(stream.partitions).filter(|(_, extent)| extent.start < extent.end) {
            let from = PartitionId::new(&stream.config.name, partition);
            let mut fetch = Fetch { from, offset: extent.start, max_bytes: 150, wait: Duration::ZERO };
            while fetch.offset < extent.end {
                let batches = match store.view().fetch(&fetch) {
                    Err(stylus_client::Error::Lost { end, .. }) => {
                        assert!(end > std::mem::replace(&mut fetch.offset, end));
                        continue;
                    }
                    read => stored::split(read?.batches).unwrap(),
                };
                assert!(!batches.is_empty());
                for batch in batches {
                    assert!(
                        batch.offset() == fetch.offset && (fetch.offset.plus(1)..=extent.end).contains(&batch.end())
                    );
                    records = records.saturating_add(batch.end().since(batch.offset()));
                    fetch.offset = batch.end();
                }
            }
        }
    }
    Ok(records)
}

/// A refusal changes nothing; what `verify` passes can be read; and a salvage leaves a sound log with all that it
/// called intact. Returns whether the files were sound.
fn check(files: &Files) -> bool {
    let disk = || {
        let disk = Memory::with_files(files.clone());
        disk.set_capacity(Some(1 << 20));
        disk
    };
    let (started, salvaged) = (disk(), disk());
    let served = match open(&started) {
        Ok(store) => read_all(&store).ok(),
        Err(Error::Full { .. }) => return false,
        Err(_) => (assert_eq!(&started.files(), files), None).1,
    };
    let plan = Salvage { new_log: LogId(2), is_journal: |stream| stream.owned };
    let findings = match salvage::salvage(Arc::new(salvaged.clone()), plan) {
        Err(Error::Newer { .. }) => return false,
        findings => findings.unwrap(),
    };
    if findings.damage.is_empty() {
        assert_eq!(served, Some(findings.records));
    }
    assert_eq!(salvage::verify(Arc::new(salvaged.clone())).unwrap().damage, []);
    assert_eq!(read_all(&open(&salvaged).unwrap()), Ok(findings.records));
    findings.damage.is_empty()
}

fn source_segment() -> &'static String {
    SAMPLES[1].keys().find(|name| name.starts_with("in@")).unwrap()
}

/// A byte that says which batches get their checksums repaired, and then a segment. It is read with and without `wal`.
pub fn segment(input: &[u8]) -> bool {
    let Some((repairs, segment)) = input.split_first() else { return false };
    let mut segment = segment.to_vec();
    let mut rest = segment.as_mut_slice();
    for index in 0..8 {
        let Some(length) = rest.get(21..stored::HEAD_BYTES).and_then(<[u8]>::first_chunk) else { break };
        let size = (25 + u32::from_be_bytes(*length) as usize).clamp(stored::HEAD_BYTES, rest.len());
        let batch = rest.split_off_mut(..size).unwrap();
        if repairs >> index & 1 == 1 {
            reseal(&mut batch[stored::OVERHEAD_BYTES..]);
            let sum = checksum(&batch[5..stored::HEAD_BYTES]);
            batch[1..5].copy_from_slice(&sum.to_be_bytes());
        }
    }
    let mut files = SAMPLES[1].clone();
    files.insert(source_segment().clone(), segment);
    let is_sound = check(&files);
    files.remove("wal");
    check(&files);
    is_sound
}

pub fn segment_seeds() -> Vec<Vec<u8>> {
    [0, 0xff].map(|repairs| [&[repairs][..], &SAMPLES[1][source_segment()]].concat()).into()
}

/// Two bytes that name a byte to flip afterwards, if the file is that long; then each entry's header and body.
pub fn wal(input: &[u8]) -> bool {
    let Some((flip, rest)) = input.split_first_chunk() else { return false };
    let mut wal = SAMPLES[0]["wal"][..ENTRIES_AT].to_vec();
    let (mut parts, mut sum) = (rest.split(|byte| *byte == DIVIDER), [0; 4]);
    while let Some(header) = parts.next() {
        let body = parts.next().unwrap_or_default();
        let sizes = [header, body].map(|part| (part.len() as u32).to_be_bytes()).concat();
        sum = checksum(&[&sum[..], &sizes, header, body].concat()).to_be_bytes();
        wal.extend([&sum[..], &sizes, header, body].concat());
    }
    let length = (wal.len() as u64).to_be_bytes();
    for at in [512, 1024] {
        wal[at..at + 12].copy_from_slice(&[&length[..], &checksum(&length).to_be_bytes()].concat());
    }
    wal.get_mut(usize::from(u16::from_be_bytes(*flip))).into_iter().for_each(|byte| *byte ^= 3);
    let mut files = SAMPLES[0].clone();
    files.insert("wal".into(), wal);
    check(&files)
}

pub fn wal_seeds() -> Vec<Vec<u8>> {
    let seed = |files: &Files| {
        let (mut rest, mut parts) = (&files["wal"][ENTRIES_AT..], Vec::new());
        while let Some(prefix) = rest.split_off(..12) {
            for size in prefix[4..].as_chunks().0 {
                parts.push(rest.split_off(..u32::from_be_bytes(*size) as usize).unwrap());
            }
        }
        [vec![0xff; 2], parts.join(&DIVIDER)].concat()
    };
    SAMPLES.iter().map(seed).collect()
}
