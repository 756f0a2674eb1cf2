//! A store on a disk model and a clock that moves by hand, and short ways to say requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use stylus_broker::Options;
use stylus_broker::disk::Memory;
use stylus_broker::store::{Outcome, Store, Write};
use stylus_client::batch::{Batch, Builder, stored};
use stylus_client::clock::Clock;
use stylus_client::message::Response;
use stylus_client::protocol::{
    Append, Claim, Commit, Extent, Fetch, Guard, PartitionId, Position, Retention, StreamConfig,
};
use stylus_client::{Epoch, Error, Offset, Timestamp};

pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Dial(AtomicI64);

impl Dial {
    pub fn set(&self, seconds: i64) {
        self.0.store(second(seconds).0, Ordering::Relaxed);
    }
}

impl Clock for Dial {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }
}

pub struct Rig {
    pub disk: Memory,
    pub clock: Arc<Dial>,
    pub options: Options,
    pub store: Store,
}

impl Rig {
    /// With the source stream `in`, and the owned streams `out` and `journal`, of four partitions each.
    pub fn new(options: Options) -> Self {
        let mut rig = Self::open(Memory::new(), options).unwrap();
        for name in ["in", "out", "journal"] {
            rig.write(Write::Create(config(name))).unwrap();
        }
        rig
    }

    pub fn open(disk: Memory, options: Options) -> Result<Self, stylus_broker::Error> {
        let clock = Arc::new(Dial::default());
        let store = Store::open(Arc::new(disk.clone()), clock.clone(), options.clone())?;
        Ok(Self { disk, clock, options, store })
    }

    pub fn cut_power(&mut self, seed: u64) {
        self.disk = self.disk.crash(seed);
        self.store = Store::open(Arc::new(self.disk.clone()), self.clock.clone(), self.options.clone()).unwrap();
    }

    pub fn write(&mut self, write: Write) -> Result<Response, Error> {
        self.judge(write).map_err(Error::from)
    }

    pub fn judge(&mut self, write: Write) -> Outcome {
        self.store.write(vec![write]).unwrap().remove(0)
    }

    pub fn commit(&mut self, commit: Commit) -> Result<(), Error> {
        self.write(Write::Commit(commit)).map(drop)
    }

    /// Appends to `in` partition 0, as a producer that nobody else is.
    pub fn produce(&mut self, values: &[&str]) {
        let producer = self.extent(&id("in", 0)).end.0;
        self.commit(produce(producer, 0, vec![append("in", 0, values)])).unwrap();
    }

    pub fn claim(&mut self, token: u64) -> Claim {
        match self.write(Write::Claim { journal: id("journal", 0), token }) {
            Ok(Response::Claim(claim)) => claim,
            other => panic!("{other:?}"),
        }
    }

    pub fn extent(&self, of: &PartitionId) -> Extent {
        self.store.view().stream(&of.stream).unwrap().partitions[of.partition as usize]
    }

    pub fn fetch(&self, from: &PartitionId, offset: u64, max_bytes: u32) -> Result<Vec<Batch>, Error> {
        let read = self.store.view().fetch(&Fetch { max_bytes, ..fetch(from.clone(), offset, Duration::ZERO) })?;
        Ok(stored::split(read.batches).unwrap())
    }

    /// Every record that the partition still has.
    pub fn read(&self, from: &PartitionId) -> Result<Vec<String>, Error> {
        let Extent { start, end, .. } = self.extent(from);
        let mut read = Vec::new();
        while start.plus(read.len() as u64) < end {
            let offset = start.plus(read.len() as u64);
            let batches = self.fetch(from, offset.0, 1 << 20)?;
            assert_eq!(batches[0].offset(), offset);
            read.extend(values(&batches));
        }
        Ok(read)
    }

    pub fn segments(&self) -> Vec<String> {
        self.disk.files().into_keys().filter(|name| name.ends_with(".segment")).collect()
    }
}

pub fn edited(files: &Files, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    edit(files.get_mut(name).unwrap());
    files
}

pub fn second(seconds: i64) -> Timestamp {
    Timestamp(seconds * 1_000_000)
}

pub fn id(stream: &str, partition: u32) -> PartitionId {
    PartitionId::new(stream, partition)
}

pub fn config(name: &str) -> StreamConfig {
    StreamConfig { name: name.to_owned(), partitions: 4, retention: Retention::default(), owned: name != "in" }
}

pub fn append(stream: &str, partition: u32, values: &[&str]) -> Append {
    let mut builder = Builder::new();
    values.iter().for_each(|value| builder.push(value.as_bytes()));
    Append { to: id(stream, partition), batch: builder.finish() }
}

pub fn produce(id: u64, sequence: u64, appends: Vec<Append>) -> Commit {
    Commit { guard: Guard::Producer { id, sequence }, appends }
}

/// A commit under `journal` partition 0, whose entry is added here.
pub fn step(epoch: u64, at: u64, positions: Vec<Position>, mut appends: Vec<Append>) -> Commit {
    appends.push(append("journal", 0, &[&format!("step {at}")]));
    Commit {
        guard: Guard::Journal { journal: id("journal", 0), epoch: Epoch(epoch), at: Offset(at), positions },
        appends,
    }
}

pub fn fetch(from: PartitionId, offset: u64, wait: Duration) -> Fetch {
    Fetch { from, offset: Offset(offset), max_bytes: 1 << 20, wait }
}

pub fn values(batches: &[Batch]) -> Vec<String> {
    let records = batches.iter().flat_map(Batch::records);
    records.map(|record| String::from_utf8(record.unwrap().value.to_vec()).unwrap()).collect()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    assert!(matches!(&result, Err(Error::Refused(why)) if why.contains(words)), "{result:?}");
}
