//! `GROUP BY` a `SESSION`, and running totals with a time to live. Such a total is a session that is emitted
//! whenever it changes, and its gap is its time to live.
//!
//! The rows of a batch are totalled into pieces of sessions, whose accumulator states are packed. A key's
//! entry only collects them; they are merged for many sessions at once, when a total is needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus::processor::{Context, Estate, See};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use crate::groups::{Accumulators, Grouping};
use crate::keyed::{Entries, Entry, Gate, KEYS_PER_FIRE, Keyed, Keys, Parcel, Part, Work};
use crate::packed::{Packed, pack, unpack};
use crate::rows::{self, Rows};
use crate::show;
use crate::tree::Time;

const FORMAT: Format = Format { name: "list of sessions' starts", version: 1 };
/// A session's states are merged early once it has this many.
const MOST_STATES: usize = 8;
/// What a session or a state costs in memory, beside the state's bytes.
const ITEM_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emission {
    AtTheEnd,
    Running,
}

pub struct Sessions {
    number: u8,
    grouping: Grouping,
    /// The input's time column, and the gap in microseconds.
    time: (usize, i64),
    emission: Emission,
    entries: Entries<Open>,
    starts: Starts,
}

/// A key's open sessions, in order.
#[derive(Default, Serialize, Deserialize)]
struct Open {
    sessions: Vec<Session>,
    bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    start: i64,
    end: i64,
    states: Vec<Bytes>,
}

/// How many open sessions start in each short stretch of time, for the watermark of `window_start`.
#[derive(Serialize, Deserialize)]
struct Starts {
    stretch_micros: i64,
    counts: BTreeMap<i64, i64>,
}

impl Session {
    fn memory_bytes(&self) -> usize {
        ITEM_BYTES + self.states.iter().map(|state| ITEM_BYTES + state.len()).sum::<usize>()
    }
}

impl Starts {
    fn count(&mut self, start: i64, change: i64) {
        let stretch = start.div_euclid(self.stretch_micros).saturating_mul(self.stretch_micros);
        let count = self.counts.entry(stretch).or_default();
        *count += change;
        if *count == 0 {
            self.counts.remove(&stretch);
        }
    }
}

impl Open {
    /// Adds a piece, merging every session that it touches. Returns the place of the result.
    fn add(&mut self, mut piece: Session, starts: &mut Option<&mut Starts>) -> usize {
        let from = self.sessions.partition_point(|other| other.end <= piece.start);
        let to = self.sessions.partition_point(|other| other.start < piece.end);
        let mut states = Vec::new();
        for other in self.sessions.drain(from..to) {
            starts.iter_mut().for_each(|starts| starts.count(other.start, -1));
            self.bytes -= other.memory_bytes();
            (piece.start, piece.end) = (piece.start.min(other.start), piece.end.max(other.end));
            states.extend(other.states);
        }
        piece.states.splice(..0, states);
        starts.iter_mut().for_each(|starts| starts.count(piece.start, 1));
        self.bytes += piece.memory_bytes();
        self.sessions.insert(from, piece);
        from
    }

    fn holding(&self, time: i64) -> usize {
        self.sessions.partition_point(|session| session.end <= time)
    }
}

impl Entry for Open {
    fn deadlines(&self) -> [Timestamp; 2] {
        let ending = self.sessions.first().filter(|session| session.end < i64::MAX);
        [ending.map_or(Timestamp::MAX, |session| Timestamp(session.end - 1)), Timestamp::MAX]
    }

    fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}

impl Sessions {
    pub fn new(number: u8, grouping: Grouping, time: (usize, i64), emission: Emission) -> Self {
        let stretch_micros = (time.1 / 8).max(1_000_000);
        let starts = Starts { stretch_micros, counts: BTreeMap::new() };
        Self { number, grouping, time, emission, entries: Entries::new(number), starts }
    }

    /// Each row's piece, and each piece's first row, start and end.
    fn pieces(&self, rows: &RecordBatch, keys: &Packed) -> (Vec<usize>, Vec<(usize, i64, i64)>) {
        let numbers = Keys::new().number(keys);
        let (times, gap) = (rows::times(rows, self.time.0), self.time.1);
        let reach = |row: usize| (times[row], times[row] + gap);
        if let Some(pieces) = one_piece_each(&numbers, reach) {
            return (numbers, pieces);
        }
        let mut order: Vec<_> = numbers.iter().enumerate().map(|(row, &key)| (key, reach(row), row)).collect();
        order.sort_unstable();
        let (mut of_rows, mut pieces) = (vec![0; rows.num_rows()], Vec::<(usize, i64, i64)>::new());
        for (key, (start, end), row) in order {
            match pieces.last_mut() {
                Some((first, _, last_end)) if numbers[*first] == key && start < *last_end => *last_end = end,
                _ => pieces.push((row, start, end)),
            }
            of_rows[row] = pieces.len() - 1;
        }
        (of_rows, pieces)
    }

    /// Accumulators with a group for each list of packed states.
    fn merged<'a>(&self, lists: impl ExactSizeIterator<Item = &'a [Bytes]> + Clone) -> Result<Accumulators> {
        let numbers: Vec<_> =
            lists.clone().enumerate().flat_map(|(number, list)| std::iter::repeat_n(number, list.len())).collect();
        let (groups, mut accumulators) = (lists.len(), self.grouping.accumulators()?);
        accumulators.merge(&self.grouping, &unpack(lists.flatten(), &self.grouping.state_types)?, &numbers, groups)?;
        Ok(accumulators)
    }

    fn totals(&self, sessions: &[(Bytes, Session)]) -> Result<Option<RecordBatch>> {
        if sessions.is_empty() {
            return Ok(None);
        }
        let bounds = sessions.iter().map(|(_, session)| (session.start, session.end)).unzip::<_, _, Vec<_>, Vec<_>>();
        let accumulators = self.merged(sessions.iter().map(|(_, session)| session.states.as_slice()))?;
        self.grouping.totals(bounds.into(), sessions.iter().map(|(key, _)| key), accumulators).map(Some)
    }

    /// Merges the states of each of `sessions` into one, there and in the entries.
    fn compact(&mut self, sessions: &mut [(Bytes, Session)], state: &mut State) -> Result<()> {
        let mut crowded: Vec<_> = sessions.iter_mut().filter(|(_, session)| session.states.len() > 1).collect();
        if crowded.is_empty() {
            return Ok(());
        }
        let merged = self.merged(crowded.iter().map(|(_, session)| session.states.as_slice()))?;
        let states = pack(&merged.into_states()?, crowded.len())?;
        for ((key, session), merged) in crowded.iter_mut().zip(states.iter().flatten()) {
            session.states = vec![Bytes::copy_from_slice(merged)];
            self.entries.update(key, state, |open| {
                let place = open.holding(session.start);
                let old = std::mem::replace(&mut open.sessions[place], session.clone());
                open.bytes = open.bytes + session.memory_bytes() - old.memory_bytes();
            })?;
        }
        Ok(())
    }

    fn key(&self) -> [u8; 2] {
        [self.number, Part::Operator as u8]
    }
}

/// The piece of each key, if every row touches those of its key before it. That is usual, and needs no sorting.
fn one_piece_each(numbers: &[usize], reach: impl Fn(usize) -> (i64, i64)) -> Option<Vec<(usize, i64, i64)>> {
    let mut pieces = Vec::new();
    for (row, &number) in numbers.iter().enumerate() {
        let (start, end) = reach(row);
        match pieces.get_mut(number) {
            None => pieces.push((row, start, end)),
            Some((_, first, last)) if start < *last && *first < end => {
                (*first, *last) = (start.min(*first), end.max(*last))
            }
            Some(_) => return None,
        }
    }
    Some(pieces)
}

impl Keyed for Sessions {
    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp> {
        vec![sides[0].watermarks[self.time.0]]
    }

    fn push(&mut self, _side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()> {
        let (column, gap) = self.time;
        // A drain ends sessions, but leaves running totals as they are.
        let end = |time: Timestamp| {
            if self.emission == Emission::Running { Timestamp::MIN } else { Timestamp(time.0 + gap) }
        };
        let rows = gate.admit(rows, (column, 0), end, context)?;
        if rows.len() == 0 {
            return Ok(());
        }
        let keys = self.grouping.pack_keys(&rows.batch)?;
        let (numbers, pieces) = self.pieces(&rows.batch, &keys);
        let mut accumulators = self.grouping.accumulators()?;
        accumulators.update(&self.grouping, &rows.batch, &numbers, pieces.len())?;
        let columns = vec![
            Parcel::time_column(pieces.iter().map(|(_, start, _)| *start)),
            Parcel::time_column(pieces.iter().map(|(.., end)| *end)),
            Arc::new(pack(&accumulators.into_states()?, pieces.len())?),
        ];
        let keys = Packed::from_iter_values(pieces.iter().map(|(row, ..)| keys.value(*row)));
        gate.parcels.push(Parcel::new([0; 2], keys, columns)?);
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let (keys, starts, ends, states) = (parcel.packed(0)?, parcel.times(1)?, parcel.times(2)?, parcel.packed(3)?);
        self.entries.read_ahead(keys.iter().flatten(), context.state)?;
        let is_running = self.emission == Emission::Running;
        let mut counted = (!is_running).then_some(&mut self.starts);
        let mut due: Vec<(Bytes, Session)> = Vec::new();
        for row in 0..keys.len() {
            let (key, states) = (keys.value(row), vec![Bytes::copy_from_slice(states.value(row))]);
            let (start, session) = self.entries.update(key, context.state, |open| {
                let place = open.add(Session { start: starts[row], end: ends[row], states }, &mut counted);
                let (session, is_latest) = (&open.sessions[place], place + 1 == open.sessions.len());
                let is_due = (is_running && is_latest) || session.states.len() > MOST_STATES;
                (session.start, is_due.then(|| session.clone()))
            })?;
            // A key's pieces come together and in order, so only the last noted can have been merged into this.
            due.pop_if(|(last, earlier)| last == key && earlier.start >= start);
            due.extend(session.map(|session| (Bytes::copy_from_slice(key), session)));
        }
        self.compact(&mut due, context.state)?;
        if !is_running {
            return Ok((Work::default(), None));
        }
        let mut latest = Vec::new();
        for (key, session) in due {
            if self.entries.get(&key, context.state)?.sessions.last().is_some_and(|last| last.start == session.start) {
                latest.push((key, session));
            }
        }
        Ok((Work::on(0, self.totals(&latest)?), None))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        let is_emitted = self.emission == Emission::AtTheEnd;
        let time = if draining && is_emitted { Timestamp::MAX } else { clocks[0] };
        let (mut ended, mut keys) = (Vec::new(), 0);
        let mut end = |key: &Bytes, open: &mut Open| {
            for session in open.sessions.drain(..open.holding(time.0)) {
                open.bytes -= session.memory_bytes();
                if is_emitted {
                    self.starts.count(session.start, -1);
                    ended.push((key.clone(), session));
                }
            }
        };
        while keys < KEYS_PER_FIRE && self.entries.attend_next((0, time), state, &mut end)? {
            keys += 1;
        }
        (keys > 0).then(|| Ok(Work::on(keys, self.totals(&ended)?))).transpose()
    }

    fn watermarks(&self, clocks: &[Timestamp]) -> Vec<Timestamp> {
        let earliest = self.starts.counts.keys().next().map_or(Timestamp::MAX, |&start| Timestamp(start));
        let mut watermarks = vec![earliest.min(clocks[0]), clocks[0]];
        watermarks.resize(self.grouping.totals.fields().len(), Timestamp::MIN);
        watermarks
    }

    fn show(&self, _clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()> {
        let kind = if self.emission == Emission::Running { ("total", false) } else { ("session", true) };
        self.entries.each(state, |entries| {
            let of_key = |(key, open): (Bytes, Open)| open.sessions.into_iter().map(move |it| (key.clone(), it));
            let totals = self.totals(&entries.into_iter().flat_map(of_key).collect::<Vec<_>>())?;
            totals.map_or(Ok(()), |totals| show::totals(kind, &self.grouping, &totals, see))
        })
    }

    fn restore(&mut self, state: &State) -> Result<()> {
        if let Some(bytes) = state.get(Scope::Shard, &self.key())? {
            self.starts = FORMAT.decode(&bytes)?;
        }
        self.entries.restore(state)
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.entries.flush(state)?;
        state.put(Scope::Shard, &self.key(), FORMAT.encode(&self.starts)?)
    }

    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        self.entries.inherit(estate, state, |open| {
            let counted = open.sessions.iter().filter(|_| self.emission == Emission::AtTheEnd);
            counted.for_each(|session| self.starts.count(session.start, 1));
        })
    }

    fn memory_bytes(&self) -> usize {
        self.entries.memory_bytes()
    }
}
