//! A checkpoint's table of contents: a version byte, MessagePack, then 8 bytes of XXH3 over both.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::journal::{Entry, StepNumber};
use crate::versioned::Format;
use crate::{Epoch, Error, LogId, Result};

const FORMAT: Format = Format { name: "checkpoint manifest", version: 1 };
/// Room for some 300,000 files.
pub(super) const MOST_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) log: LogId,
    /// The epoch that saved or uploaded it, which may be later than the one that took the step.
    pub(crate) epoch: Epoch,
    /// The entry of its step.
    pub(crate) entry: Entry,
    pub(crate) definition: String,
    pub(crate) layout: String,
    /// None if the shard has never had state.
    pub(crate) files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct File {
    /// RocksDB's name for it, which it reuses for other contents after a restore.
    pub(crate) name: String,
    pub(crate) bytes: u64,
    /// XXH3-128 of the contents.
    pub(crate) hash: u128,
    /// In an upload, the epoch that sent it, which is part of its name in the store.
    pub(crate) epoch: Epoch,
}

/// What a checkpoint is called, on disk and in the store. Within a log, later ones sort last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub(crate) log: LogId,
    pub(crate) step: StepNumber,
    pub(crate) epoch: Epoch,
}

impl Manifest {
    pub(crate) fn name(&self) -> Name {
        Name { log: self.log, step: self.entry.number, epoch: self.epoch }
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = FORMAT.encode(self)?;
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        Ok(bytes)
    }

    /// The manifest that was found under `name`, at `place`.
    pub(crate) fn decode_as(name: Name, bytes: &[u8], place: impl fmt::Display) -> Result<Self> {
        match Self::decode(bytes) {
            Ok(manifest) if manifest.name() != name => {
                Err(Error::Damaged(format!("{place} is the manifest of {}", manifest.name())))
            }
            Err(Error::Damaged(why)) => Err(Error::Damaged(format!("{place}: {why}"))),
            decoded => decoded,
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let whole = bytes.split_last_chunk().filter(|(content, sum)| xxh3_64(content) == u64::from_be_bytes(**sum));
        let manifest: Self = FORMAT.decode(whole.ok_or_else(|| FORMAT.damaged("its checksum is wrong"))?.0)?;
        match manifest.files.iter().find(|file| file.name.contains('/') || file.name.starts_with('.')) {
            Some(file) => Err(FORMAT.damaged(format!("it names the file {:?}", file.name))),
            None => Ok(manifest),
        }
    }
}

impl File {
    /// RocksDB never changes a table file, so it can be linked and its hash remembered.
    pub(crate) fn is_table(name: &str) -> bool {
        name.ends_with(".sst")
    }

    /// Checks that the bytes found at `place` are this file.
    pub(crate) fn verify(&self, (bytes, hash): (u64, u128), place: impl fmt::Display) -> Result<()> {
        if (bytes, hash) == (self.bytes, self.hash) {
            return Ok(());
        }
        Err(Error::Damaged(format!("{place} is not the file that its manifest describes")))
    }
}

impl Name {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (log, rest) = text.split_once('-')?;
        let (step, epoch) = rest.split_once('-')?;
        let log = LogId(u64::from_str_radix(log, 16).ok()?);
        Some(Self { log, step: StepNumber(step.parse().ok()?), epoch: Epoch(epoch.parse().ok()?) })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:012}-{}", self.log, self.step.0, self.epoch)
    }
}
