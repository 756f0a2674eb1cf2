//! How a processor takes over state in a rescale.

use std::ops::Range;

use crate::Result;
use crate::key_group::KeyGroup;
use crate::state::State;

/// What one of a node's old shards leaves to a new one. The old shard was flushed at rest: nothing was pending, nothing
/// was on its way between shards, and no drain was under way.
pub struct Estate<'a> {
    /// All of the old shard's state.
    pub state: &'a State,
    /// Whether to take what every shard has a copy of, such as a table. That is true of one estate.
    pub has_copies: bool,
    /// The numbers of the key groups that change hands. There may be none.
    pub(crate) groups: Range<usize>,
}

/// The processor of a new shard.
pub trait Heir {
    /// Called after a restore from empty state, once for each estate, and followed by a flush. The entries of the
    /// estate's key groups have been copied to `state` as they are. Those of [`Scope::Shard`](crate::state::Scope) have
    /// not: what they say of these groups must be added to the processor's own, in bounded memory.
    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()>;
}

impl Estate<'_> {
    /// An heir flushes once it holds this much.
    pub const HELD_BYTES: usize = 8 << 20;

    /// The key groups that change hands.
    pub fn groups(&self) -> impl Iterator<Item = KeyGroup> + use<> {
        KeyGroup::all().take(self.groups.end).skip(self.groups.start)
    }

    /// The same, as a bit for each.
    pub fn bits(&self) -> u128 {
        self.groups().fold(0, |bits, group| bits | 1 << group.index())
    }

    /// Whether `key` changes hands.
    pub fn has(&self, key: &[u8]) -> bool {
        self.groups.contains(&KeyGroup::of(key).index())
    }
}
