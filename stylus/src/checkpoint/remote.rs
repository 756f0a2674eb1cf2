//! A shard's checkpoints in the store.
//!
//! ```text
//! PIPELINE/NODE/SHARD/manifests/LOG-STEP-EPOCH
//! PIPELINE/NODE/SHARD/files/EPOCH-HASH
//! ```
//!
//! Files are named by content and shared between manifests, so an upload sends only what is new. The
//! epoch in a file's name tells clean-up which files a successor may be about to use.

use std::collections::BTreeSet;
use std::path::Path;

use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use super::Store;
use super::local::Saved;
use super::manifest::{File, Manifest, Name};
use crate::error::failed;
use crate::node::Node;
use crate::{Epoch, Error, Result};

/// The least that S3 takes as a part. An upload holds two.
const PART_BYTES: usize = 5 << 20;
/// The newest upload, and one to fall back on.
const KEPT_UPLOADS: usize = 2;

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    store: Store,
    manifests: Key,
    files: Key,
}

/// What the store holds that no recovery can need.
pub(crate) struct Garbage {
    /// Manifests come first, so that none is left without its files.
    objects: Vec<Key>,
    /// The oldest checkpoint that stays.
    pub(crate) oldest_kept: Option<Manifest>,
}

impl Remote {
    pub(crate) fn new(store: Store, node: &Node, shard: u32) -> Self {
        let root = store.root.clone().join(node.pipeline.as_str()).join(node.stream.as_str()).join(shard.to_string());
        Self { store, manifests: root.clone().join("manifests"), files: root.join("files") }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    fn file_key(&self, file: &File) -> Key {
        self.files.clone().join(format!("{}-{:032x}", file.epoch, file.hash))
    }

    fn manifest_key(&self, name: Name) -> Key {
        self.manifests.clone().join(name.to_string())
    }

    fn failed<E: std::fmt::Display>(&self, action: &str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Failed(format!("cannot {action} the store at {}: {cause}", self.store))
    }

    async fn objects(&self, under: &Key) -> Result<Vec<ObjectMeta>> {
        self.store.objects.list(Some(under)).try_collect().await.map_err(self.failed("list"))
    }

    /// The complete uploads, oldest first by the store's clock.
    pub(crate) async fn list(&self) -> Result<Vec<Name>> {
        let objects = self.objects(&self.manifests).await?;
        let named = |object: &ObjectMeta| Some((object.last_modified, Name::parse(object.location.filename()?)?));
        let sorted: BTreeSet<_> = objects.iter().filter_map(named).collect();
        Ok(sorted.into_iter().map(|(_, name)| name).collect())
    }

    pub(crate) async fn manifest(&self, name: Name) -> Result<Manifest> {
        let object = self.store.objects.get(&self.manifest_key(name)).await.map_err(self.failed("read from"))?;
        Manifest::decode(&object.bytes().await.map_err(self.failed("read from"))?)
    }

    /// Sends the files that the store lacks, then the manifest.
    pub(crate) async fn upload(&self, saved: &Saved) -> Result<()> {
        let present: BTreeSet<_> =
            self.objects(&self.files).await?.into_iter().map(|it| (it.location, it.size)).collect();
        for file in &saved.manifest.files {
            if !present.contains(&(self.file_key(file), file.bytes)) {
                self.upload_file(&saved.db.join(&file.name), self.file_key(file)).await?;
            }
        }
        let (key, bytes) = (self.manifest_key(saved.manifest.name()), saved.manifest.encode()?);
        self.store.objects.put(&key, bytes.into()).await.map_err(self.failed("write to"))?;
        Ok(())
    }

    async fn upload_file(&self, path: &Path, key: Key) -> Result<()> {
        let file = tokio::fs::File::open(path).await.map_err(failed("open", path))?;
        let mut writer = BufWriter::with_capacity(self.store.objects.clone(), key, PART_BYTES).with_max_concurrency(1);
        let copied = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 20, file), &mut writer).await;
        if let Err(cause) = copied {
            // The copy's error is the one worth telling.
            let _ = writer.abort().await;
            return Err(self.failed("write to")(cause));
        }
        writer.shutdown().await.map_err(self.failed("write to"))
    }

    /// Fetches a checkpoint's files into the folder `db`, durably, checking each.
    pub(crate) async fn download(&self, manifest: &Manifest, db: &Path) -> Result<()> {
        tokio::fs::create_dir_all(db).await.map_err(failed("make the folder", db))?;
        for file in &manifest.files {
            let (key, path) = (self.file_key(file), db.join(&file.name));
            let mut chunks = self.store.objects.get(&key).await.map_err(self.failed("read from"))?.into_stream();
            let mut out = tokio::fs::File::create(&path).await.map_err(failed("create", &path))?;
            let (mut hasher, mut bytes) = (Box::new(Xxh3::new()), 0);
            while bytes <= file.bytes
                && let Some(chunk) = chunks.try_next().await.map_err(self.failed("read from"))?
            {
                hasher.update(&chunk);
                bytes += chunk.len() as u64;
                out.write_all(&chunk).await.map_err(failed("write", &path))?;
            }
            file.verify((bytes, hasher.digest128()), &key)?;
            out.flush().await.map_err(failed("write", &path))?;
            out.sync_all().await.map_err(failed("write", &path))?;
        }
        tokio::fs::File::open(db).await.map_err(failed("open", db))?.sync_all().await.map_err(failed("write", db))
    }

    /// What `newest`, just uploaded by `epoch`, has made needless. Before it is [removed](Self::remove),
    /// the log must confirm the epoch: then any successor started after this listing, and so builds
    /// only on what stays.
    pub(crate) async fn garbage(&self, newest: Name, epoch: Epoch) -> Result<Garbage> {
        let (mut ours, others): (Vec<_>, Vec<_>) = self.list().await?.into_iter().partition(|it| it.log == newest.log);
        ours.sort();
        let mut garbage = Garbage { objects: Vec::new(), oldest_kept: None };
        let (mut needed, mut kept) = (BTreeSet::new(), 0);
        for name in ours.into_iter().rev() {
            match self.manifest(name).await {
                Ok(manifest) if kept < KEPT_UPLOADS => {
                    needed.extend(manifest.files.iter().map(|file| self.file_key(file)));
                    garbage.oldest_kept = Some(manifest);
                    kept += usize::from(name <= newest);
                }
                Ok(_) | Err(Error::Damaged(_)) => garbage.objects.push(self.manifest_key(name)),
                Err(error) => return Err(error),
            }
        }
        // Another log's checkpoints may be all that is left of it, so they are for a person to remove.
        for name in others {
            needed.extend(self.manifest(name).await?.files.iter().map(|file| self.file_key(file)));
        }
        let is_ours = |key: &Key| {
            let saved_by = key.filename().and_then(|name| name.split_once('-')?.0.parse().ok());
            saved_by.is_some_and(|saved_by| Epoch(saved_by) <= epoch)
        };
        let files = self.objects(&self.files).await?.into_iter().map(|object| object.location);
        garbage.objects.extend(files.filter(|key| !needed.contains(key) && is_ours(key)));
        Ok(garbage)
    }

    pub(crate) async fn remove(&self, garbage: Garbage) -> Result<()> {
        for key in garbage.objects {
            match self.store.objects.delete(&key).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.failed("clean up")(cause)),
            }
        }
        Ok(())
    }
}
