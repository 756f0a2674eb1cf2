//! The data folder.
//!
//! ```text
//! broker/           the log
//! nodes/NODE/SHARD/ local checkpoints
//! store/            uploads, unless the store is elsewhere
//! backfills/KEY/    what a backfill needs to resume
//! outputs/          how far each --output file has been written
//! views/COMMAND/    the rows that /keys serves; rebuilt by each process
//! broker.address    where the broker listens; locked by the process that serves there
//! broker.pem        its certificate, if it speaks TLS; this folder's clients trust it
//! run.lock          locked by `stylus run`
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::access::Port;

/// A lock may be held for a moment by a client that is looking, or by a process that is ending.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Data {
    root: PathBuf,
}

/// Held until it is dropped, or the process ends in any way.
pub(crate) struct Lock(File);

impl Data {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn broker(&self) -> PathBuf {
        self.root.join("broker")
    }

    pub(crate) fn shard(&self, stream: &str, number: u32) -> PathBuf {
        self.root.join("nodes").join(stream).join(number.to_string())
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.root.join("store")
    }

    pub(crate) fn outputs(&self) -> PathBuf {
        self.root.join("outputs")
    }

    /// `run`, `broker` and `monitor` may share a data folder.
    pub(crate) fn views(&self, command: &str) -> PathBuf {
        self.root.join("views").join(command)
    }

    pub(crate) async fn lock_run(&self) -> anyhow::Result<Lock> {
        self.lock("run.lock", "another `stylus run`").await
    }

    /// Whether a `stylus run` is using the folder.
    pub(crate) fn is_running(&self) -> bool {
        File::open(self.root.join("run.lock"))
            .is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Tells client commands that this folder's broker is at `port`, for as long as the lock is held.
    pub(crate) async fn announce(&self, port: &Port) -> anyhow::Result<Lock> {
        let mut lock = self.lock("broker.address", "another broker").await?;
        let address = port.address()?;
        let written = lock.0.set_len(0).and_then(|()| writeln!(lock.0, "{address}"));
        written.with_context(|| format!("cannot write to {}", self.root.display()))?;
        tracing::info!("listening on {}", port.listener.local_addr()?);
        Ok(lock)
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.root.join("broker.pem")
    }

    /// Lets this folder's clients know its broker by `certificate`, whatever names that has.
    pub(crate) fn vouch_for(&self, certificate: &[u8]) -> anyhow::Result<()> {
        let pem = BASE64_STANDARD.encode(certificate);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{pem}\n-----END CERTIFICATE-----\n");
        fs::write(self.certificate(), pem).with_context(|| format!("cannot write to {}", self.root.display()))
    }

    /// Whether this folder's last broker gave just this address.
    pub(crate) fn has_announced(&self, address: &str) -> bool {
        fs::read_to_string(self.root.join("broker.address")).is_ok_and(|text| text.trim() == address)
    }

    /// The address of the broker that is serving this folder now.
    pub(crate) async fn announced(&self) -> Option<String> {
        for _ in 0..LOCK_TRIES {
            let mut file = File::open(self.root.join("broker.address")).ok()?;
            if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
                return None;
            }
            // The server locks the file before it writes, so look twice in case this is its predecessor's.
            let mut address = String::new();
            file.read_to_string(&mut address).ok()?;
            tokio::time::sleep(Duration::from_millis(1)).await;
            if address.ends_with('\n') && fs::read_to_string(self.root.join("broker.address")).ok()? == address {
                return Some(address.trim().into());
            }
        }
        None
    }

    pub(crate) async fn lock(&self, name: &str, holder: &str) -> anyhow::Result<Lock> {
        let root = self.root.display();
        fs::create_dir_all(&self.root).with_context(|| format!("cannot make the data folder {root}"))?;
        let file = File::options().create(true).append(true).open(self.root.join(name));
        let file = file.with_context(|| format!("cannot write to the data folder {root}"))?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(cause)) => bail!("cannot lock {name} in {root}: {cause}"),
            }
        }
        bail!("{holder} is using the data folder {root}; stop it, or choose another folder with --data")
    }
}
