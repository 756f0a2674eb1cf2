//! The task that commits a stream's writes. Each commit takes all that are waiting, so they share its fsync; and
//! as one follows another, two writes with the same key cannot both be made.

use std::sync::Arc;

use axum::http::StatusCode;
use stylus_client::Error;
use stylus_client::protocol::{Commit, Guard, StreamInfo};
use stylus_formats::Piece;
use tokio::sync::{mpsc, oneshot};

use super::Stream;
use super::body::Records;
use super::fault::Fault;
use super::limits::GROUP_BYTES;
use super::receipts::{Receipt, Receipts};
use crate::connect::Link;
use crate::transfer::partition::Partitioner;

/// Another server of the stream takes the journal of keys whenever it has a write of its own.
const CLAIMS: u32 = 8;
/// A larger group takes long enough to hold up other tasks.
const QUICK_BYTES: usize = 256 << 10;

/// Whether a write was a repeat, and so not made.
type Outcome = Result<bool, Fault>;

/// The queue is bounded by the room that each write holds.
#[derive(Clone)]
pub(super) struct Writer(mpsc::UnboundedSender<(Records, oneshot::Sender<Outcome>)>);

struct Task {
    log: Link,
    stream: Arc<Stream>,
    /// None after a fault.
    open: Option<Open>,
    receipts: Receipts,
}

struct Open {
    info: StreamInfo,
    partitioner: Partitioner,
    producer: u64,
    sequence: u64,
}

impl Writer {
    pub(super) fn start(log: Link, stream: Arc<Stream>) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<(Records, oneshot::Sender<Outcome>)>();
        let mut task = Task { log, stream, open: None, receipts: Receipts::default() };
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let (mut next, mut group, mut answers) = (Some(first), Vec::new(), Vec::new());
                while let Some((records, answer)) = next {
                    // Its sender has given up, and was not promised anything.
                    if !answer.is_closed() {
                        group.push(records);
                        answers.push(answer);
                    }
                    next = (bytes(&group) < GROUP_BYTES).then(|| queue.try_recv().ok()).flatten();
                }
                let outcomes = task.write(&group).await;
                drop(group);
                answers.into_iter().zip(outcomes).for_each(|(answer, outcome)| drop(answer.send(outcome)));
            }
        });
        Self(sender)
    }

    /// Returns once the records are durable.
    pub(super) async fn write(&self, records: Records) -> Outcome {
        let (answer, outcome) = oneshot::channel();
        let stopped = || Fault::unavailable("the stream's writer has stopped");
        self.0.send((records, answer)).map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

impl Task {
    async fn write(&mut self, group: &[Records]) -> Vec<Outcome> {
        let mut claims = 1;
        loop {
            match self.commit(group).await {
                Ok(outcomes) => return outcomes,
                Err(error) if matches!(error.downcast_ref(), Some(Error::Fenced { .. })) => {
                    if claims == CLAIMS {
                        return vec![Err(Fault::busy("writes with keys, through other servers,")); group.len()];
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..10 << claims))).await;
                    claims += 1;
                }
                Err(error) => return vec![Err(error.into()); group.len()],
            }
        }
    }

    async fn commit(&mut self, group: &[Records]) -> anyhow::Result<Vec<Outcome>> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                // It may have been given partitions since the file was read.
                let found = stylus::log::find(self.log.as_ref(), &self.stream.config.name).await?;
                let mut config = self.stream.config.clone();
                config.partitions = config.partitions.max(found.map_or(0, |found| found.config.partitions));
                let info = stylus::log::ensure(self.log.as_ref(), config).await?;
                let partitioner = Partitioner::new(&info, self.stream.key.clone());
                Open { info, partitioner, producer: fastrand::u64(..), sequence: 0 }
            }
        };
        open.partitioner.widen(&self.log).await;
        if group.iter().any(|records| records.receipt.is_some()) {
            self.receipts.claim(&self.log, &open.info).await?;
        }
        let mut fresh = Vec::new();
        let outcomes: Vec<_> = group.iter().map(|records| judge(records.receipt, &self.receipts, &mut fresh)).collect();
        let mut partition = || {
            let new = group.iter().zip(&outcomes).filter(|(_, outcome)| matches!(outcome, Ok(false)));
            let records = new.flat_map(|(records, _)| &records.pieces).flat_map(Piece::records);
            records.for_each(|record| open.partitioner.push(record));
            open.partitioner.take()
        };
        let appends = if bytes(group) < QUICK_BYTES { partition() } else { tokio::task::block_in_place(partition) };
        if !fresh.is_empty() {
            self.receipts.commit(&self.log, fresh, appends).await?;
        } else if !appends.is_empty() {
            self.log
                .commit(Commit { guard: Guard::Producer { id: open.producer, sequence: open.sequence }, appends })
                .await?;
            open.sequence += 1;
        }
        self.open = Some(open);
        Ok(outcomes)
    }
}

/// `fresh` has the receipts of the same commit, and gets this one if it is new.
fn judge(receipt: Option<Receipt>, known: &Receipts, fresh: &mut Vec<Receipt>) -> Outcome {
    let Some(receipt) = receipt else { return Ok(false) };
    match known.body(receipt.key).or_else(|| Some(fresh.iter().find(|it| it.key == receipt.key)?.body)) {
        Some(body) if body == receipt.body => Ok(true),
        Some(_) => Err(Fault::new(StatusCode::UNPROCESSABLE_ENTITY, "this Idempotency-Key was used for another body")),
        None => {
            fresh.push(receipt);
            Ok(false)
        }
    }
}

fn bytes(group: &[Records]) -> usize {
    group.iter().flat_map(|records| &records.pieces).map(Piece::bytes).sum()
}
