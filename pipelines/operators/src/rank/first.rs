//! De-duplication: each key's earliest row. It waits until the watermark has passed it, as only then can
//! no earlier one come.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use stylus::processor::{Context, Estate, Held, See};
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::{Ranked, Ranking, Sorted};
use crate::keyed::{Entries, Entry, Gate, KEYS_PER_FIRE, Keyed, Parcel, Work};
use crate::rows::Rows;
use crate::show;
use crate::tree::Time;

pub struct First {
    ranking: Ranking,
    /// For how long after a row the later ones of its key are duplicates; for ever if none.
    ttl: Option<Duration>,
    entries: Entries<Seen>,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    waiting: Sorted,
    /// Rows before this are duplicates of the last one emitted.
    until: Option<Timestamp>,
}

impl Seen {
    fn covers(&self, row: &Ranked) -> bool {
        self.until.is_some_and(|until| row.time < until)
    }
}

/// Forgetting has a timer of its own, because a drain emits what waits but forgets nothing.
impl Entry for Seen {
    fn deadlines(&self) -> [Timestamp; 2] {
        let expiry = self.until.filter(|until| *until < Timestamp::MAX && self.waiting.is_empty());
        [self.waiting.deadlines()[0], expiry.unwrap_or(Timestamp::MAX)]
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.until.is_none()
    }

    fn memory_bytes(&self) -> usize {
        self.waiting.bytes
    }
}

impl First {
    pub fn new(number: u8, ranking: Ranking, ttl: Option<Duration>) -> Self {
        Self { ranking, ttl, entries: Entries::new(number) }
    }

    /// With a time to live, a later row may be emitted too.
    fn candidates(&self) -> usize {
        if self.ttl.is_some() { usize::MAX } else { 1 }
    }
}

impl Keyed for First {
    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp> {
        vec![sides[0].watermarks[self.ranking.time]]
    }

    fn push(&mut self, _side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()> {
        let rows = gate.admit(rows, (self.ranking.time, 0), |time| time, context)?;
        gate.parcels.push(self.ranking.parcel(&rows, self.candidates())?);
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let limit = self.candidates();
        self.entries.read_ahead(parcel.packed(0)?.iter().flatten(), context.state)?;
        for (key, row) in Ranked::all(&parcel)? {
            if !self.entries.get(key, context.state)?.covers(&row) {
                self.entries.update(key, context.state, |seen| seen.waiting.add(row, limit))?;
            }
        }
        Ok((Work::default(), None))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        let (time, mut rows, mut keys) = (if draining { Timestamp::MAX } else { clocks[0] }, Vec::new(), 0);
        let mut emit = |_: &_, seen: &mut Seen| {
            for row in seen.waiting.take(seen.waiting.rows.partition_point(|row| row.time < time)) {
                if !seen.covers(&row) {
                    seen.until = Some(self.ttl.map_or(Timestamp::MAX, |ttl| row.time.plus(ttl)));
                    rows.push((row, 1));
                }
            }
        };
        let forget = |_: &_, seen: &mut Seen| {
            seen.until.take_if(|until| *until < clocks[0]);
        };
        while keys < KEYS_PER_FIRE
            && (self.entries.attend_next((0, time), state, &mut emit)?
                || self.entries.attend_next((1, clocks[0]), state, forget)?)
        {
            keys += 1;
        }
        (keys > 0).then(|| Ok(Work::on(keys, Some(self.ranking.batch(&rows)?)))).transpose()
    }

    fn watermarks(&self, clocks: &[Timestamp]) -> Vec<Timestamp> {
        self.ranking.watermarks(clocks[0])
    }

    fn show(&self, _clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()> {
        self.entries.each(state, |entries| {
            entries.iter().try_for_each(|(key, Seen { waiting, until })| {
                let (key, waiting) = self.ranking.show(key, waiting)?;
                let value = json!({ "waiting": waiting, "emitted": until.is_some(), "until": until.map(show::time) });
                see(Held::new("first", key, value))
            })
        })
    }

    fn restore(&mut self, state: &State) -> Result<()> {
        self.entries.restore(state)
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.entries.flush(state)
    }

    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        self.entries.inherit(estate, state, |_| ())
    }

    fn memory_bytes(&self) -> usize {
        self.entries.memory_bytes()
    }
}
