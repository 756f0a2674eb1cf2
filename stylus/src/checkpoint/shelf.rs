//! A shard's checkpoints, for one who reads them while the shard may be replacing them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::local::{Local, Saved};
use super::manifest::Manifest;
use super::remote::Remote;
use crate::{Error, LogId, Result};

const STORE_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Shelf {
    local: Local,
    remote: Remote,
    /// By step. Of two at one step, the local one is last.
    pub(crate) items: Vec<Shelved>,
    /// The store could not be read, so it may have more.
    pub(crate) store_fault: Option<Error>,
}

pub(crate) struct Shelved {
    pub(crate) manifest: Manifest,
    is_local: bool,
}

impl Shelf {
    /// The checkpoints of `log` whose manifests can be read, in the shard's `folder` and in the store.
    pub(crate) async fn list(folder: &Path, remote: Remote, log: LogId) -> Result<Self> {
        let mut items = Vec::new();
        let uploads = async {
            for name in remote.list().await?.into_iter().filter(|name| name.log == log) {
                items.extend(remote.whole_manifest(name).await?.map(|manifest| Shelved { manifest, is_local: false }));
            }
            Ok::<_, Error>(())
        };
        let store_fault = tokio::select! {
            biased;
            listed = uploads => listed.err(),
            error = remote.silence(STORE_PATIENCE) => Some(error),
        };
        let local = Local::to_read(folder.into());
        if folder.join("checkpoints").exists() {
            let on_disk = local.clone();
            let read = move || {
                let names = on_disk.list()?.into_iter().filter(|name| name.log == log);
                Ok(names.filter_map(|name| on_disk.manifest(name).ok()).collect::<Vec<_>>())
            };
            items
                .extend(remote.workers.run(read).await?.into_iter().map(|it| Shelved { manifest: it, is_local: true }));
        }
        items.sort_by_key(|item| (item.manifest.entry.number, item.is_local));
        Ok(Self { local, remote, items, store_fault })
    }

    /// Makes the running database of `to` a verified copy of the checkpoint at `index`, or else leaves none.
    pub(crate) async fn copy(&self, index: usize, to: &Local) -> Result<()> {
        let (Shelved { manifest, is_local }, live) = (&self.items[index], to.live());
        let copied = if *is_local {
            let (saved, to) =
                (Saved { manifest: manifest.clone(), db: self.local.path(manifest.name()).join("db") }, to.clone());
            self.remote.workers.run(move || link(&saved, &to)).await
        } else {
            self.remote.download(manifest, &live).await
        };
        if copied.is_err() {
            // The first error is the one worth telling.
            let _ = self.remote.workers.run(move || Ok(fs::remove_dir_all(live).is_ok())).await;
        }
        copied
    }
}

/// The copy is verified and not the original, which may be removed at any moment.
fn link(saved: &Saved, to: &Local) -> Result<()> {
    to.restore(saved)?;
    let found = to.describe(&to.live(), &[])?;
    saved.manifest.files.iter().try_for_each(|file| {
        let sum = found.iter().find(|it| it.name == file.name).map(|it| (it.bytes, it.hash));
        file.verify(sum.unwrap_or_default(), saved.db.join(&file.name).display())
    })
}
