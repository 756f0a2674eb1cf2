//! Listing a shard's checkpoints and verifying every file. It changes nothing, and the shard may be running.

use std::collections::BTreeSet;
use std::path::Path;

use super::local::Local;
use super::manifest::{Manifest, Name};
use super::remote::Remote;
use super::stamp::{COMMAND_PATIENCE, Look};
use super::{Standing, Store};
use crate::journal::StepNumber;
use crate::log::Log;
use crate::node::Node;
use crate::workers::Workers;
use crate::{Epoch, Error, LogId, Result, Timestamp};

/// A running shard may replace all of its checkpoints while they are read. It is looked at this often.
const LOOKS: usize = 10;

/// One checkpoint, verified.
#[derive(Debug)]
pub struct Found {
    /// The log that its step is in.
    pub log: LogId,
    /// Its step.
    pub step: StepNumber,
    /// The epoch that saved or uploaded it.
    pub epoch: Epoch,
    /// When that was, by the clock of the disk or the store.
    pub written: Option<Timestamp>,
    /// What is wrong with it, if anything.
    pub damage: Vec<String>,
    manifest: Option<Manifest>,
}

impl Found {
    fn new(name: Name, written: Option<Timestamp>, manifest: Option<Manifest>, damage: Vec<String>) -> Self {
        Self { log: name.log, step: name.step, epoch: name.epoch, written, damage, manifest }
    }

    /// The number of its files and their size, if its manifest can be read.
    pub fn size(&self) -> Option<(usize, u64)> {
        let files = &self.manifest.as_ref()?.files;
        Some((files.len(), files.iter().fold(0, |bytes, file| file.bytes.saturating_add(bytes))))
    }

    /// What it is worth to `log`, if its manifest can be read.
    pub async fn standing(&self, log: &dyn Log, node: &Node, shard: u32) -> Result<Option<Standing>> {
        let Some(manifest) = &self.manifest else { return Ok(None) };
        Standing::of(manifest, log, node, shard).await.map(Some)
    }
}

/// The checkpoints in a shard's `folder`, in the order of their steps.
pub async fn on_disk(folder: &Path, workers: &Workers) -> Result<Vec<Found>> {
    if !folder.join("checkpoints").exists() {
        return Ok(Vec::new());
    }
    let local = Local::to_read(folder.into());
    let look = async || {
        let local = local.clone();
        workers.run(move || local.list()?.into_iter().map(|name| verify_on_disk(&local, name)).collect()).await
    };
    settled(look).await
}

/// None if it was removed meanwhile.
fn verify_on_disk(local: &Local, name: Name) -> Result<Option<Found>> {
    let manifest = local.manifest(name).ok();
    let damage = match local.verified(name) {
        Ok(_) => Vec::new(),
        Err(error @ Error::Refused(_)) => return Err(error),
        Err(error) => vec![error.to_string()],
    };
    let Ok(folder) = local.path(name).metadata() else { return Ok(None) };
    let since_1970 = folder.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(Some(Found::new(name, since_1970.map(|span| Timestamp(0).plus(span)), manifest, damage)))
}

/// The uploads of a shard, in the order of their steps.
pub async fn uploaded(store: &Store, node: &Node, shard: u32, workers: &Workers) -> Result<Vec<Found>> {
    let remote = Remote::new(store.clone(), node, shard, workers.clone());
    // Uploads share most of their files, which are read once.
    let mut whole = BTreeSet::new();
    let look = async || {
        let mut found = Vec::new();
        for (written, name) in remote.dated().await?.into_iter().rev() {
            let mut damage = Vec::new();
            let manifest = noting(&mut damage, remote.manifest(name).await)?;
            for file in manifest.iter().flat_map(|manifest| &manifest.files) {
                let key = remote.file_key(name.log, file);
                if !whole.contains(&key) && noting(&mut damage, remote.verify(name.log, file).await)?.is_some() {
                    whole.insert(key);
                }
            }
            // Clean-up takes the manifest first.
            let stays = damage.is_empty() || remote.list().await?.contains(&name);
            found.push(stays.then(|| Found::new(name, Some(written), manifest, damage)));
        }
        Ok(found)
    };
    settled(look).await
}

/// The checkpoint on the store's server, if there are both.
pub async fn on_server(store: &Store, node: &Node, shard: u32, workers: &Workers) -> Result<Vec<Found>> {
    let Some(server) = store.server() else { return Ok(Vec::new()) };
    let Look { head, stamp, .. } = Look::at(server, (node, shard), COMMAND_PATIENCE, workers).await?;
    let damage = if head.is_whole { Vec::new() } else { vec![format!("{server} has lost a part of it")] };
    Ok(Vec::from_iter(stamp.map(|it| Found::new(it.manifest.name(), Some(it.written), Some(it.manifest), damage))))
}

fn noting<T>(damage: &mut Vec<String>, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Damaged(why)) => {
            damage.push(why);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Looks again if all that it listed was gone before it had been read.
async fn settled(mut look: impl AsyncFnMut() -> Result<Vec<Option<Found>>>) -> Result<Vec<Found>> {
    for _ in 0..LOOKS {
        let listed = look().await?;
        if listed.is_empty() || listed.iter().any(Option::is_some) {
            let mut found: Vec<_> = listed.into_iter().flatten().collect();
            found.sort_by_key(|it| (it.log, it.step, it.epoch));
            return Ok(found);
        }
    }
    Err(Error::Failed("the shard replaces its checkpoints faster than they can be verified; stop it first".into()))
}
