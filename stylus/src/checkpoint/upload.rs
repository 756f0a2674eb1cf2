//! Sending a checkpoint to the store: the files that it lacks, each whole, and then the manifest.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStoreExt};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::local::Saved;
use super::manifest::{File, Manifest};
use super::measure::Measure;
use super::remote::Remote;
use crate::error::failed;
use crate::{Epoch, Error, LogId, Result};

/// The least that S3 takes as a part. An upload holds one at a time.
const PART_BYTES: u64 = 5 << 20;
/// On average, an upload reads back this much of the files that it does not send.
const READ_BACK_BYTES: u64 = 4 << 20;

impl Remote {
    /// Uploads `saved` as `epoch`, and returns its manifest as the store has it. [`Error::Damaged`] is
    /// about the local copy.
    pub(crate) async fn upload(&self, saved: &Saved, epoch: Epoch) -> Result<Manifest> {
        let mut manifest = Manifest { epoch, ..saved.manifest.clone() };
        let (log, sent) = (manifest.log, self.last_sent(manifest.log, epoch).await?);
        for file in &mut manifest.files {
            let is_same = |other: &&File| File::is_table(&file.name) && other.hash == file.hash;
            file.epoch = sent.iter().find(is_same).map_or(epoch, |other| other.epoch);
        }
        let sizes = self.sizes(log).await?;
        let is_there = |file: &&File| sizes.get(&self.file_key(log, file)) == Some(&file.bytes);
        let (there, mut lacking): (Vec<_>, Vec<_>) = manifest.files.iter().partition(is_there);
        // Both uploads may share a file, so its damage is best found while there is a copy to mend it from.
        for file in sample(there, manifest.entry.number.0 ^ (epoch.0 << 48)) {
            match self.verify(log, file).await {
                Err(Error::Damaged(why)) => {
                    tracing::warn!("{why}; sending it again");
                    lacking.push(file);
                }
                verified => verified?,
            }
        }
        for file in lacking {
            self.send(saved.db.join(&file.name), file, self.file_key(log, file)).await?;
        }
        let (key, bytes) = (self.manifest_key(manifest.name()), manifest.encode()?);
        self.answered("write to", self.store.objects.put(&key, bytes.into()).await)?;
        Ok(manifest)
    }

    /// The files of the last upload up to `epoch`. They are the only ones of earlier epochs that no
    /// clean-up can still be about to remove.
    async fn last_sent(&self, log: LogId, epoch: Epoch) -> Result<Vec<File>> {
        let names = self.list().await?.into_iter().filter(|name| name.log == log && name.epoch <= epoch);
        let Some(last) = names.max_by_key(|name| (name.epoch, name.step)) else { return Ok(Vec::new()) };
        Ok(self.whole_manifest(last).await?.map(|manifest| manifest.files).unwrap_or_default())
    }

    /// The object appears only once all of the file has matched its hash.
    async fn send(&self, path: PathBuf, file: &File, key: Key) -> Result<()> {
        let parts = self.workers.run(move || Parts::open(path)).await?;
        if file.bytes <= PART_BYTES {
            let (bytes, parts) = self.workers.run(move || parts.read()).await?;
            parts.verify(file)?;
            return self.answered("write to", self.store.objects.put(&key, bytes.into()).await).map(drop);
        }
        let mut upload = self.answered("write to", self.store.objects.put_multipart(&key).await)?;
        let sent = self.send_parts(parts, file, upload.as_mut()).await;
        if sent.is_err() {
            // The first error is the one worth telling.
            let _ = upload.abort().await;
        }
        sent
    }

    async fn send_parts(&self, mut parts: Parts, file: &File, upload: &mut dyn MultipartUpload) -> Result<()> {
        for _ in 0..file.bytes.div_ceil(PART_BYTES) {
            let bytes;
            (bytes, parts) = self.workers.run(move || parts.read()).await?;
            self.answered("write to", upload.put_part(bytes.into()).await)?;
        }
        parts.verify(file)?;
        self.answered("write to", upload.complete().await).map(drop)
    }
}

/// Some of `files`, each as likely as any other. Chance needs no memory, so restarts do not set it back.
fn sample(mut files: Vec<&File>, seed: u64) -> Vec<&File> {
    let bytes = files.iter().map(|file| file.bytes).sum::<u64>().max(1);
    files.retain(|file| xxh3_64_with_seed(&file.hash.to_be_bytes(), seed) % bytes < READ_BACK_BYTES);
    files
}

/// A local file, measured as it is read.
struct Parts {
    path: PathBuf,
    file: fs::File,
    measure: Measure<io::Sink>,
}

impl Parts {
    fn open(path: PathBuf) -> Result<Self> {
        let file = fs::File::open(&path).map_err(failed("open", &path))?;
        Ok(Self { path, file, measure: Measure::new(io::sink()) })
    }

    fn read(mut self) -> Result<(Vec<u8>, Self)> {
        let mut part = Vec::with_capacity(PART_BYTES as usize);
        let read = (&self.file).take(PART_BYTES).read_to_end(&mut part);
        read.and_then(|_| self.measure.write_all(&part)).map_err(failed("read", &self.path))?;
        Ok((part, self))
    }

    fn verify(&self, file: &File) -> Result<()> {
        file.verify(self.measure.sum(), self.path.display())
    }
}
