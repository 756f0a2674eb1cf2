//! The write-back cache over a server.
//!
//! A read looks in the changes since the last checkpoint, in those that are being saved, in what was read ahead, and
//! then asks the server. Pieces wait here as writes do, so a processor that only appends never waits for an answer.

use std::sync::{Arc, OnceLock};

use super::server::Change;
use super::session::Session;
use super::writes::{Write, Writes};
use super::{Scope, State, unsaved};
use crate::Result;

pub(super) struct Hosted {
    pub(super) session: Arc<Session>,
    changes: Changes,
    saving: Option<Arc<Saving>>,
    /// Values as the server has them. They are dropped whenever changes leave the cache.
    ahead: Writes,
    limit_bytes: usize,
}

#[derive(Default)]
struct Changes {
    writes: Writes,
    /// What has been appended to each key since it was last written.
    pieces: Writes,
}

struct Saving {
    changes: Changes,
    /// Whether they reached the server.
    outcome: OnceLock<bool>,
}

/// The state at one step, which the server may be told of once the log has acknowledged that step.
pub(crate) struct Unsent {
    session: Arc<Session>,
    saving: Arc<Saving>,
}

impl State {
    /// The same cache size, over a server. There must be no state yet.
    pub(crate) fn hosted(self, session: Arc<Session>) -> Self {
        let (changes, ahead, limit_bytes) = (Changes::default(), Writes::default(), self.limit_bytes);
        Self { hosted: Some(Box::new(Hosted { session, changes, saving: None, ahead, limit_bytes })), ..self }
    }

    /// None if the state is local.
    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        self.hosted.as_ref().map(|hosted| hosted.session.clone())
    }

    /// Says that `keys` are about to be read one at a time. Remote state fetches them together, in place of those of
    /// the last call. Local state does not look at them.
    pub fn read_ahead(&mut self, keys: impl IntoIterator<Item = (Scope, Vec<u8>)>) -> Result<()> {
        let Some(hosted) = &mut self.hosted else { return Ok(()) };
        hosted.read_ahead(keys.into_iter().map(|(scope, key)| scope.key(&key)).collect())
    }
}

impl Hosted {
    pub(super) fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let (mut values, mut missing, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            let cached = self.cached(key)?.or_else(|| self.ahead.get(key));
            values.push(cached.and_then(Write::value).map(Vec::from));
            if cached.is_none() {
                missing.push(key.as_slice());
                places.push(index);
            }
        }
        self.session.read(&missing, |index, value| {
            values[places[index]] = value;
            Ok(())
        })?;
        for (key, value) in keys.iter().zip(&mut values) {
            if let Some(pieces) = self.changes.pieces(key) {
                value.get_or_insert_default().extend_from_slice(pieces);
            }
        }
        Ok(values)
    }

    /// The value but for the newest pieces. None if that is what the server has.
    fn cached(&self, key: &[u8]) -> Result<Option<&Write>> {
        match (self.changes.writes.get(key), &self.saving) {
            // Until they have all been sent, there is no telling whether the server's value has these pieces.
            (None, Some(saving)) if saving.changes.pieces(key).is_some() => saving.wait().map(|()| None),
            (None, Some(saving)) => Ok(saving.changes.writes.get(key)),
            (write, _) => Ok(write),
        }
    }

    fn read_ahead(&mut self, keys: Vec<Vec<u8>>) -> Result<()> {
        let mut missing = Vec::new();
        for key in &keys {
            missing.extend(self.cached(key)?.is_none().then_some(key.as_slice()));
        }
        missing.sort_unstable();
        missing.dedup();
        self.ahead = Writes::default();
        let mut rest = missing.as_slice();
        while !rest.is_empty() && self.ahead.memory_bytes() < self.limit_bytes {
            let values = self.session.read_some(rest)?;
            rest.iter().zip(&values).for_each(|(key, value)| self.ahead.insert(key, value.as_deref()));
            rest = &rest[values.len()..];
        }
        Ok(())
    }

    pub(super) fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.changes.writes.insert(key, value);
        if self.changes.pieces(key).is_some() {
            self.changes.pieces.insert(key, None);
        }
        self.spill_if_full()
    }

    pub(super) fn append(&mut self, key: &[u8], piece: &[u8]) -> Result<()> {
        let pieces = [self.changes.pieces(key).unwrap_or_default(), piece].concat();
        self.changes.pieces.insert(key, Some(&pieces));
        self.spill_if_full()
    }

    fn spill_if_full(&mut self) -> Result<()> {
        if self.changes.writes.memory_bytes() + self.changes.pieces.memory_bytes() <= self.limit_bytes {
            return Ok(());
        }
        let changes = self.take_changes()?;
        self.session.write(changes.in_order(), None)
    }

    /// Freezes the changes so far. Nothing else reaches the server until they have.
    pub(super) fn snapshot(&mut self) -> Result<Unsent> {
        let saving = Arc::new(Saving { changes: self.take_changes()?, outcome: OnceLock::new() });
        self.saving = Some(saving.clone());
        Ok(Unsent { session: self.session.clone(), saving })
    }

    fn take_changes(&mut self) -> Result<Changes> {
        self.saving.iter().try_for_each(|saving| saving.wait())?;
        (self.saving, self.ahead) = (None, Writes::default());
        Ok(std::mem::take(&mut self.changes))
    }
}

impl Changes {
    fn pieces(&self, key: &[u8]) -> Option<&[u8]> {
        self.pieces.get(key)?.value()
    }

    fn in_order(&self) -> impl Iterator<Item = Change<'_>> {
        let writes = self.writes.sorted().map(|write| match write.value() {
            Some(value) => Change::Put(write.key(), value),
            None => Change::Delete(write.key()),
        });
        writes.chain(self.pieces.sorted().filter_map(|pieces| Some(Change::Append(pieces.key(), pieces.value()?))))
    }
}

impl Saving {
    fn wait(&self) -> Result<()> {
        if *self.outcome.wait() { Ok(()) } else { Err(unsaved()) }
    }
}

impl Unsent {
    /// Makes it the server's checkpoint. If that fails it must be kept until the error has been reported, as dropping
    /// it fails whoever waits for it, with an error that says less.
    pub(crate) fn save(&self, checkpoint: &[u8]) -> Result<()> {
        self.session.write(self.saving.changes.in_order(), Some(checkpoint))?;
        self.saving.outcome.get_or_init(|| true);
        Ok(())
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.saving.outcome.get_or_init(|| false);
    }
}

#[cfg(test)]
mod tests;
