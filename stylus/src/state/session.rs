//! A server's state, taken by this copy of the shard. Work goes in bounded calls, so that a checkpoint in the
//! background holds up neither the shard's reads nor the server's other clients for long.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::merge::{self, Fold};
use super::server::{Change, Link};
use crate::{Error, Result};

const KEYS_PER_CALL: usize = 2048;
const BYTES_PER_CALL: usize = 1 << 20;

pub(crate) struct Session {
    link: Mutex<Box<dyn Link>>,
    pub(super) fold: Arc<OnceLock<Fold>>,
}

impl Session {
    /// `link` must have taken the state.
    pub(crate) fn new(link: Box<dyn Link>) -> Self {
        Self { link: Mutex::new(link), fold: Arc::default() }
    }

    pub(super) fn call<T>(&self, call: impl FnOnce(&mut dyn Link) -> Result<T>) -> Result<T> {
        let mut link = self.link.lock();
        let outcome = call(link.as_mut());
        MutexGuard::unlock_fair(link);
        outcome
    }

    /// Fails unless the server has all that was written.
    pub(crate) fn check(&self) -> Result<()> {
        self.call(|link| link.check())
    }

    /// The values of the first of `keys`, which must not be empty.
    pub(super) fn read_some(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = &keys[..keys.len().min(KEYS_PER_CALL)];
        match self.call(|link| link.read(keys))? {
            values if (1..=keys.len()).contains(&values.len()) => Ok(values),
            values => Err(Error::Failed(format!("the server gave {} values for {} keys", values.len(), keys.len()))),
        }
    }

    /// Calls `visit` with the index and the value of each key, in order.
    pub(super) fn read(
        &self,
        keys: &[&[u8]],
        mut visit: impl FnMut(usize, Option<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < keys.len() {
            for value in self.read_some(&keys[done..])? {
                visit(done, value)?;
                done += 1;
            }
        }
        Ok(())
    }

    /// Sends `changes` in order. The `checkpoint` goes with the last of them.
    pub(super) fn write<'a>(&self, changes: impl Iterator<Item = Change<'a>>, checkpoint: Option<&[u8]>) -> Result<()> {
        let (mut call, mut bytes) = (Vec::new(), 0);
        for change in changes {
            if call.len() >= KEYS_PER_CALL || bytes >= BYTES_PER_CALL {
                self.send(&std::mem::take(&mut call), None)?;
                bytes = 0;
            }
            let (key, value) = change.parts();
            bytes += key.len() + value.len();
            call.push(change);
        }
        if call.is_empty() && checkpoint.is_none() { Ok(()) } else { self.send(&call, checkpoint) }
    }

    /// Makes one call, and then folds the values that it has made long.
    fn send(&self, changes: &[Change<'_>], checkpoint: Option<&[u8]>) -> Result<()> {
        let long = self.call(|link| link.write(changes, checkpoint))?;
        let long: Vec<_> = long.into_iter().filter_map(|index| Some(changes.get(index)?.parts().0)).collect();
        let mut rest = long.as_slice();
        while !rest.is_empty() {
            let (values, mut folded) = (self.read_some(rest)?, Vec::new());
            let keys;
            (keys, rest) = rest.split_at(values.len());
            for (&key, pieces) in keys.iter().zip(values.into_iter().map(Option::unwrap_or_default)) {
                let shorter = merge::folded(&self.fold, key, &pieces).filter(|value| value.len() < pieces.len());
                folded.extend(shorter.map(|value| (key, value)));
            }
            let puts: Vec<_> = folded.iter().map(|(key, value)| Change::Put(key, value)).collect();
            if !puts.is_empty() {
                self.call(|link| link.write(&puts, None))?;
            }
        }
        Ok(())
    }
}
