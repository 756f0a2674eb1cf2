//! One shard of a node, running. Five stages work at once, joined by short queues:
//!
//! ```text
//! intake ──▶ decode ──▶ process ──▶ commit
//! (fetches,  (on every     │           │ acknowledged
//!  cuts steps) core)       └─▶ save ◀──┘ ──▶ upload
//! ```
//!
//! Intake cuts a step from whatever has arrived. When traffic is light, steps are small and go one at a time.
//! Under backlog they are large, and one is cut whenever the queue has room.
//! Nothing before `save` ever waits for it or for `upload`.
//! To stop, intake ends, and each later stage finishes its queue and ends in turn.

mod begin;
mod cadence;
pub mod claimed;
mod cutter;
mod engine;
mod gate;
mod hosting;
mod intake;
mod keeper;
mod lane;
mod metrics;
mod pacer;
mod recovery;
mod replay;
mod rescale;
mod reset;
mod retry;
mod rewind;
mod salvaged;
mod search;
mod sender;
mod steps;
pub mod task;
mod vigil;
mod writes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
pub use metrics::Metrics;
pub use replay::{Generation, Point, Replay, Stretch};
pub use rescale::{MakeShard, Mover, check_may_move, check_rescale, make_room, rescale, rescale_with};
pub use reset::reset;
pub use retry::{Retried, retry};
pub use rewind::Rewind;
use stylus_client::clock::Clock;
use stylus_client::protocol::{Claim, Extent, PartitionId, StreamConfig, StreamInfo};
use tokio::sync::{mpsc, watch};

use crate::Result;
use crate::budget::Budget;
use crate::checkpoint::Store;
use crate::checkpoint::local::Local;
use crate::checkpoint::remote::Remote;
use crate::drain::DrainNumber;
use crate::log::{self, Log};
use crate::node::{Input, Node, Origin};
use crate::processor::Processor;
use crate::workers::Workers;
use crate::{Error, LogId};

/// A shard and everything around it.
#[derive(Clone)]
pub struct Shard {
    /// The node.
    pub node: Arc<Node>,
    /// Which of its shards this is, from 0.
    pub number: u32,
    /// The log.
    pub log: Arc<dyn Log>,
    /// Where checkpoints are uploaded.
    pub store: Store,
    /// The shard's own folder on this machine.
    pub folder: PathBuf,
    /// The longest time between local checkpoints.
    pub checkpoint_every: Duration,
    /// The time between uploads.
    pub upload_every: Duration,
    /// The memory that it may use.
    pub budget: Budget,
    /// The time of day.
    pub clock: Arc<dyn Clock>,
    /// Where it computes.
    pub workers: Workers,
    /// What it reports.
    pub metrics: Metrics,
}

/// A shard that holds the newest epoch of its journal, as far as it knows.
#[derive(Clone)]
struct Owner {
    shard: Shard,
    journal: PartitionId,
    log_id: LogId,
    claim: Claim,
    local: Local,
    remote: Remote,
    /// A person has accepted that the log may have lost steps.
    is_resetting: bool,
    /// Set if it runs only to come to rest for a rescale: the drain that it must complete first.
    last_drain: Option<DrainNumber>,
}

impl Shard {
    /// Recovers, then runs `processor` until `stop` resolves; then checkpoints and uploads.
    pub async fn run(mut self, processor: Box<dyn Processor>, stop: impl Future<Output = ()>) -> Result<()> {
        self.budget = self.budget.with_step_limit(processor.commits_every());
        let mut stop = std::pin::pin!(stop);
        let name = self.node.name.clone();
        let start = async {
            self.prepare().await?;
            crate::rescale::wait(self.log.as_ref(), &self.node).await?;
            // A copy that is going to refuse must not fence the one that runs.
            recovery::check_may_start(&self).await?;
            let owner = self.claim().await?;
            crate::rescale::check_none_began(owner.shard.log.as_ref(), &owner.shard.node).await?;
            let mut recovered = recovery::recover(&owner, processor).await?;
            recovered.engine = retry::finish(&owner, recovered.engine).await?;
            Ok::<_, Error>((owner, recovered))
        };
        let run = async {
            let (owner, recovered) = tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                started = start => started?,
            };
            owner.run(recovered, stop).await
        };
        run.await.map_err(|error| recovery::with_advice(error, &name))
    }

    /// Refuses, and changes nothing, if the shard would refuse to start: now, or after a clean stop of `running`.
    pub async fn foresee(&self, running: Option<&Node>) -> Result<()> {
        let journal = log::find(self.log.as_ref(), &self.node.journal().name).await?;
        if journal.is_none_or(|journal| journal.config.partitions <= self.number) {
            return Ok(());
        }
        recovery::check_may_follow(self, running).await.map_err(|error| recovery::with_advice(error, &self.node.name))
    }

    /// Makes the streams that the shard needs.
    async fn prepare(&self) -> Result<()> {
        let streams = self.node.streams().into_iter().map(|stream| log::ensure(self.log.as_ref(), stream));
        let journals = self.node.journals().into_iter().map(|journal| self.log.create_journal(journal));
        let (streams, journals) = futures::future::try_join(try_join_all(streams), try_join_all(journals)).await?;
        // A node's streams have a partition for each of its journals, of which a rescale may have left more.
        for (wanted, found) in self.node.streams().into_iter().zip(streams).filter(|(wanted, _)| wanted.owned) {
            let origin = self.node.inputs.iter().find(|input| input.stream.name == wanted.name).map(|it| &it.origin);
            let width = |name: &str| journals.iter().find(|it| it.config.name == name).map(|it| it.config.partitions);
            let partitions = match origin {
                Some(Origin::Node { journal }) => width(&journal.name),
                Some(_) => Some(wanted.partitions),
                None => width(&self.node.journal().name),
            };
            if let Some(partitions) = partitions.filter(|count| *count > found.config.partitions) {
                self.log.grow(StreamConfig { partitions, ..wanted }).await?;
            }
        }
        Ok(())
    }

    /// Takes the partitions of other nodes' output from the log, as the file knows only of their present shards.
    async fn learn_widths(&mut self) -> Result<()> {
        let mut node = Node::clone(&self.node);
        for input in &mut node.inputs {
            if let Origin::Node { journal } = &input.origin {
                let (journal, stream) = (self.log.stream(&journal.name), self.log.stream(&input.stream.name));
                let (journal, stream) = futures::future::try_join(journal, stream).await?;
                // The two differ only in the midst of a rescale, whose entries then tell of the rest.
                input.stream.partitions = journal.config.partitions.min(stream.config.partitions);
            }
        }
        self.node = Arc::new(node);
        Ok(())
    }

    /// Fences every earlier copy. Only after this is the journal's tail final.
    async fn claim(mut self) -> Result<Owner> {
        self.learn_widths().await?;
        let journal = self.node.journal_of(self.number);
        self.log.register(self.node.reader(self.number)).await?;
        let claim = self.log.claim(journal.clone()).await?;
        let folder = self.folder.clone();
        let local = self.workers.run(move || Local::open(folder, claim.epoch)).await?;
        let (log_id, remote) = (self.log.id().await?, self.remote());
        Ok(Owner { journal, log_id, claim, local, remote, shard: self, is_resetting: false, last_drain: None })
    }

    /// The shard's partitions of `input`, each with its writer's journal and its extent.
    async fn partitions(&self, input: &Input) -> Result<Vec<(PartitionId, Option<PartitionId>, Option<Extent>)>> {
        let assigned = self.node.assigned(input, self.number);
        let numbers: Vec<_> = assigned.iter().map(|(id, _)| id.partition).collect();
        let extents = self.log.probe(&input.stream.name, &numbers).await?;
        Ok(assigned.into_iter().zip(extents).map(|((id, writer), extent)| (id, writer, extent)).collect())
    }

    /// The inputs that are written from outside, and so can be deleted, by their places among the node's.
    async fn sources(&self) -> Result<Vec<(usize, StreamInfo)>> {
        let mut sources = Vec::new();
        for (index, input) in self.node.inputs.iter().enumerate().filter(|(_, input)| !input.stream.owned) {
            sources.push((index, self.log.stream(&input.stream.name).await?));
        }
        Ok(sources)
    }

    fn remote(&self) -> Remote {
        Remote::new(self.store.clone(), &self.node, self.number, self.workers.clone())
    }
}

impl Owner {
    async fn run(&self, recovered: recovery::Recovered, stop: impl Future<Output = ()>) -> Result<()> {
        let recovery::Recovered { engine, from, stamp } = recovered;
        let last = engine.last().clone();
        let saved = from.as_ref().map(|saved| &saved.manifest).or(stamp.as_ref().map(|stamp| &stamp.manifest));
        let saved_step = saved.map(|manifest| manifest.entry.number).unwrap_or_default();
        if engine.session().is_none() {
            self.shard.metrics.holds_state(saved);
        }
        let (cuts_in, cuts) = mpsc::channel(1);
        let (commits_in, commits) = mpsc::channel(1);
        let (saves_in, saves) = mpsc::channel(1);
        let (acknowledge, acknowledged) = watch::channel(last.number);
        let (publish, published) = watch::channel(from.map(Arc::new));
        let (times_in, times) = watch::channel(last.times.clone());
        let (session, heard) = (engine.session(), acknowledged.clone());
        let keep = async move {
            match session {
                Some(session) => sender::run(self, session, stamp, saves, heard).await,
                None => {
                    tokio::try_join!(keeper::save(self, saves, heard, publish), keeper::upload(self, published))?;
                    Ok(())
                }
            }
        };
        self.shard.metrics.set_running(self.claim.epoch);
        let (hole, ..) = tokio::try_join!(
            intake::run(self, &last, times, acknowledged, cuts_in, stop),
            steps::process(self, engine, saved_step, cuts, times_in, commits_in, saves_in),
            steps::commit(self, commits, acknowledge),
            keep,
        )?;
        hole.map_or(Ok(()), |lost| Err(lost.into()))
    }
}
