//! The two stages behind the loop: saving checkpoints to disk, and uploading them.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use stylus_client::protocol::{Report, Upload};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::task::JoinSet;

use super::Owner;
use super::steps::stopped;
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::{File, Manifest};
use crate::checkpoint::stamp::Stamp;
use crate::journal::{Entry, StepNumber};
use crate::state::{Snapshot, Unsent};
use crate::{Error, Result, log};

/// The newest local checkpoint, and one to fall back on.
const KEPT_CHECKPOINTS: usize = 2;
const UPLOAD_RETRY: Duration = Duration::from_secs(5);
/// How long a shard that has saved its last checkpoint waits for a silent store.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

/// A checkpoint whose files are being written, or that waits to be sent to a server.
pub(super) struct Save {
    entry: Entry,
    /// Resolves to their folder.
    written: BoxFuture<'static, Result<PathBuf>>,
    unsent: Option<Arc<Unsent>>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Save {
    /// Starts writing at once, because the state cannot spill until the snapshot has been saved.
    pub(super) fn start(
        owner: &Owner,
        snapshot: Snapshot,
        entry: Entry,
        turn: impl Into<Option<OwnedSemaphorePermit>>,
    ) -> Self {
        let (local, unsent) = (owner.local.clone(), snapshot.unsent.clone());
        let write = move || {
            let db = local.begin()?;
            snapshot.save(&db).map(|()| db)
        };
        // A server takes state and step together, so nothing goes to it before the step is acknowledged.
        let written = if unsent.is_some() { async { write() }.boxed() } else { owner.shard.workers.run(write) };
        Self { entry, written, unsent, _turn: turn.into() }
    }

    pub(super) fn step(&self) -> StepNumber {
        self.entry.number
    }

    /// Makes it the checkpoint on the shard's server. Its step must have been acknowledged.
    pub(super) async fn send(self, owner: &Owner) -> Result<Stamp> {
        let (shard, unsent) = (&owner.shard, self.unsent.clone().ok_or_else(stopped)?);
        let stamp = Stamp { written: shard.clock.now(), manifest: owner.manifest(self.entry.clone()) };
        let bytes = stamp.encode()?;
        shard.workers.run(move || unsent.save(&bytes)).await?;
        shard.metrics.checkpoints.inc();
        owner.report(Some(shard.clock.now()), None).await.map(|()| stamp)
    }

    /// Makes it a checkpoint. Its step must have been acknowledged: state never gets ahead of the journal.
    pub(super) async fn publish(self, owner: &Owner, earlier: Vec<File>) -> Result<Saved> {
        let (db, local, manifest) = (self.written.await?, owner.local.clone(), owner.manifest(self.entry));
        let publish = move || {
            let files = local.describe(&db, &earlier)?;
            local.publish(Manifest { files, ..manifest })
        };
        let saved = owner.shard.workers.run(publish).await?;
        owner.shard.metrics.checkpoints.inc();
        owner.shard.metrics.holds_state(Some(&saved.manifest));
        let step = saved.manifest.entry.number;
        tracing::debug!(step = step.0, "saved the checkpoint of step {step}");
        owner.report(Some(owner.shard.clock.now()), None).await?;
        Ok(saved)
    }
}

pub(super) async fn save(
    owner: &Owner,
    mut saves: mpsc::Receiver<Save>,
    mut acknowledged: watch::Receiver<StepNumber>,
    publish: watch::Sender<Option<Arc<Saved>>>,
) -> Result<()> {
    let mut kept: VecDeque<Arc<Saved>> = publish.borrow().iter().cloned().collect();
    while let Some(save) = saves.recv().await {
        acknowledged.wait_for(|step| *step >= save.entry.number).await.map_err(|_| stopped())?;
        let earlier = kept.front().map(|saved| saved.manifest.files.clone()).unwrap_or_default();
        let saved = Arc::new(save.publish(owner, earlier).await?);
        publish.send_replace(Some(saved.clone()));
        kept.push_front(saved);
        // An older one stays while the upload holds it.
        let mut age = 0..;
        kept.retain(|saved| age.next() < Some(KEPT_CHECKPOINTS) || Arc::strong_count(saved) > 1);
        let (local, names) = (owner.local.clone(), kept.iter().map(|it| it.manifest.name()).collect::<Vec<_>>());
        owner.shard.workers.run(move || local.keep_only(&names)).await?;
    }
    Ok(())
}

/// Uploads until the last checkpoint is in the store, or the shard is stopping and the store is silent.
pub(super) async fn upload(owner: &Owner, published: watch::Receiver<Option<Arc<Saved>>>) -> Result<()> {
    let mut ending = published.clone();
    let given_up = async {
        while ending.changed().await.is_ok() {}
        owner.remote.silence(STOP_PATIENCE).await
    };
    tokio::select! {
        biased;
        outcome = upload_newest(owner, published) => outcome,
        error = given_up => {
            tracing::warn!("the last checkpoint may not have been uploaded: {error}");
            Ok(())
        }
    }
}

/// Uploads whichever checkpoint is newest, so a slow or absent store makes none pile up. The first goes
/// at once: a shard that is restarted more often than the interval would otherwise never upload.
async fn upload_newest(owner: &Owner, mut published: watch::Receiver<Option<Arc<Saved>>>) -> Result<()> {
    let mut uploaded = None;
    loop {
        let is_new = |saved: &Option<Arc<Saved>>| saved.as_ref().map(|it| it.manifest.name()) != uploaded;
        let Some(saved) = published.wait_for(is_new).await.ok().and_then(|saved| saved.clone()) else { return Ok(()) };
        let is_last = published.has_changed().is_err();
        let pause = match upload_one(owner, &saved).await {
            Ok(()) => {
                uploaded = Some(saved.manifest.name());
                owner.shard.upload_every
            }
            // The running database shares its tables with the checkpoint. A restart finds a whole copy.
            Err(error @ (Error::Log(_) | Error::Damaged(_))) => return Err(error),
            Err(error) => {
                owner.shard.metrics.delivered(false);
                tracing::warn!("the checkpoint of step {} was not uploaded: {error}", saved.manifest.entry.number);
                if is_last {
                    return Ok(());
                }
                owner.shard.upload_every.min(UPLOAD_RETRY)
            }
        };
        drop(saved);
        // Stopping cuts the pause short.
        let _ = tokio::time::timeout(pause, published.wait_for(|_| false)).await.map(drop);
    }
}

/// Uploads a checkpoint, releases the log that the store no longer needs, and cleans up.
pub(super) async fn upload_one(owner: &Owner, saved: &Saved) -> Result<()> {
    let step = saved.manifest.entry.number;
    let (remote, saved, claim) = (owner.remote.clone(), saved.clone(), owner.claim);
    let trimmed = match saved.manifest.entry.scale.generation {
        0 => None,
        _ => Some(StepNumber(log::extent(owner.shard.log.as_ref(), &owner.journal).await?.start.0)),
    };
    let send = async move {
        let manifest = remote.upload(&saved, claim.epoch).await?;
        remote.garbage(manifest, StepNumber(claim.extent.end.0), trimmed).await
    };
    let garbage = apart(send).await?;
    let holds = garbage.oldest_kept.holds(&owner.shard.node, &owner.journal);
    let upload = Upload { time: owner.shard.clock.now(), holds };
    owner.report(None, Some(upload)).await?;
    owner.shard.metrics.delivered(true);
    tracing::debug!(step = step.0, "uploaded the checkpoint of step {step}");
    let remote = owner.remote.clone();
    if let Err(error) = apart(async move { remote.remove(garbage).await }).await {
        tracing::warn!("old checkpoints stay until the next upload: {error}");
    }
    Ok(())
}

/// Runs `work` as a task of its own, which ends if this is dropped. The stages of a shard share one task,
/// and steps would wait while a part is signed.
async fn apart<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let mut task = JoinSet::new();
    task.spawn(work);
    task.join_next()
        .await
        .ok_or_else(stopped)?
        .map_err(|cause| Error::Failed(format!("the upload stopped: {cause}")))?
}

impl Owner {
    /// Fails if a later copy of the shard has started.
    pub(super) async fn confirm_epoch(&self) -> Result<()> {
        self.report(None, None).await
    }

    /// The manifest of a checkpoint at `entry`, but for its files.
    fn manifest(&self, entry: Entry) -> Manifest {
        let (definition, layout) =
            (crate::secrets::redact(&self.shard.node.definition).into(), self.shard.node.layout.clone());
        Manifest { log: self.log_id, epoch: self.claim.epoch, entry, definition, layout, files: Vec::new() }
    }

    pub(super) async fn report(&self, checkpointed: Option<crate::Timestamp>, upload: Option<Upload>) -> Result<()> {
        let report = Report { journal: self.journal.clone(), epoch: self.claim.epoch, checkpointed, upload };
        Ok(self.shard.log.report(report).await?)
    }
}
