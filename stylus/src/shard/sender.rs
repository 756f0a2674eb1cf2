//! The stage behind the loop when state is on a server. It stands in for both of [`super::keeper`]'s.
//!
//! A server may lose the writes that it acknowledged last. So the log is released only up to a checkpoint that was sent
//! at least `upload_every` ago, and only after checking that the server has lost nothing since.

use std::sync::Arc;

use stylus_client::protocol::Upload;
use tokio::sync::{mpsc, watch};

use super::Owner;
use super::keeper::Save;
use super::steps::stopped;
use crate::Result;
use crate::checkpoint::stamp::Stamp;
use crate::journal::StepNumber;
use crate::state::Session;

/// Sends each checkpoint once its step has been acknowledged. `newest` is the one that the server has.
pub(super) async fn run(
    owner: &Owner,
    session: Arc<Session>,
    mut newest: Option<Stamp>,
    mut saves: mpsc::Receiver<Save>,
    mut acknowledged: watch::Receiver<StepNumber>,
) -> Result<()> {
    let shard = &owner.shard;
    // The checkpoint up to which the log is released next.
    let mut ageing = newest.clone();
    let age = |stamp: &Stamp| shard.clock.now().since(stamp.written);
    loop {
        let wait = shard.upload_every.saturating_sub(ageing.as_ref().map(age).unwrap_or_default());
        let next = if wait.is_zero() { None } else { tokio::time::timeout(wait, saves.recv()).await.ok() };
        match next {
            Some(None) => return Ok(()),
            Some(Some(save)) => {
                let wanted = save.step();
                acknowledged.wait_for(|step| *step >= wanted).await.map_err(|_| stopped())?;
                newest = Some(save.send(owner).await?);
                ageing = ageing.or_else(|| newest.clone());
            }
            // A shard with nothing to do also comes here, and so notices a loss while the log can make up for it.
            None => {
                let session = session.clone();
                shard.workers.run(move || session.check()).await?;
                let Some(Stamp { manifest, .. }) = ageing.take() else { continue };
                let upload =
                    Upload { time: shard.clock.now(), holds: manifest.entry.holds(&shard.node, &owner.journal) };
                owner.report(None, Some(upload)).await?;
                shard.metrics.delivered(true);
                ageing = newest.clone().filter(|it| it.manifest.entry.number > manifest.entry.number);
            }
        }
    }
}
