//! `GROUP BY` with no window and no time to live: a key's totals are emitted whenever they change.
//!
//! A step's rows are totalled in a table, which is then added to the state. Nothing is kept here between
//! steps. With more keys than memory holds, reading them is most of the work, so they are read many at a
//! time and in the state's own order.
//!
//! Key: operator (1 byte), then the packed key. Value: a version, then the packed accumulator states.

use arrow::array::ArrayRef;
use stylus::key_group::KeyGroup;
use stylus::processor::{Context, Estate, See};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use crate::groups::{Accumulators, Grouping, Groups};
use crate::keyed::{Gate, KEYS_PER_FIRE, Keyed, Parcel, Work};
use crate::packed::{pack, unpack};
use crate::rows::{self, Rows};
use crate::show;
use crate::tree::Time;

const FORMAT: Format = Format { name: "running total", version: 1 };

pub struct RunningTotals {
    number: u8,
    grouping: Grouping,
    /// The rows of this step.
    table: Option<Groups>,
}

impl RunningTotals {
    pub fn new(number: u8, grouping: Grouping) -> Self {
        Self { number, grouping, table: None }
    }

    /// Adds a row of `states` to each group.
    fn add(&self, to: &mut Accumulators, states: &[ArrayRef], groups: usize) -> Result<()> {
        to.merge(&self.grouping, states, &(0..groups).collect::<Vec<_>>(), groups)
    }

    /// Adds partials, one for each of their keys, to the state.
    fn store(&self, partials: &Parcel, state: &mut State) -> Result<Vec<ArrayRef>> {
        let place = |key: &[u8]| (Scope::Group(KeyGroup::of(key)), [&[self.number], key].concat());
        let places: Vec<_> = partials.packed(0)?.iter().flatten().map(place).collect();
        let stored = state.get_many(places.iter().map(|(scope, key)| (*scope, key.as_slice())))?;
        let known: Vec<_> = (0..stored.len()).filter(|&row| stored[row].is_some()).collect();
        let old = stored.iter().flatten().map(|value| FORMAT.content(value)).collect::<Result<Vec<_>>>()?;

        let mut sums = self.grouping.accumulators()?;
        if !known.is_empty() {
            sums.merge(&self.grouping, &unpack(old, &self.grouping.state_types)?, &known, places.len())?;
        }
        self.add(&mut sums, &partials.batch.columns()[1..], places.len())?;
        let states = sums.into_states()?;
        for ((scope, key), packed) in places.iter().zip(pack(&states, places.len())?.iter().flatten()) {
            state.put(*scope, key, [&[FORMAT.version], packed].concat())?;
        }
        Ok(states)
    }
}

impl Keyed for RunningTotals {
    fn clocks(&self, _sides: &[Time]) -> Vec<Timestamp> {
        vec![Timestamp::MIN]
    }

    fn push(&mut self, _side: usize, rows: Rows, _gate: &mut Gate, _context: &mut Context<'_>) -> Result<()> {
        if rows.len() == 0 {
            return Ok(());
        }
        let table = self.table.take().map_or_else(|| self.grouping.table(), Ok)?;
        self.table.insert(table).update(&self.grouping, &rows.batch)
    }

    fn seal(&mut self, gate: &mut Gate) -> Result<()> {
        let Some(partials) = self.table.take().map(Groups::into_partials).transpose()? else { return Ok(()) };
        let keys = partials.packed(0)?.iter().flatten();
        let mut order: Vec<_> = keys.zip(0..).map(|(key, row)| (KeyGroup::of(key), key, row)).collect();
        order.sort_unstable();
        let order: Vec<_> = order.into_iter().map(|(.., row)| row).collect();
        gate.parcels.push(Parcel { batch: rows::take(&partials.batch, &order)?, ..partials });
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let (partials, rest) = parcel.split_at(KEYS_PER_FIRE);
        let (states, groups) = (self.store(&partials, context.state)?, partials.len());
        // Taking their states has used the first accumulators up.
        let mut sums = self.grouping.accumulators()?;
        self.add(&mut sums, &states, groups)?;
        let bounds = [i64::MIN, i64::MAX].map(|bound| vec![bound; groups]);
        Ok((Work::on(0, Some(self.grouping.totals(bounds, partials.packed(0)?.iter().flatten(), sums)?)), rest))
    }

    fn fire(&mut self, _clocks: &[Timestamp], _draining: bool, _state: &mut State) -> Result<Option<Work>> {
        Ok(None)
    }

    fn watermarks(&self, _clocks: &[Timestamp]) -> Vec<Timestamp> {
        vec![Timestamp::MIN; self.grouping.totals.fields().len()]
    }

    fn show(&self, _clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()> {
        show::scan(state, show::groups(), &[self.number], |pairs| {
            let states = pairs.iter().map(|(_, value)| FORMAT.content(value)).collect::<Result<Vec<_>>>()?;
            let mut sums = self.grouping.accumulators()?;
            self.add(&mut sums, &unpack(states, &self.grouping.state_types)?, pairs.len())?;
            let totals =
                self.grouping.totals([0, 0].map(|it| vec![it; pairs.len()]), pairs.iter().map(|it| &it.0), sums)?;
            show::totals(("total", false), &self.grouping, &totals, see)
        })
    }

    fn restore(&mut self, _state: &State) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, _state: &mut State) -> Result<()> {
        Ok(())
    }

    fn inherit(&mut self, _estate: &Estate<'_>, _state: &mut State) -> Result<()> {
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Groups::memory_bytes)
    }
}
