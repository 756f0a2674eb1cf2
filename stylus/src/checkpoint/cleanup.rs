//! Removing what no recovery can need from the store.
//!
//! A copy of a shard may be paused at any point, for any time, so no grace period would be long enough.
//! These rules make one needless:
//!
//! 1. Clean-up follows an upload of its own epoch, and spares that upload's files.
//! 2. It lists first, and the log then confirms its epoch. So it has seen nothing of a successor.
//! 3. A successor sends objects under its own epoch, and shares only the files of the last upload, which
//!    rule 1 spares. So it needs nothing that a predecessor has yet to remove.
//! 4. Manifests go before files, so a kill leaves at most files that nothing names, for the next time.
//!
//! Older uploads stay as far as the [`history`] says. No recovery needs those, so they hold no log. The same
//! goes for the first checkpoint after a rescale, which stays while the journal has the steps that follow from it.
//!
//! A zombie can still write a manifest whose files its successor has removed. That counts for nothing here,
//! and recovery passes over it. What belongs to another log may be all that is left of it, and stays.

use std::path::PathBuf;
use std::{fs, io};

use object_store::ObjectStoreExt;
use object_store::path::Path as Key;

use super::history::{self, Place};
use super::local;
use super::manifest::Manifest;
use super::remote::Remote;
use crate::error::failed;
use crate::journal::{Entry, Jump, StepNumber};
use crate::{LogId, Result};

/// The newest upload, and one to fall back on.
const KEPT_UPLOADS: usize = 2;

/// What the store holds that no recovery can need.
pub(crate) struct Garbage {
    /// Manifests come first.
    objects: Vec<Key>,
    /// What killed uploads left in a folder store, which does not list it.
    unfinished: Vec<PathBuf>,
    /// The entry of the oldest checkpoint that stays and that a recovery could use.
    pub(crate) oldest_kept: Entry,
}

impl Remote {
    /// What `newest`, just uploaded, has made needless. The journal had `claimed` steps when this epoch
    /// began. The log must confirm the epoch before the garbage is [removed](Self::remove). If the node has been
    /// rescaled, `trimmed` is the last step that retention has deleted.
    pub(crate) async fn garbage(
        &self,
        newest: Manifest,
        claimed: StepNumber,
        trimmed: Option<StepNumber>,
    ) -> Result<Garbage> {
        let (log, own) = (newest.log, newest.name());
        let (times, names): (Vec<_>, Vec<_>) = self.dated().await?.into_iter().filter(|(_, it)| it.log == log).unzip();
        let mut names: Vec<_> = names.into_iter().zip(history::places(&times, self.store.history)).collect();
        names.retain(|(name, _)| *name != own);
        names.sort_by_key(|(name, _)| *name);
        let mut sizes = self.sizes(log).await?;
        let (mut kept, mut objects) = (vec![newest], Vec::new());
        for (name, place) in names.into_iter().rev() {
            // Only the checkpoint at a change leads to the steps just after it.
            let is_base = place == Place::Within && kept.iter().any(|later| later.entry.base == name.step);
            let has_use = kept.len() < KEPT_UPLOADS || place == Place::First || is_base;
            // A later step than ours was taken by a predecessor, or else in a history that the log has lost.
            let may_stay = name.step != own.step && name.step <= claimed.max(own.step);
            let may_be_rescale = name.step <= claimed && trimmed.is_some_and(|trimmed| name.step >= trimmed);
            let manifest =
                if may_stay && (has_use || may_be_rescale) { self.whole_manifest(name).await? } else { None };
            let manifest = manifest.filter(|it| has_use || it.entry.jump == Some(Jump::Rescale));
            let is_complete =
                |it: &Manifest| it.files.iter().all(|file| sizes.get(&self.file_key(log, file)) == Some(&file.bytes));
            match manifest.filter(is_complete) {
                Some(manifest) => kept.push(manifest),
                None => objects.push(self.manifest_key(name)),
            }
        }
        for file in kept.iter().flat_map(|manifest| &manifest.files) {
            sizes.remove(&self.file_key(log, file));
        }
        objects.extend(sizes.into_keys());
        let own = &kept[0].entry;
        let entries =
            kept.iter().take(KEPT_UPLOADS).map(|manifest| &manifest.entry).filter(|entry| entry.number >= own.base);
        let oldest_kept = entries.min_by_key(|entry| entry.number).unwrap_or(own).clone();
        Ok(Garbage { objects, unfinished: self.unfinished(log).await?, oldest_kept })
    }

    /// A folder store writes `NAME#N` and then renames it.
    async fn unfinished(&self, log: LogId) -> Result<Vec<PathBuf>> {
        let Some(store) = &self.store.folder else { return Ok(Vec::new()) };
        let mut unfinished = Vec::new();
        for under in [&self.manifests, &self.files] {
            let folder = store.path_to_filesystem(under).map_err(|cause| self.store.fault("list", &cause))?;
            let list = move || {
                let mut names = if folder.exists() { local::names(&folder)? } else { Vec::new() };
                names.retain(|name| name.starts_with(&format!("{log}-")) && name.contains('#'));
                Ok(names.iter().map(|name| folder.join(name)).collect::<Vec<_>>())
            };
            unfinished.extend(self.workers.run(list).await?);
        }
        Ok(unfinished)
    }

    pub(crate) async fn remove(&self, garbage: Garbage) -> Result<()> {
        for key in garbage.objects {
            match self.store.objects.delete(&key).await {
                Err(object_store::Error::NotFound { .. }) => {}
                answer => self.answered("clean up", answer)?,
            }
        }
        let remove = |path: &PathBuf| match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", path)(error)),
            _ => Ok(()),
        };
        self.workers.run(move || garbage.unfinished.iter().try_for_each(remove)).await
    }
}
