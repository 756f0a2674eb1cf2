//! Feeding a shard's rejects back to it, and to it alone.
//!
//! A request is a journal entry that says how far into the rejects to go. The shard finds it when it starts, and takes
//! steps whose entries hold the records themselves and say which rejects are settled. So each is fed back once
//! through any crash, no stream gets a copy, and those steps can be repeated after the rejects have expired.

use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use stylus_client::batch::{Batch, Builder};
use stylus_client::protocol::{Fetch, PartitionId};
use xxhash_rust::xxh3::xxh3_64;

use super::engine::{Cut, Engine};
use super::rewind::TRIES;
use super::{Owner, Shard, cutter, recovery};
use crate::journal::{Entry, Step};
use crate::node::Node;
use crate::reject::{Reason, Retries, Retry};
use crate::{Error, Offset, Result, Timestamp, log, rescale};

const STEP_BYTES: u32 = 128 << 10;

/// The rejects that have not been settled before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retried {
    /// Those that go back to the node.
    pub records: u64,
    /// Those that would only be late again.
    pub late: u64,
    /// Those that are no whole record of a stream: results, records that had waited in state, and rows of tables.
    pub others: u64,
    /// Those of shards that a rescale has removed, settled or not.
    pub retired: u64,
}

/// A record of a `.rejects` stream.
#[derive(Deserialize)]
struct Quoted {
    reason: String,
    stream: String,
    partition: Option<u32>,
    offset: Option<Offset>,
    record: String,
}

/// Asks each of a node's `shards` to take its rejects again, and fences those that have any. With `is_trial` it only
/// counts them.
pub async fn retry(shards: &[Shard], is_trial: bool) -> Result<Retried> {
    let (mut found, mut requests) = (Retried::default(), Vec::new());
    for shard in shards {
        let (log, journal) = (shard.log.as_ref(), shard.node.journal_of(shard.number));
        let last =
            if log::find(log, &journal.stream).await?.is_some() { Entry::last(log, &journal).await? } else { None };
        let Some(last) = last else { continue };
        let (before, until) = (found.records, log::extent(log, &rejects(shard)).await?.end);
        let mut retries = Retries { until, ..last.retries.carried() };
        while let Some(waiting) = retries.waiting() {
            retries.settle(read(shard, waiting, &mut found).await?.0);
        }
        if found.records > before && !is_trial {
            recovery::check_may_start(shard).await?;
            check_ready(shard, &last)?;
            requests.push((shard, until));
        }
    }
    if let Some(Shard { log, node, .. }) = shards.first() {
        let rejects = |last: &Entry, _| Reason::ALL.iter().map(|reason| last.rejects.get(*reason)).sum();
        found.retired = rescale::of_retired(log.as_ref(), node, rejects).await?;
    }
    for (shard, until) in requests {
        let mut tries = 1;
        while let Err(error) = request(shard, until).await {
            if tries == TRIES || !matches!(error, Error::Log(stylus_client::Error::Fenced { .. })) {
                return Err(error);
            }
            tries += 1;
        }
    }
    Ok(found)
}

fn rejects(shard: &Shard) -> PartitionId {
    PartitionId::new(shard.node.rejects().name, shard.number)
}

fn check_ready(shard: &Shard, last: &Entry) -> Result<()> {
    let why = match shard.node.inputs.iter().any(|input| input.is_table()) {
        // The other shards would get the records after they had closed their windows.
        _ if last.step.is_mid_drain() => "is in the middle of a drain",
        true if last.base == last.number => "has not read its tables since it was reset",
        _ => return Ok(()),
    };
    Err(Error::Refused(format!("node `{}` {why}; let it run, and then try again", shard.node.name)))
}

async fn request(shard: &Shard, until: Offset) -> Result<()> {
    let mut owner = shard.clone().claim().await?;
    let last = owner.last_entry().await?.unwrap_or_default();
    // It may have taken steps since it was checked.
    recovery::check_may_start(shard).await?;
    check_ready(shard, &last)?;
    let step = Step { clock: shard.clock.now(), ..last.position().continued() };
    let mut entry = Entry { pending: last.pending, is_aside: true, ..last.next(&shard.node, owner.claim.epoch, step) };
    entry.retries.until = until;
    owner.write(&entry, Vec::new()).await
}

/// Reads the start of `waiting`. Returns the offsets that this settles, and the records among them to feed back.
async fn read(shard: &Shard, waiting: Range<Offset>, found: &mut Retried) -> Result<(Range<Offset>, Vec<Retry>)> {
    let fetch = Fetch { from: rejects(shard), offset: waiting.start, max_bytes: STEP_BYTES, wait: Duration::ZERO };
    let batches = match shard.log.fetch(fetch).await {
        Ok(fetched) => fetched.batches,
        Err(stylus_client::Error::Expired { start: next, .. } | stylus_client::Error::Lost { end: next, .. }) => {
            return Ok((waiting.start..next.min(waiting.end), Vec::new()));
        }
        Err(error) => return Err(error.into()),
    };
    let mut records: Vec<Retry> = Vec::new();
    for record in batches.iter().flat_map(Batch::records) {
        let record = record?;
        if !waiting.contains(&record.offset) {
            continue;
        }
        let quoted: Option<Quoted> = serde_json::from_slice(record.value).ok();
        if quoted.as_ref().is_some_and(|quoted| quoted.reason == Reason::Late.name()) {
            found.late += 1;
        } else if let Some(retry) = quoted.and_then(|quoted| quoted.whole(&shard.node)) {
            // Two parts of a query may have rejected one record.
            if records.last() != Some(&retry) {
                records.push(retry);
                found.records += 1;
            }
        } else {
            found.others += 1;
        }
    }
    Ok((waiting.start..batches.last().map_or(waiting.end, Batch::end).min(waiting.end), records))
}

impl Quoted {
    fn whole(self, node: &Node) -> Option<Retry> {
        let Self { reason, stream, partition, offset, record } = self;
        // An old row of a table would replace a newer one, and on one shard only.
        node.inputs.iter().find(|input| input.stream.name == stream && !input.is_table())?;
        // Bytes that were not UTF-8 have been replaced in the quote, which would now pass for a record.
        let is_changed = reason == Reason::Malformed.name() && record.contains(char::REPLACEMENT_CHARACTER);
        let (of, offset) = (PartitionId::new(stream, partition?), offset?);
        (!record.is_empty() && !is_changed).then_some(Retry { of, offset, record })
    }
}

/// The `records` as a step reads them. They count as appended at its `clock`.
pub(super) fn ranges(node: &Node, records: &[Retry], clock: Timestamp) -> Vec<cutter::Range> {
    let batch = |retry: &Retry| {
        let mut batch = Builder::new();
        batch.push(retry.record.as_bytes());
        Batch::gathered(retry.offset..retry.offset.plus(1), clock, batch)
    };
    let range = |run: &[Retry]| {
        let input = node.inputs.iter().position(|input| input.stream.name == run[0].of.stream)?;
        Some(cutter::Range { input, id: run[0].of.clone(), batches: run.iter().map(batch).collect() })
    };
    records.chunk_by(|one, next| one.of == next.of && one.offset < next.offset).filter_map(range).collect()
}

/// Takes and commits the steps that a request still needs. Each is one commit, whatever the node's semantics.
pub(super) async fn finish(owner: &Owner, mut engine: Engine) -> Result<Engine> {
    let shard = &owner.shard;
    while let Some(waiting) = engine.last().retries.waiting() {
        let (last, clock) = (engine.last().clone(), shard.clock.now());
        let seed = xxh3_64([last.number.0, clock.0 as u64].map(u64::to_le_bytes).as_flattened());
        let mut step = Step { clock, seed, flushed: true, ..last.step.continued() };
        let (mut settled, mut records) = (Range::default(), Vec::new());
        if !last.pending {
            (settled, records) = read(shard, waiting, &mut Retried::default()).await?;
            step.inputs.values_mut().for_each(|reading| reading.draining = false);
        }
        let (step, pieces) = Cut::start(shard, step, ranges(&shard.node, &records, clock)).decoded().await?;
        let mut write;
        (write, engine) = shard.workers.run(move || Ok((engine.take_whole(step, pieces)?, engine))).await?;
        write.entry.retries.settle(settled);
        write.entry.retries.records = records;
        shard.log.commit(write.entry.commit(&owner.journal, write.appends)?).await?;
        shard.metrics.committed(&write.entry);
        engine.stand_at(write.entry);
    }
    Ok(engine)
}
