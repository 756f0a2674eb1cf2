//! Takes over part of another shard's queue, in a rescale.

use std::collections::BTreeMap;

use stylus::Result;
use stylus::processor::Estate;
use stylus::state::{Scope, State};

use super::{CHUNK, Item, Place, Queue, chunk_key};
use crate::engine::entry::move_wake;

impl Queue {
    /// Adds the items whose keys have changed hands. They get new places, in the order of their old ones.
    pub(in crate::engine) fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        let mut old = Self::default();
        old.restore(estate.state)?;
        let mut chunks = old.index.chunks.into_iter().filter(|_| estate.bits() != 0).peekable();
        let mut items = BTreeMap::<Place, Item>::new();
        loop {
            while let Some(first) = chunks.next_if(|first| items.keys().next().is_none_or(|place| first < place)) {
                let chunk = estate.state.get(Scope::Shard, &chunk_key(first))?;
                let chunk: Vec<(Place, Item)> = CHUNK.decode(&chunk.ok_or_else(|| CHUNK.damaged("it is missing"))?)?;
                items.extend(chunk.into_iter().filter(|(_, item)| estate.has(&item.key)));
            }
            let Some((place, item)) = items.pop_first() else { return Ok(()) };
            if item.record.is_some() {
                self.push(place.time, item);
            } else {
                move_wake(&item.key.clone(), place, || self.push(place.time, item), estate.state, state)?;
            }
            if self.bytes > Estate::HELD_BYTES {
                self.flush(state)?;
            }
        }
    }
}
