//! What a shard asks of a server that keeps its state in place of RocksDB. Everything here blocks.
//!
//! The server has one **checkpoint** of each shard: the state, and bytes that say which step it stands at. Its owner
//! may write ahead of that. Such writes are the owner's alone until it saves the next checkpoint, and the next owner
//! finds no trace of them.

use std::fmt;
use std::time::Duration;

use crate::{Epoch, LogId, Result, Timestamp};

/// A database on another machine. Neither way of printing it shows a secret.
pub trait Server: fmt::Debug + fmt::Display + Send + Sync {
    /// A link to the state of the shard called `name`. It sends nothing yet. Its calls wait out an outage, for ever
    /// unless there is a `patience`.
    fn link(&self, name: &str, patience: Option<Duration>) -> Box<dyn Link>;
}

/// One shard's state on a server. A key begins with the byte of its [`Scope`](super::Scope).
///
/// Every call after [`take`](Self::take) fails, and changes nothing, if another has taken the state since or if the
/// server has lost any write that the call depends on.
pub trait Link: Send + Sync {
    /// What the server has.
    fn look(&mut self) -> Result<Head>;

    /// Makes `holder` the owner, with the checkpoint's state if it `keeps` that and otherwise with none. False, and
    /// nothing is changed, if there has been a write since `seen`.
    fn take(&mut self, seen: &Head, holder: Holder, keeps: bool) -> Result<bool>;

    /// The values of the first of `keys`: at least one, and no more than fit in a bounded answer.
    fn read(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Makes all the `changes` once, or none. With a `checkpoint`, the same operation makes the state so far the new
    /// checkpoint. Returns the indexes of the appends whose values have grown enough to be worth folding.
    fn write(&mut self, changes: &[Change<'_>], checkpoint: Option<&[u8]>) -> Result<Vec<usize>>;

    /// Some keys that begin with `scope`, and the cursor of the next. The first cursor is 0, and so is the one after
    /// the last. A key may come twice.
    fn list(&mut self, scope: u8, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)>;

    /// Fails unless the server has all that was written.
    fn check(&mut self) -> Result<()>;
}

/// A shard's state as one look found it.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// It differs after every write, and means nothing else.
    pub tag: Vec<u8>,
    /// As it was last written.
    pub checkpoint: Option<Vec<u8>>,
    /// No part of the state is missing.
    pub is_whole: bool,
}

/// The copy of a shard that owns its state.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    /// The log of its journal.
    pub log: LogId,
    /// Its epoch there.
    pub epoch: Epoch,
    /// A broker that is brought back from a copy hands out the same epochs again, and this tells them apart.
    pub since: Timestamp,
}

/// One write to a key.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Sets its value.
    Put(&'a [u8], &'a [u8]),
    /// Removes it.
    Delete(&'a [u8]),
    /// Adds a piece to the end of its value.
    Append(&'a [u8], &'a [u8]),
}

impl<'a> Change<'a> {
    /// The key, and the bytes that are sent with it.
    pub fn parts(self) -> (&'a [u8], &'a [u8]) {
        match self {
            Self::Put(key, bytes) | Self::Append(key, bytes) => (key, bytes),
            Self::Delete(key) => (key, &[]),
        }
    }
}
