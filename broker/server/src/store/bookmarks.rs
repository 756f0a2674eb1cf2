//! The offsets that consumer groups have committed. Unlike a reader's, they hold nothing back from retention. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stylus_client::message::Response;
use stylus_client::protocol::PartitionId;
use stylus_client::{Offset, Timestamp};

use super::catalog::{Catalog, Change};
use super::decide::Decision;
use super::refusal::{Refusal, Rule};
use crate::limits::{BOOKMARK_BYTES, BOOKMARK_OVERHEAD_BYTES, CONSUMER_GROUP_GRACE, CONSUMER_GROUPS};

/// A commit that moves nothing is written only this often, to show that the group is alive.
const SIGN_OF_LIFE: Duration = Duration::from_secs(3600);

/// Where a consumer group goes on in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The next offset to read. It need not exist.
    pub offset: Offset,
    /// The consumer's own text.
    pub note: String,
}

/// All that is stored about a consumer group. One without bookmarks is not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmarks {
    /// What kind of clients its members said they were; empty if it never had any.
    pub kind: String,
    /// Only partitions that exist.
    pub places: BTreeMap<PartitionId, Bookmark>,
    /// The time of its last commit, to within an hour.
    pub moved: Timestamp,
}

/// A change to one consumer group's bookmarks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moves {
    /// The group's name.
    pub group: String,
    /// Replaces [`Bookmarks::kind`], unless it is empty.
    pub kind: String,
    /// `None` removes a bookmark. Partitions that do not exist are passed over.
    pub places: BTreeMap<PartitionId, Option<Bookmark>>,
}

impl Bookmarks {
    fn bytes(&self, name: &str) -> usize {
        let places = self.places.iter().map(|(of, bookmark)| place_bytes(of, Some(bookmark)));
        BOOKMARK_OVERHEAD_BYTES + name.len() + self.kind.len() + places.sum::<usize>()
    }
}

fn place_bytes(of: &PartitionId, bookmark: Option<&Bookmark>) -> usize {
    bookmark.map_or(0, |bookmark| BOOKMARK_OVERHEAD_BYTES + of.stream.len() + bookmark.note.len())
}

pub fn decide(catalog: &Catalog, mut moves: Moves, time: Timestamp) -> Result<Decision, Refusal> {
    let old = catalog.bookmarks.get(&moves.group);
    let old_place = |of: &PartitionId| old.and_then(|old| old.places.get(of));
    moves.places.retain(|of, bookmark| catalog.partition(of).is_ok() && old_place(of) != bookmark.as_ref());
    if moves.places.is_empty() && old.is_none_or(|old| time.since(old.moved) < SIGN_OF_LIFE) {
        return Ok(Decision::new(None, Response::Done));
    }
    let growth =
        |(of, new): (_, &Option<_>)| place_bytes(of, new.as_ref()).saturating_sub(place_bytes(of, old_place(of)));
    let names = old.map_or(BOOKMARK_OVERHEAD_BYTES + moves.group.len(), |_| 0)
        + moves.kind.len().saturating_sub(old.map_or(0, |old| old.kind.len()));
    let evicted = match names + moves.places.iter().map(growth).sum::<usize>() {
        0 => Vec::new(),
        bytes => make_room(catalog, &moves.group, bytes, time)?,
    };
    Ok(Decision::new(Some(Change::Bookmarks { moves, time, evicted }), Response::Done))
}

/// The groups that must go, stalest first, so that `group` can grow by `bytes`.
fn make_room(catalog: &Catalog, group: &str, bytes: usize, now: Timestamp) -> Result<Vec<String>, Refusal> {
    let all = &catalog.bookmarks;
    let mut groups = all.len() + usize::from(!all.contains_key(group));
    let mut bytes = bytes + all.iter().map(|(name, it)| it.bytes(name)).sum::<usize>();
    let is_stale = |(name, it): &(&String, &Bookmarks)| *name != group && now.since(it.moved) > CONSUMER_GROUP_GRACE;
    let mut stale: Vec<_> = all.iter().filter(is_stale).collect();
    stale.sort_by_key(|(_, it)| std::cmp::Reverse(it.moved));
    let mut evicted = Vec::new();
    while groups > CONSUMER_GROUPS || bytes > BOOKMARK_BYTES {
        let Some((name, it)) = stale.pop() else {
            return Rule::Capacity
                .broken("the broker has no room for more committed offsets; delete some groups".into());
        };
        (groups, bytes) = (groups - 1, bytes - it.bytes(name));
        evicted.push(name.clone());
    }
    Ok(evicted)
}

pub fn apply(all: &mut BTreeMap<String, Bookmarks>, Moves { group, kind, places }: &Moves, time: Timestamp) {
    let bookmarks = all.entry(group.clone()).or_default();
    bookmarks.moved = time;
    if !kind.is_empty() {
        bookmarks.kind.clone_from(kind);
    }
    for (of, bookmark) in places {
        match bookmark {
            Some(bookmark) => bookmarks.places.insert(of.clone(), bookmark.clone()),
            None => bookmarks.places.remove(of),
        };
    }
    if bookmarks.places.is_empty() {
        all.remove(group);
    }
}

pub fn forget_stream(all: &mut BTreeMap<String, Bookmarks>, stream: &str) {
    all.retain(|_, bookmarks| {
        bookmarks.places.retain(|of, _| of.stream != stream);
        !bookmarks.places.is_empty()
    });
}
