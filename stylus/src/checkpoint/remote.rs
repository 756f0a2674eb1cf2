//! A shard's checkpoints in the store: their names, and reading them.
//!
//! ```text
//! PIPELINE/NODE/SHARD/manifests/LOG-STEP-EPOCH
//! PIPELINE/NODE/SHARD/files/LOG-EPOCH-HASH
//! ```
//!
//! Files are named by content and shared between manifests, so an upload sends only what is new. Both
//! names hold the epoch that sent the object. [`super::cleanup`] says why that is enough against zombies.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::path::Path as Key;
use object_store::{GetResult, GetResultPayload, ObjectMeta, ObjectStoreExt};

use super::Store;
use super::manifest::{self, File, Manifest, Name};
use super::measure::Measure;
use crate::error::failed;
use crate::node::Node;
use crate::workers::Workers;
use crate::{Error, LogId, Result, Timestamp};

/// A download is hashed and written in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub(super) store: Store,
    pub(super) workers: Workers,
    pub(super) manifests: Key,
    pub(super) files: Key,
    /// Counts the store's answers, which tells a slow store from a silent one.
    answers: Arc<AtomicU64>,
}

impl Remote {
    pub(crate) fn new(store: Store, node: &Node, shard: u32, workers: Workers) -> Self {
        let root = store.root.clone().join(node.pipeline.as_str()).join(node.stream.as_str()).join(shard.to_string());
        let (manifests, files) = (root.clone().join("manifests"), root.join("files"));
        Self { store, workers, manifests, files, answers: Arc::default() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn file_key(&self, log: LogId, file: &File) -> Key {
        self.files.clone().join(format!("{log}-{}-{:032x}", file.epoch, file.hash))
    }

    pub(super) fn manifest_key(&self, name: Name) -> Key {
        self.manifests.clone().join(name.to_string())
    }

    pub(super) fn answered<T>(&self, action: &str, answer: object_store::Result<T>) -> Result<T> {
        let answer = answer.map_err(|cause| self.store.fault(action, &cause))?;
        self.answers.fetch_add(1, Ordering::Relaxed);
        Ok(answer)
    }

    /// Resolves once a whole `period` has passed with no answer from the store.
    pub(crate) async fn silence(&self, period: Duration) -> Error {
        loop {
            let before = self.answers.load(Ordering::Relaxed);
            tokio::time::sleep(period).await;
            if self.answers.load(Ordering::Relaxed) == before {
                return Error::Failed(format!("the store at {} does not answer", self.store));
            }
        }
    }

    async fn objects(&self, under: &Key) -> Result<Vec<ObjectMeta>> {
        self.answered("list", self.store.objects.list(Some(under)).try_collect().await)
    }

    /// The size of each file that the store has of `log`.
    pub(super) async fn sizes(&self, log: LogId) -> Result<BTreeMap<Key, u64>> {
        let (objects, prefix) = (self.objects(&self.files).await?, format!("{log}-"));
        let is_of_log = |object: &ObjectMeta| object.location.filename().is_some_and(|it| it.starts_with(&prefix));
        Ok(objects.into_iter().filter(is_of_log).map(|object| (object.location, object.size)).collect())
    }

    /// The uploads that have a manifest, each after its time by the store's clock, oldest first.
    pub(super) async fn dated(&self) -> Result<Vec<(Timestamp, Name)>> {
        let named = |object: &ObjectMeta| {
            Some((Timestamp(object.last_modified.timestamp_micros()), Name::parse(object.location.filename()?)?))
        };
        let mut dated: Vec<_> = self.objects(&self.manifests).await?.iter().filter_map(named).collect();
        dated.sort();
        Ok(dated)
    }

    /// The same, without the times.
    pub(crate) async fn list(&self) -> Result<Vec<Name>> {
        Ok(self.dated().await?.into_iter().map(|(_, name)| name).collect())
    }

    /// An object that should exist, and be no larger than `most_bytes`.
    async fn get(&self, key: &Key, most_bytes: u64) -> Result<GetResult> {
        match self.store.objects.get(key).await {
            Err(object_store::Error::NotFound { .. }) => Err(Error::Damaged(format!("{} is missing", self.place(key)))),
            Ok(object) if object.meta.size > most_bytes => {
                Err(Error::Damaged(format!("{} is too long", self.place(key))))
            }
            answer => self.answered("read from", answer),
        }
    }

    /// Where a person finds an object.
    fn place(&self, key: &Key) -> String {
        let relative = key.as_ref().strip_prefix(self.store.root.as_ref()).unwrap_or(key.as_ref());
        format!("{}/{}", self.store.to_string().trim_end_matches('/'), relative.trim_start_matches('/'))
    }

    pub(crate) async fn manifest(&self, name: Name) -> Result<Manifest> {
        let key = self.manifest_key(name);
        let object = self.get(&key, manifest::MOST_BYTES).await?;
        Manifest::decode_as(name, &self.answered("read from", object.bytes().await)?, self.place(&key))
    }

    /// A manifest, unless it is damaged or gone.
    pub(super) async fn whole_manifest(&self, name: Name) -> Result<Option<Manifest>> {
        match self.manifest(name).await {
            Err(Error::Damaged(_)) => Ok(None),
            manifest => manifest.map(Some),
        }
    }

    /// Checks that the store has `file`, by reading all of it.
    pub(super) async fn verify(&self, log: LogId, file: &File) -> Result<()> {
        self.copy(log, file, io::sink(), None).await.map(drop)
    }

    /// Fetches a checkpoint's files into the folder `db`, durably, checking each.
    pub(crate) async fn download(&self, manifest: &Manifest, db: &Path) -> Result<()> {
        let folder = db.to_owned();
        self.workers.run(move || fs::create_dir_all(&folder).map_err(failed("make the folder", &folder))).await?;
        for file in &manifest.files {
            let path = db.join(&file.name);
            let create = move || Ok((fs::File::create(&path).map_err(failed("create", &path))?, path));
            let (out, path) = self.workers.run(create).await?;
            let out = self.copy(manifest.log, file, out, Some(&path)).await?;
            self.workers.run(move || out.sync_all().map_err(failed("write", &path))).await?;
        }
        let db = db.to_owned();
        self.workers.run(move || fs::File::open(&db).and_then(|it| it.sync_all()).map_err(failed("write", &db))).await
    }

    /// Writes `file` to `out`, and checks it. `path` is where that is, if anywhere.
    async fn copy<W: Write + Send + 'static>(&self, log: LogId, file: &File, out: W, path: Option<&Path>) -> Result<W> {
        let key = self.file_key(log, file);
        let action = match path {
            Some(path) => format!("copy {} to {}", self.place(&key), path.display()),
            None => format!("read {}", self.place(&key)),
        };
        let write = |out: Measure<W>, from: Box<dyn Read + Send>| {
            let action = action.clone();
            self.workers.run(move || out.copy(from).map_err(|cause| Error::Failed(format!("cannot {action}: {cause}"))))
        };
        let mut out = Measure::new(out);
        match self.get(&key, file.bytes).await?.payload {
            // As a stream, it would change threads for every 8 KiB.
            GetResultPayload::File(from, _) => out = write(out, Box::new(from)).await?,
            GetResultPayload::Stream(mut chunks) => {
                let mut piece = Vec::new();
                while out.sum().0 <= file.bytes
                    && let Some(chunk) = self.answered("read from", chunks.try_next().await)?
                {
                    piece.extend_from_slice(&chunk);
                    if piece.len() >= PIECE_BYTES {
                        out = write(out, Box::new(io::Cursor::new(std::mem::take(&mut piece)))).await?;
                    }
                }
                out = write(out, Box::new(io::Cursor::new(piece))).await?;
            }
        }
        file.verify(out.sum(), self.place(&key)).map(|()| out.out)
    }
}
