//! The newest rows for each key of one stream, in RocksDB. It is a copy of the log, so each process
//! builds its own afresh, and never checkpoints it.
//!
//! A key's entry 0 is its [`Head`], and its rows are the entries from 1.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, ensure};
use bytes::Buf;
use stylus::budget::Budget;
use stylus::state::{Scope, State};
use stylus::{Offset, Timestamp};
use stylus_client::Error;
use stylus_client::batch::Batch;
use stylus_client::protocol::{Fetch, PartitionId, StreamInfo};
use tokio::task::block_in_place;

use super::key::Key;
use super::shape::Shape;
use super::{Fault, patiently};
use crate::connect::Link;

/// State takes about a third of a shard's budget, so this is some 20 MiB.
const BUDGET_BYTES: usize = 64 << 20;
const FETCH_BYTES: u32 = 1 << 20;
/// The most rows in one answer, by size. It is above the size of any one record.
const ANSWER_BYTES: u32 = 16 << 20;

pub(super) struct View {
    folder: PathBuf,
    /// None before the first look-up, and after a failure.
    state: Option<State>,
    /// The next offset in each partition. It moves with the state, so a look-up may be dropped at any await.
    offsets: Vec<Offset>,
    /// The latest time of an append in each. On Kafka those can go back, and a later record must still win.
    appended: Vec<Timestamp>,
}

struct Head {
    /// The window of the rows, or else the time of the append, which orders a key's records across partitions.
    time: Timestamp,
    rows: u32,
    bytes: u32,
}

impl View {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, state: None, offsets: Vec::new(), appended: Vec::new() }
    }

    /// Reads up to the ends in `stream`.
    pub(super) async fn catch_up(&mut self, log: &Link, shape: &Shape, stream: &StreamInfo) -> anyhow::Result<()> {
        if self.state.is_none() {
            self.state = Some(block_in_place(|| self.empty_state())?);
            self.offsets.clear();
            self.appended.clear();
        }
        self.offsets.resize(stream.partitions.len(), Offset(0));
        self.appended.resize(stream.partitions.len(), Timestamp::MIN);
        for (partition, extent) in stream.partitions.iter().enumerate() {
            while self.offsets[partition] < extent.end {
                let (from, offset) = (PartitionId::new(&shape.stream, partition as u32), self.offsets[partition]);
                let fetch = log.fetch(Fetch { from, offset, max_bytes: FETCH_BYTES, wait: Duration::ZERO });
                match patiently(fetch).await {
                    Ok(fetched) => {
                        ensure!(!fetched.batches.is_empty(), "{} ends early, at offset {offset}", shape.stream);
                        let added = block_in_place(|| self.add(shape, partition, &fetched.batches));
                        added.inspect_err(|_| self.state = None)?;
                    }
                    Err(error) => match error.downcast_ref() {
                        Some(&Error::Expired { start, .. }) if start > offset => self.offsets[partition] = start,
                        Some(&Error::Lost { end, .. }) if end > offset => self.offsets[partition] = end,
                        _ => return Err(error),
                    },
                }
            }
        }
        Ok(())
    }

    /// The key's rows as a JSON array, if it has any.
    pub(super) fn rows(&mut self, key: &Key) -> Result<Option<Vec<u8>>, Fault> {
        let Some(state) = &self.state else { return Ok(None) };
        let rows = block_in_place(|| {
            let Some(head) = Head::read(state, key)? else { return Ok(None) };
            if head.bytes > ANSWER_BYTES {
                let most = ANSWER_BYTES >> 20;
                return Err(Fault::BadRequest(format!("the window has over {most} MiB of rows; use `stylus consume`")));
            }
            let row = |number| state.get(Scope::Shard, &key.entry(number))?.context("the view has lost a row");
            let rows = (1..=head.rows).map(row).collect::<anyhow::Result<Vec<_>>>()?;
            Ok(Some([b"[", &rows.join(&b',')[..], b"]\n"].concat()))
        });
        if let Err(Fault::Unavailable(_)) = rows {
            self.state = None;
        }
        rows
    }

    fn empty_state(&self) -> anyhow::Result<State> {
        let cleared = match fs::remove_dir_all(&self.folder) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => fs::create_dir_all(&self.folder),
        };
        cleared.with_context(|| format!("cannot write to {}", self.folder.display()))?;
        Ok(State::open(self.folder.join("db"), Budget::new(BUDGET_BYTES))?)
    }

    fn add(&mut self, shape: &Shape, partition: usize, batches: &[Batch]) -> anyhow::Result<()> {
        let state = self.state.as_mut().context("the view is not open")?;
        for batch in batches {
            self.appended[partition] = self.appended[partition].max(batch.appended());
            for record in batch.records() {
                let record = record?;
                if record.offset >= self.offsets[partition]
                    && let Some((key, window)) = shape.place(record.value)
                {
                    add_row(state, &key, window, self.appended[partition], record.value)?;
                }
            }
            self.offsets[partition] = batch.end();
        }
        Ok(())
    }
}

fn add_row(
    state: &mut State,
    key: &Key,
    window: Option<Timestamp>,
    appended: Timestamp,
    row: &[u8],
) -> anyhow::Result<()> {
    let time = window.unwrap_or(appended);
    let mut head = match Head::read(state, key)? {
        Some(head) if head.time > time => return Ok(()),
        Some(head) if window == Some(head.time) => head,
        // Rows beyond the new count stay behind, unread, until a later window overwrites them.
        _ => Head { time, rows: 0, bytes: 0 },
    };
    head.bytes = head.bytes.saturating_add(row.len() as u32);
    if head.bytes <= ANSWER_BYTES {
        head.rows += 1;
        state.put(Scope::Shard, &key.entry(head.rows), row.to_vec())?;
    }
    Ok(state.put(Scope::Shard, &key.entry(0), head.encode())?)
}

impl Head {
    fn encode(&self) -> Vec<u8> {
        [&self.time.0.to_be_bytes()[..], &self.rows.to_be_bytes(), &self.bytes.to_be_bytes()].concat()
    }

    fn read(state: &State, key: &Key) -> anyhow::Result<Option<Self>> {
        let Some(stored) = state.get(Scope::Shard, &key.entry(0))? else { return Ok(None) };
        let mut rest = &stored[..];
        let time = Timestamp(rest.try_get_i64()?);
        Ok(Some(Self { time, rows: rest.try_get_u32()?, bytes: rest.try_get_u32()? }))
    }
}
