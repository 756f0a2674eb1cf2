//! Keys fall into a fixed number of groups, and shards own ranges of groups, so that state is not
//! tied to a number of shards or partitions. The hash is part of the stored format.

use xxhash_rust::xxh3::xxh3_64;

/// The number of key groups.
pub const KEY_GROUPS: usize = 128;

/// One of the [`KEY_GROUPS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyGroup(u8);

impl KeyGroup {
    /// The group of a key.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self((xxh3_64(key) % KEY_GROUPS as u64) as u8)
    }

    /// Every key group, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..KEY_GROUPS as u8).map(Self)
    }

    /// Its number, below [`KEY_GROUPS`].
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The shard that owns it.
    pub fn shard(self, shards: u32) -> u32 {
        u32::from(self.0) * shards / KEY_GROUPS as u32
    }
}
