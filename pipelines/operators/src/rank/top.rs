//! The first `limit` rows for each key of each window, emitted when the watermark passes the window.

use std::time::Duration;

use serde_json::json;
use stylus::processor::{Context, Estate, Held, See};
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::{Ranked, Ranking, Sorted};
use crate::keyed::{Entries, Entry, Gate, KEYS_PER_FIRE, Keyed, Parcel, Work};
use crate::rows::Rows;
use crate::tree::Time;
use crate::window::Bound;

pub struct Top {
    ranking: Ranking,
    limit: usize,
    /// What the time column is, if it is a bound. It is part of the key.
    bound: Option<Bound>,
    entries: Entries<Sorted>,
}

impl Entry for Sorted {
    fn deadlines(&self) -> [Timestamp; 2] {
        [self.rows.first().map_or(Timestamp::MAX, |row| row.time), Timestamp::MAX]
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}

impl Top {
    pub fn new(number: u8, ranking: Ranking, limit: usize, bound: Option<Bound>) -> Self {
        Self { ranking, limit, bound, entries: Entries::new(number) }
    }
}

impl Keyed for Top {
    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp> {
        vec![sides[0].watermarks[self.ranking.time]]
    }

    fn push(&mut self, _side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()> {
        let next = |time: Timestamp| match self.bound {
            Some(bound) => bound.of(bound.windows.next(bound.start(time))),
            None => time.plus(Duration::from_micros(1)),
        };
        let rows = gate.admit(rows, (self.ranking.time, 0), next, context)?;
        let rows = self.ranking.contenders(rows, self.limit)?;
        gate.parcels.push(self.ranking.parcel(&rows, self.limit)?);
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        self.entries.read_ahead(parcel.packed(0)?.iter().flatten(), context.state)?;
        for (key, row) in Ranked::all(&parcel)? {
            self.entries.update(key, context.state, |top| top.add(row, self.limit))?;
        }
        Ok((Work::default(), None))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        let (time, mut rows, mut keys) = (if draining { Timestamp::MAX } else { clocks[0] }, Vec::new(), 0);
        while rows.len().max(keys) < KEYS_PER_FIRE
            && self
                .entries
                .attend_next((0, time), state, |_, top| rows.extend(top.take(top.rows.len()).into_iter().zip(1..)))?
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
            entries.iter().try_for_each(|(key, top)| {
                let (key, rows) = self.ranking.show(key, top)?;
                see(Held::new("top", key, json!({ "rows": rows })))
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
