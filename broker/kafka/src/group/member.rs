//! One member of a group.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use crate::limits::{MEMBER_OVERHEAD_BYTES, OUTER_ITEMS};

/// Names a request that is waiting for its answer.
pub type Ticket = u64;

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    /// Given by the broker. Empty before the first join.
    pub member: &'a str,
    /// Given by the user, to a static member: one that keeps its place through a restart.
    pub instance: Option<&'a str>,
}

/// What a member said of itself when it last joined.
#[derive(Clone, Debug)]
pub struct Profile {
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The ways of assigning that it knows, best first, each with what the leader needs to know for it.
    pub protocols: Vec<(String, Bytes)>,
}

#[derive(Debug)]
pub struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    /// Its join while the group is joining, and its sync while it is syncing. One that waits cannot expire.
    pub waiting: Option<Ticket>,
    pub heard: Instant,
}

impl Profile {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// The topics that it subscribes to, if its metadata is a consumer's: a version, and then their names.
    pub fn topics(&self) -> Option<BTreeSet<&[u8]>> {
        let mut rest = self.protocols.first()?.1.get(size_of::<i16>()..)?;
        let count = usize::try_from(rest.try_get_i32().ok()?).ok().filter(|count| *count <= OUTER_ITEMS)?;
        let mut topics = BTreeSet::new();
        for _ in 0..count {
            let length = usize::try_from(rest.try_get_i16().ok()?).ok()?;
            topics.insert(rest.split_off(..length)?);
        }
        Some(topics)
    }

    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, it)| MEMBER_OVERHEAD_BYTES + name.len() + it.len());
        let texts = self.instance.as_ref().map_or(0, String::len) + self.client.len() + self.host.len();
        MEMBER_OVERHEAD_BYTES + texts + protocols.sum::<usize>()
    }
}

impl Member {
    pub fn has_expired(&self, now: Instant) -> bool {
        self.waiting.is_none() && now >= self.heard + self.profile.session_timeout
    }
}
