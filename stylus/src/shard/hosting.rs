//! A shard whose state is on a server: where it starts from, and how a reset gets at that state.
//!
//! | The server has | Done |
//! | --- | --- |
//! | a whole checkpoint from which the log leads on | start from it, and look nowhere else |
//! | none, a part of one, or one that is too old | [search](super::search) as for local state, and copy what is found to the server |
//! | that of another log, or one ahead of the journal | refuse, and leave it as it is |
//!
//! A copy looks, has the log confirm its epoch, and then takes the state if nothing has been written since the look.
//! So it never takes it from a successor, even on a server that has forgotten every epoch.

use std::fs;
use std::sync::Arc;

use super::engine::Engine;
use super::recovery::{check_layout, new_log_advice};
use super::search::Start;
use super::{Owner, Shard};
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::Manifest;
use crate::checkpoint::stamp::{COMMAND_PATIENCE, Look, Stamp};
use crate::checkpoint::standing::{is_contradicted, is_input_kept};
use crate::error::failed;
use crate::journal::{Entry, StepNumber};
use crate::processor::Processor;
use crate::state::server::{Holder, Server};
use crate::state::{Session, State};
use crate::{Error, Result};

/// Where a shard's state comes from.
enum Source {
    Server(Box<Stamp>),
    Files(Box<Start>),
}

/// An engine over a server, before it has repeated any step.
pub(super) struct Opened {
    pub(super) engine: Engine,
    /// The server's checkpoint.
    pub(super) stamp: Option<Stamp>,
    pub(super) store_fault: Option<Error>,
}

impl Shard {
    /// What its server has. None if its state is local.
    pub(super) async fn look(&self, patience: Option<std::time::Duration>) -> Result<Option<Look>> {
        let Some(server) = self.store.server() else { return Ok(None) };
        Look::at(server, (&self.node, self.number), patience, &self.workers).await.map(Some)
    }
}

impl Owner {
    /// Takes the state on `server`, at the best step from `base` on. A processor that keeps nothing can `skip_to` a
    /// later entry.
    pub(super) async fn open_on(
        &self,
        server: &Arc<dyn Server>,
        processor: Box<dyn Processor>,
        base: StepNumber,
        skip_to: Option<Entry>,
    ) -> Result<Opened> {
        let shard = &self.shard;
        let (session, source) = loop {
            let look = Look::at(server, (&shard.node, shard.number), None, &shard.workers).await?;
            let source = self.choose(server, &look, base).await?;
            if let Some(session) = self.take(look, matches!(source, Source::Server(_))).await? {
                break (session, source);
            }
        };
        let (stamp, store_fault) = match source {
            Source::Server(stamp) => (Some(*stamp), None),
            Source::Files(start) => match start.saved {
                Some(saved) => (Some(self.copy_to(&session, saved).await?), start.store_fault),
                None => (None, start.store_fault),
            },
        };
        let start = skip_to.or_else(|| Some(stamp.as_ref()?.manifest.entry.clone())).unwrap_or_default();
        let (copy, folder, epoch) = (shard.clone(), self.local.live(), self.claim.epoch);
        let open =
            move || Engine::new(&copy, epoch, processor, State::open(folder, copy.budget)?.hosted(session), start);
        Ok(Opened { engine: shard.workers.run(open).await?, stamp, store_fault })
    }

    async fn choose(&self, server: &Arc<dyn Server>, look: &Look, base: StepNumber) -> Result<Source> {
        let (shard, extent) = (&self.shard, self.claim.extent);
        let (log, node) = (shard.log.as_ref(), &shard.node.name);
        if let Some(name) = look.stamp.as_ref().map(|stamp| stamp.manifest.name())
            && (name.log != self.log_id || name.step.0 > extent.end.0)
        {
            // It may just be a successor's.
            self.confirm_epoch().await?;
            return Err(Error::Refused(format!(
                "{server} has the state of node `{node}` at step {} of log {}, but the broker has {} steps in log {}: \
                 it is another broker, or it has lost its data. If that state is another deployment's, give this one \
                 a database of its own. {}",
                name.step,
                name.log,
                extent.end,
                self.log_id,
                new_log_advice(node)
            )));
        }
        let mut usable = look.whole().filter(|it| it.manifest.entry.number.0 >= base.0.max(extent.start.0));
        if let Some(stamp) = usable
            && is_contradicted(&stamp.manifest.entry, log, &self.journal, extent).await?
        {
            usable = None;
        }
        let from_server = |stamp: &Stamp| {
            check_layout(shard, &stamp.manifest.layout).map(|()| Source::Server(Box::new(stamp.clone())))
        };
        if let Some(stamp) = usable
            && is_input_kept(stamp.manifest.entry.number, log, &shard.node, &self.journal, extent).await?
        {
            return from_server(stamp);
        }
        let lack = match &look.stamp {
            None => format!("{server} has no state of this shard"),
            Some(_) if !look.head.is_whole => format!("{server} has lost a part of this shard's state"),
            Some(stamp) => {
                format!("{server} has the state of step {}, which is of no use", stamp.manifest.entry.number)
            }
        };
        let step = |start: &Start| start.saved.as_ref().map(|saved| saved.manifest.entry.number);
        match (self.starting_point(base, extent).await, usable) {
            // Repeating its steps will say which offsets are missing.
            (Ok(start), Some(stamp)) if step(&start) <= Some(stamp.manifest.entry.number) => from_server(stamp),
            (Err(Error::Refused(_)), Some(stamp)) => from_server(stamp),
            (Err(Error::Refused(why)), None) => Err(Error::Refused(format!("{lack}, and {why}"))),
            (start, _) => {
                let start = start?;
                if extent.end.0 > 0 {
                    tracing::warn!("{lack}; rebuilding it from step {}", step(&start).unwrap_or_default());
                }
                Ok(Source::Files(Box::new(start)))
            }
        }
    }

    /// None if the server's state has changed since the look.
    async fn take(&self, Look { mut link, head, .. }: Look, keeps: bool) -> Result<Option<Arc<Session>>> {
        self.confirm_epoch().await?;
        let holder = Holder { log: self.log_id, epoch: self.claim.epoch, since: self.shard.clock.now() };
        let take = move || Ok(link.take(&head, holder, keeps)?.then(|| Arc::new(Session::new(link))));
        self.shard.workers.run(take).await
    }

    async fn copy_to(&self, session: &Arc<Session>, saved: Saved) -> Result<Stamp> {
        let manifest = Manifest { epoch: self.claim.epoch, files: Vec::new(), ..saved.manifest.clone() };
        let stamp = Stamp { written: self.shard.clock.now(), manifest };
        let (local, budget, session, bytes) = (self.local.clone(), self.shard.budget, session.clone(), stamp.encode()?);
        let copy = move || {
            local.restore(&saved)?;
            State::open(local.live(), budget)?.copy_to(&session, &bytes)?;
            remove(&local.live())
        };
        self.shard.workers.run(copy).await.map(|()| stamp)
    }

    /// The same shard with local state, which a reset can work on. If it `keeps` its state, the server's checkpoint
    /// becomes one on this disk.
    pub(super) async fn made_local(&self, keeps: bool) -> Result<Self> {
        while keeps
            && let Some(look) = self.shard.look(COMMAND_PATIENCE).await?
            && let Some(Stamp { manifest, .. }) = look.whole().cloned()
        {
            let Some(session) = self.take(look, true).await? else { continue };
            let (local, budget) = (self.local.clone(), self.shard.budget);
            let copy = move || {
                let (mut state, db) = (State::open(local.live(), budget)?, local.begin()?);
                state.copy_from(&session)?;
                state.snapshot()?.save(&db)?;
                drop(state);
                remove(&local.live())?;
                local.publish(Manifest { files: local.describe(&db, &[])?, ..manifest })
            };
            self.shard.workers.run(copy).await?;
            break;
        }
        let store = self.shard.store.clone().with_server(None);
        Ok(Self { shard: Shard { store, ..self.shard.clone() }, ..self.clone() })
    }

    /// Empties the state on the shard's server, if it has one. Its next start fills that from the store.
    pub(super) async fn clear_server(&self) -> Result<()> {
        while let Some(look) = self.shard.look(COMMAND_PATIENCE).await?
            && self.take(look, false).await?.is_none()
        {}
        Ok(())
    }
}

fn remove(folder: &std::path::Path) -> Result<()> {
    if folder.exists() { fs::remove_dir_all(folder).map_err(failed("remove", folder)) } else { Ok(()) }
}
