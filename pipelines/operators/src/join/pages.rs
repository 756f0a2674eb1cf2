//! The rows that one side of a join holds, in the order in which they came. The state has one value and one
//! timer for each **page** of them, and none for a row.
//!
//! Key: operator, part and side (1 byte each), then the page's number (8). Value: a version, the number of rows (1),
//! a head for each, then each one's packed key and packed row. A head is where those two end (4 each) and the
//! row's deadline (8), little-endian.

use arrow::array::LargeBinaryBuilder;
use bytes::Bytes;
use stylus::processor::Estate;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Error, Result, Timestamp};

use crate::keyed::{Part, Timers};

const PAGE: Format = Format { name: "page of a join's rows", version: 1 };
const MATCHES: Format = Format { name: "list of a join's matched rows", version: 1 };
const NEXT: Format = Format { name: "number of a join's next page", version: 1 };
/// One for each bit of a page's matches.
const PAGE_ROWS: u64 = u128::BITS as u64;
/// A match reads a whole page, so they are small.
const PAGE_BYTES: usize = 8 << 10;
const HEAD_BYTES: usize = 16;

/// A row's page and its place there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowNumber(pub(super) u64);

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    /// The last time that a row of the other side may have, to match it.
    pub(super) deadline: i64,
    pub(super) key: &'a [u8],
    pub(super) packed: &'a [u8],
}

pub(super) struct Pages {
    operator: u8,
    side: u8,
    /// A row that matches nothing is emitted.
    is_kept: bool,
    /// Of the page that is being filled.
    number: u64,
    heads: Vec<[u8; HEAD_BYTES]>,
    bytes: Vec<u8>,
    /// When that page needs attention. A page has been attended to for all rows whose deadlines are earlier.
    due: Option<i64>,
    timers: Timers,
    /// For each page, the rows that have matched since the last flush.
    matches: foldhash::HashMap<u64, u128>,
}

#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    heads: &'a [[u8; HEAD_BYTES]],
    bytes: &'a [u8],
}

impl RowNumber {
    /// Numbers start again after this many bits, which takes a billion pages.
    pub(super) const BITS: u32 = 37;

    pub(super) fn page(self) -> u64 {
        self.0 / PAGE_ROWS
    }

    fn place(self) -> usize {
        (self.0 % PAGE_ROWS) as usize
    }
}

impl<'a> Page<'a> {
    fn of(stored: &'a [u8]) -> Result<Self> {
        let split = |(&rows, rest): (&u8, &'a [u8])| rest.split_at_checked(usize::from(rows) * HEAD_BYTES);
        let (heads, bytes) = PAGE.content(stored)?.split_first().and_then(split).ok_or_else(cut_short)?;
        Ok(Self { heads: heads.as_chunks().0, bytes })
    }

    #[inline]
    pub(super) fn row(self, number: RowNumber) -> Result<Row<'a>> {
        self.at(number.place()).ok_or_else(cut_short)
    }

    #[inline]
    fn at(self, place: usize) -> Option<Row<'a>> {
        let head = |place: usize| self.heads.get(place).copied().map(u128::from_le_bytes);
        let (head, before) = (head(place)?, place.checked_sub(1).and_then(head).unwrap_or(0));
        let [start, key_end, end] = [before >> 32, head, head >> 32].map(|bits| bits as u32 as usize);
        let (key, packed) = (self.bytes.get(start..key_end)?, self.bytes.get(key_end..end)?);
        Some(Row { deadline: (head >> 64) as i64, key, packed })
    }
}

impl Pages {
    pub(super) fn new(operator: u8, side: u8, is_kept: bool) -> Self {
        let (heads, bytes, matches) = Default::default();
        Self {
            operator,
            side,
            is_kept,
            number: 0,
            heads,
            bytes,
            due: None,
            timers: Timers::new(operator, side),
            matches,
        }
    }

    fn own_key(&self) -> [u8; 3] {
        [self.operator, Part::Pages as u8, self.side]
    }

    fn key(&self, part: Part, page: u64) -> Vec<u8> {
        [&[self.operator, part as u8, self.side][..], &page.to_be_bytes()].concat()
    }

    #[inline]
    pub(super) fn add(&mut self, row: Row<'_>, state: &mut State) -> Result<RowNumber> {
        let number = RowNumber(self.number * PAGE_ROWS + self.heads.len() as u64);
        self.bytes.extend_from_slice(row.key);
        let key_end = self.bytes.len() as u128;
        self.bytes.extend_from_slice(row.packed);
        self.heads.push((key_end | (self.bytes.len() as u128) << 32 | (row.deadline as u128) << 64).to_le_bytes());
        // A page whose rows are never emitted alone is left until all of them have expired.
        let due = self.due.unwrap_or(row.deadline);
        self.due = Some(if self.is_kept { due.min(row.deadline) } else { due.max(row.deadline) });
        if self.heads.len() as u64 == PAGE_ROWS || self.bytes.len() >= PAGE_BYTES {
            self.close(state)?;
        }
        Ok(number)
    }

    fn close(&mut self, state: &mut State) -> Result<()> {
        let Some(due) = self.due.take() else { return Ok(()) };
        let page = [&[PAGE.version, self.heads.len() as u8], self.heads.as_flattened(), &self.bytes].concat();
        state.put(Scope::Shard, &self.key(Part::Pages, self.number), page)?;
        self.timers.set(Timestamp(due), Bytes::copy_from_slice(&self.number.to_be_bytes()));
        self.number = (self.number + 1) % ((1 << RowNumber::BITS) / PAGE_ROWS);
        self.heads.clear();
        self.bytes.clear();
        Ok(())
    }

    /// Shows `visit` a page, unless all its rows have expired.
    pub(super) fn read(&self, page: u64, state: &State, visit: impl FnOnce(Page<'_>) -> Result<()>) -> Result<()> {
        if page == self.number {
            return visit(Page { heads: &self.heads, bytes: &self.bytes });
        }
        state.get(Scope::Shard, &self.key(Part::Pages, page))?.map_or(Ok(()), |stored| visit(Page::of(&stored)?))
    }

    #[inline]
    pub(super) fn note_match(&mut self, row: RowNumber) {
        if self.is_kept {
            *self.matches.entry(row.page()).or_default() |= 1 << row.place();
        }
    }

    fn stored_matches(&self, page: u64, state: &State) -> Result<Option<u128>> {
        state.get(Scope::Shard, &self.key(Part::Matches, page))?.map(|stored| MATCHES.decode(&stored)).transpose()
    }

    /// Expires the rows of one page whose deadlines are before `clock`, and adds those that must be emitted to
    /// `alone`. False if no page has any.
    pub(super) fn expire_next(
        &mut self,
        clock: Timestamp,
        state: &mut State,
        alone: &mut LargeBinaryBuilder,
    ) -> Result<bool> {
        if self.due.is_some_and(|due| due < clock.0) {
            self.close(state)?;
        }
        let Some((due, timer)) = self.timers.pop_before(clock, state)? else { return Ok(false) };
        let number = page_of(&timer)?;
        let key = self.key(Part::Pages, number);
        if self.is_kept {
            let stored = state.get(Scope::Shard, &key)?.ok_or_else(|| PAGE.damaged("it is missing"))?;
            let (page, stored_matches) = (Page::of(&stored)?, self.stored_matches(number, state)?);
            let matches = stored_matches.unwrap_or(0) | self.matches.get(&number).unwrap_or(&0);
            let mut next = None::<i64>;
            for place in 0..page.heads.len() {
                let Row { deadline, packed, .. } = page.at(place).ok_or_else(cut_short)?;
                if deadline >= clock.0 {
                    next = Some(next.map_or(deadline, |next| next.min(deadline)));
                } else if deadline >= due.0 && matches.unbounded_shr(place as u32) & 1 == 0 {
                    alone.append_value(packed);
                }
            }
            if let Some(next) = next {
                self.timers.set(Timestamp(next), timer);
                return Ok(true);
            }
            self.matches.remove(&number);
            if stored_matches.is_some() {
                state.delete(Scope::Shard, &self.key(Part::Matches, number))?;
            }
        }
        state.delete(Scope::Shard, &key).map(|()| true)
    }

    /// Gives `visit` each stored row that has not expired at `clock`, and whether it has matched, if that is kept.
    pub(super) fn each(
        &self,
        clock: Timestamp,
        state: &State,
        mut visit: impl FnMut(Row<'_>, Option<bool>) -> Result<()>,
    ) -> Result<()> {
        for pair in state.scan(Scope::Shard, &self.own_key()) {
            let (key, stored) = pair?;
            let Ok(number) = <[u8; 8]>::try_from(&key[self.own_key().len()..]) else { continue };
            let (page, matches) = (Page::of(&stored)?, self.stored_matches(u64::from_be_bytes(number), state)?);
            for place in 0..page.heads.len() {
                let row = page.at(place).ok_or_else(cut_short)?;
                if row.deadline >= clock.0 {
                    visit(row, self.is_kept.then_some(matches.unwrap_or(0).unbounded_shr(place as u32) & 1 == 1))?;
                }
            }
        }
        Ok(())
    }

    /// Adds the rows that have changed hands, and shows each to `added` with its new number.
    pub(super) fn inherit(
        &mut self,
        estate: &Estate<'_>,
        state: &mut State,
        mut added: impl FnMut(Row<'_>, RowNumber, &mut State) -> Result<()>,
    ) -> Result<()> {
        Timers::new(self.operator, self.side).visit_stored(estate.state, |due, timer| {
            let number = page_of(&timer)?;
            let stored = estate.state.get(Scope::Shard, &self.key(Part::Pages, number))?;
            let stored = stored.ok_or_else(|| PAGE.damaged("it is missing"))?;
            let (page, matches) = (Page::of(&stored)?, self.stored_matches(number, estate.state)?.unwrap_or(0));
            for place in 0..page.heads.len() {
                let row = page.at(place).ok_or_else(cut_short)?;
                // An outer join has dealt with the rows before the page's timer, and must not emit them again.
                if estate.has(row.key) && (!self.is_kept || row.deadline >= due.0) {
                    let number = self.add(row, state)?;
                    if matches.unbounded_shr(place as u32) & 1 == 1 {
                        self.note_match(number);
                    }
                    added(row, number, state)?;
                }
            }
            if self.memory_bytes() > Estate::HELD_BYTES { self.flush(state) } else { Ok(()) }
        })
    }

    pub(super) fn restore(&mut self, state: &State) -> Result<()> {
        self.number = state.get(Scope::Shard, &self.own_key())?.map_or(Ok(0), |stored| NEXT.decode(&stored))?;
        self.timers.restore(state)
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<()> {
        self.close(state)?;
        for (page, matches) in std::mem::take(&mut self.matches) {
            let all = matches | self.stored_matches(page, state)?.unwrap_or(0);
            state.put(Scope::Shard, &self.key(Part::Matches, page), MATCHES.encode(&all)?)?;
        }
        state.put(Scope::Shard, &self.own_key(), NEXT.encode(&self.number)?)?;
        self.timers.flush(state)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.timers.memory_bytes() + self.matches.capacity() * size_of::<(u64, u128)>()
    }
}

fn page_of(timer: &[u8]) -> Result<u64> {
    timer.try_into().map(u64::from_be_bytes).map_err(|_| PAGE.damaged("its timer is not one"))
}

#[cold]
fn cut_short() -> Error {
    PAGE.damaged("it is cut short")
}
