//! Finding the checkpoint that a shard starts from. One counts only if it is whole and the journal agrees.
//!
//! | Found | Done |
//! | --- | --- |
//! | the newest checkpoint on this disk, and the shard has not run elsewhere since | start from it, without asking the store |
//! | an older or a stale one, or none | download a newer upload, if there is one |
//! | no checkpoint, but the journal from its start | start from nothing |
//! | no answer from the store, and the log cannot make up for it | fail, to try again |
//! | none of these | refuse, and say what is missing |
//! | checkpoints ahead of the journal; or an empty journal, and those of another log | refuse: the broker has lost data |

use std::time::Duration;

use stylus_client::protocol::Extent;

use super::recovery::{check_layout, new_log_advice};
use super::{Owner, salvaged};
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::{Manifest, Name};
use crate::checkpoint::standing::{is_contradicted, is_input_kept};
use crate::journal::StepNumber;
use crate::{Error, Result};

/// How long a start waits for the store to say what it has.
const STORE_PATIENCE: Duration = Duration::from_secs(10);
/// With an empty journal there is nothing to recover. The store is asked only for signs of a lost log.
const FIRST_START_PATIENCE: Duration = Duration::from_secs(2);

/// What a look for checkpoints found.
pub(super) struct Search {
    saved: Option<Saved>,
    seen: Vec<Name>,
    /// The store could not be read, so it may have more.
    store_fault: Option<Error>,
}

/// Where recovery begins.
pub(super) struct Start {
    pub(super) saved: Option<Saved>,
    /// The store may have a later checkpoint, and retention spares only what follows that.
    pub(super) store_fault: Option<Error>,
}

impl Search {
    /// The best checkpoint, unless the store may have a better one.
    pub(super) fn complete(self) -> Result<Option<Saved>> {
        self.store_fault.map_or(Ok(self.saved), Err)
    }
}

impl Owner {
    /// The newest checkpoint from which the journal leads to its last step; none to start from nothing.
    pub(super) async fn starting_point(&self, base: StepNumber, extent: Extent) -> Result<Start> {
        let (shard, oldest) = (&self.shard, base.0.max(extent.start.0));
        let usable = |name: &Name| name.log == self.log_id && (oldest..=extent.end.0).contains(&name.step.0);
        let choose = |names: &[Name]| {
            let mut usable: Vec<_> = names.iter().copied().filter(usable).collect();
            usable.sort();
            usable
        };
        let patience = if extent.end.0 == 0 { FIRST_START_PATIENCE } else { STORE_PATIENCE };
        let Search { saved, seen, store_fault } = self.search_within(patience, choose).await?;
        self.check_none_ahead(&seen, extent).await?;
        let is_enough = saved.is_some() || oldest == 0;
        if let Some(fault) = &store_fault {
            let step = saved.as_ref().map(|saved| saved.manifest.entry.number).unwrap_or_default();
            // A refusal would advise dropping state that the store may well have.
            if !is_enough || !is_input_kept(step, shard.log.as_ref(), &shard.node, &self.journal, extent).await? {
                return Err(Error::Failed(fault.to_string()));
            }
            tracing::warn!("starting without the store: {fault}");
        }
        if !is_enough {
            return Err(Error::Refused(format!(
                "node `{node}` needs a checkpoint of step {oldest} or later, as the steps before cannot be repeated, \
                 and there is none in {} or in the store at {}. Bring one back, or run `stylus reset {node}` to go \
                 on with empty state",
                shard.folder.display(),
                self.remote.store(),
                node = shard.node.name,
            )));
        }
        saved.iter().try_for_each(|saved| check_layout(shard, &saved.manifest.layout))?;
        Ok(Start { saved, store_fault })
    }

    async fn check_none_ahead(&self, seen: &[Name], extent: Extent) -> Result<()> {
        let is_ahead =
            |name: &&Name| if name.log == self.log_id { name.step.0 > extent.end.0 } else { extent.end.0 == 0 };
        let Some(name) = seen.iter().find(is_ahead).filter(|_| !self.is_resetting) else { return Ok(()) };
        // It may just be a successor's.
        self.confirm_epoch().await?;
        let node = &self.shard.node.name;
        Err(Error::Refused(format!(
            "node `{node}` has a checkpoint at step {} of log {}, but the broker has {} steps in log {}: \
             it is another broker, or it has lost its data. {}",
            name.step,
            name.log,
            extent.end,
            self.log_id,
            new_log_advice(node)
        )))
    }

    /// Looks on this disk and then in the store for a whole checkpoint. `choose` says which will do,
    /// the best last.
    pub(super) async fn search(&self, choose: impl Fn(&[Name]) -> Vec<Name>) -> Result<Search> {
        self.search_within(STORE_PATIENCE, choose).await
    }

    async fn search_within(&self, patience: Duration, choose: impl Fn(&[Name]) -> Vec<Name>) -> Result<Search> {
        let local = self.local.clone();
        let seen = self.shard.workers.run(move || local.list()).await?;
        let on_disk = choose(&seen);
        let mut search = Search { saved: self.best_on_disk(&on_disk).await?, seen, store_fault: None };
        let found = search.saved.as_ref().map(|saved| saved.manifest.name());
        if let Some(name) = found.filter(|name| on_disk.last() == Some(name) && name.log == self.log_id)
            && !self.is_stale(name).await?
        {
            return Ok(search);
        }
        let uploads = tokio::select! {
            biased;
            listed = self.remote.list() => listed,
            error = self.remote.silence(patience) => Err(error),
        };
        let uploads = match uploads {
            Ok(uploads) => uploads,
            Err(error) => return Ok(Search { store_fault: Some(error), ..search }),
        };
        search.seen.extend(&uploads);
        let is_better = |name: &Name| found.is_none_or(|found| name.log == found.log && name.step > found.step);
        for name in choose(&uploads).into_iter().rev().filter(is_better) {
            match self.download(name).await {
                Ok(saved) => {
                    tracing::info!("downloaded the checkpoint of step {} from the store", name.step);
                    return Ok(Search { saved: Some(saved), ..search });
                }
                Err(error @ (Error::Refused(_) | Error::Log(_))) => return Err(error),
                Err(error) => {
                    tracing::warn!("passing over the upload of step {}: {error}", name.step);
                    search.store_fault = matches!(error, Error::Failed(_)).then_some(error).or(search.store_fault);
                }
            }
        }
        Ok(search)
    }

    async fn best_on_disk(&self, names: &[Name]) -> Result<Option<Saved>> {
        for &name in names.iter().rev() {
            let local = self.local.clone();
            let checked = async {
                let saved = self.shard.workers.run(move || local.verified(name)).await?;
                self.check_history(&saved.manifest).await.map(|()| saved)
            };
            match checked.await {
                Ok(saved) => return Ok(Some(saved)),
                Err(error @ (Error::Refused(_) | Error::Log(_))) => return Err(error),
                Err(error) => tracing::warn!("passing over the local checkpoint of step {}: {error}", name.step),
            }
        }
        Ok(None)
    }

    /// Whether the shard has taken steps on another disk since it saved the checkpoint `name` on this one.
    /// Retention follows its uploads, so the input after this checkpoint may be gone.
    async fn is_stale(&self, name: Name) -> Result<bool> {
        let (last, has_lost_end) = salvaged::last_entry(self).await?;
        Ok(has_lost_end || last.is_some_and(|last| last.epoch > name.epoch && !self.local.follows(last.epoch)))
    }

    async fn check_history(&self, manifest: &Manifest) -> Result<()> {
        let (log, extent) = (self.shard.log.as_ref(), self.claim.extent);
        if manifest.log == self.log_id && is_contradicted(&manifest.entry, log, &self.journal, extent).await? {
            return Err(Error::Damaged("the journal has another step of that number".into()));
        }
        Ok(())
    }

    async fn download(&self, name: Name) -> Result<Saved> {
        let manifest = self.remote.manifest(name).await?;
        self.check_history(&manifest).await?;
        let (workers, local) = (&self.shard.workers, self.local.clone());
        self.remote.download(&manifest, &workers.run(move || local.begin()).await?).await?;
        let local = self.local.clone();
        workers.run(move || local.publish(manifest)).await
    }
}
