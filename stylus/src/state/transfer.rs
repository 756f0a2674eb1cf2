//! Copying all of a shard's state between RocksDB and a server, a bounded part at a time.

use super::server::Change;
use super::session::Session;
use super::{Scope, State};
use crate::Result;
use crate::key_group::KeyGroup;

const PAGE_BYTES: usize = 256 << 10;

impl State {
    /// Copies the database to a server that has no state, and makes that the server's `checkpoint`.
    pub(crate) fn copy_to(&self, session: &Session, checkpoint: &[u8]) -> Result<()> {
        for scope in scopes() {
            let mut page = self.database.page(&[scope], &[scope], PAGE_BYTES)?;
            while let Some((last, _)) = page.last() {
                session.write(page.iter().map(|(key, value)| Change::Put(key, value)), None)?;
                page = self.database.page(&[scope], &[last.as_slice(), &[0]].concat(), PAGE_BYTES)?;
            }
        }
        session.write(std::iter::empty(), Some(checkpoint))
    }

    /// Adds all that a server has, one key group after another.
    pub(crate) fn copy_from(&mut self, session: &Session) -> Result<()> {
        for scope in scopes() {
            let mut cursor = Some(0);
            while let Some(at) = cursor {
                let (next, keys) = session.call(|link| link.list(scope, at))?;
                let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
                session.read(&keys, |index, value| self.write(keys[index], value.as_deref()))?;
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(())
    }
}

/// Each first byte that a key can have.
fn scopes() -> impl Iterator<Item = u8> {
    KeyGroup::all().map(Scope::Group).chain([Scope::Shard]).flat_map(|scope| scope.key(&[]))
}
