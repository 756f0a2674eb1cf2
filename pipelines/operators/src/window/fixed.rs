//! `GROUP BY` a `TUMBLE` or a `HOP`: each group's row is emitted once, when the watermark passes the end
//! of its window. The clock is the start of the first window that is still open.
//!
//! With several shards, each step's rows are combined on the shard that read them, and only partials cross.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use serde::{Deserialize, Serialize};
use stylus::codec::timestamp::rfc3339;
use stylus::key_group::KeyGroup;
use stylus::processor::{Context, Estate, See};
use stylus::reject::Reason;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::pane::{Pane, Place};
use super::span::Span;
use super::{Bound, Windows};
use crate::groups::{Grouping, Groups};
use crate::keyed::{Gate, Keyed, Parcel, Part, STEP_BYTES, Work};
use crate::rows::{self, Rows};
use crate::show;
use crate::tree::Time;

const FORMAT: Format = Format { name: "list of open windows", version: 1 };
/// The totals of small windows are joined up to this many rows, for the operators after this one.
const BATCH_ROWS: usize = 4096;
/// Panes with no more than this in the state are brought back whole, rather than by key group.
const LOADED_BYTES: u64 = 2 << 20;
/// A pane that would make more rows than this when shared out goes by key group.
const SHARED_ROWS: usize = 256 << 10;

/// What the column that puts a row in its windows holds.
#[derive(Clone, Copy, Debug)]
pub enum Assignment {
    /// A bound of its one window.
    Bound(Bound),
    /// Its time.
    Time(Windows),
}

pub struct FixedWindows {
    number: u8,
    grouping: Grouping,
    column: usize,
    assignment: Assignment,
    /// This step's rows for other shards.
    combined: BTreeMap<Span, Pane>,
    open: Open,
}

#[derive(Default, Serialize, Deserialize)]
struct Open {
    panes: BTreeMap<Span, Pane>,
    /// Windows that start before this have been emitted.
    next: Option<Timestamp>,
    /// So have the key groups before this, of the window that is being closed.
    next_group: usize,
}

impl Assignment {
    pub fn windows(self) -> Windows {
        let (Self::Bound(Bound { windows, .. }) | Self::Time(windows)) = self;
        windows
    }

    /// The first window of a row with this value. For a watermark, that is the first still open.
    fn first(self, value: Timestamp) -> Timestamp {
        match self {
            Self::Bound(bound) => bound.start(value),
            Self::Time(windows) => windows.first_after(value),
        }
    }

    fn span(self, value: Timestamp) -> Span {
        let first = self.first(value);
        Span { first, last: if let Self::Time(windows) = self { windows.around(value).start } else { first } }
    }
}

impl FixedWindows {
    pub fn new(number: u8, grouping: Grouping, column: usize, assignment: Assignment) -> Self {
        Self { number, grouping, column, assignment, combined: BTreeMap::new(), open: Open::default() }
    }

    /// The rows of each span. Those that are ahead, or late for all their windows, are rejected.
    fn sort(&self, rows: &Rows, floor: Timestamp, context: &mut Context<'_>) -> Vec<(Span, Vec<u32>)> {
        let mut spans: Vec<(Span, Vec<u32>)> = Vec::new();
        let mut places = foldhash::HashMap::<Span, usize>::default();
        let (mut current, mut known) = (0, None);
        for (row, &value) in rows::times(&rows.batch, self.column).iter().enumerate() {
            if rows.reject_if_ahead(row, context) {
                continue;
            }
            let (_, mut span) = *known.insert(match known {
                Some((same, span)) if same == value => (value, span),
                _ => (value, self.assignment.span(Timestamp(value))),
            });
            let watermark = rows.watermark(self.column, row);
            span.first = span.first.max(floor);
            if watermark.0 > value {
                span.first = span.first.max(self.assignment.first(watermark));
            }
            if span.first > span.last {
                let end = rfc3339(self.assignment.windows().around(span.last).end).unwrap_or_default();
                rows.reject(
                    row,
                    Reason::Late,
                    format!("its window ended at {end}, which the watermark had reached"),
                    context,
                );
                continue;
            }
            if spans.get(current).is_none_or(|(other, _)| *other != span) {
                current = *places.entry(span).or_insert_with(|| {
                    spans.push((span, Vec::new()));
                    spans.len() - 1
                });
            }
            spans[current].1.push(row as u32);
        }
        spans
    }

    /// Moves a pane, or one key group of a large one, into `shares`. Returns the bytes added to memory.
    fn share_out(&mut self, span: Span, shares: &[Span], state: &mut State) -> Result<usize> {
        let place = Place { operator: self.number, span, grouping: &self.grouping };
        let Some(mut pane) = self.open.panes.remove(&span) else { return Ok(0) };
        if pane.partials()?.is_some_and(|partials| partials.len() * shares.len() > SHARED_ROWS) {
            pane.flush(place, state)?;
        }
        let partials = match (pane.partials()?, pane.stored_group(0)) {
            (None, None) => return Ok(0),
            (Some(partials), _) => {
                pane.clear_memory();
                partials
            }
            (None, Some(group)) => {
                let mut table = self.grouping.table()?;
                pane.take_group(place, group, &mut table, state)?;
                table.into_partials()?
            }
        };
        self.open.panes.insert(span, pane);
        for share in shares {
            self.open
                .panes
                .entry(*share)
                .or_default()
                .with_table(&self.grouping, |it| it.merge(&self.grouping, &partials))?;
        }
        Ok(partials.len() * shares.len() * 32)
    }

    /// The totals of the window at `start`, or of its next key group if it is large. Moves past the
    /// window once there are no more.
    fn close(&mut self, start: Timestamp, state: &mut State) -> Result<Option<RecordBatch>> {
        let (grouping, windows) = (&self.grouping, self.assignment.windows());
        let place = |span: &Span| Place { operator: self.number, span: *span, grouping };
        let mut panes: Vec<_> = self.open.panes.iter_mut().take_while(|(span, _)| span.first <= start).collect();
        let is_whole =
            self.open.next_group == 0 && panes.iter().map(|(_, pane)| pane.stored_bytes()).sum::<u64>() <= LOADED_BYTES;
        let mut table: Option<Groups> = None;
        if is_whole {
            for (span, pane) in &mut panes {
                pane.load(place(span), state)?;
                if table.is_none() && span.last <= start {
                    table = Some(pane.take_table(grouping)?);
                } else if let Some(partials) = pane.partials()? {
                    let merged = table.take().map_or_else(|| grouping.table(), Ok)?;
                    table.insert(merged).merge(grouping, &partials)?;
                }
            }
        } else {
            panes.iter_mut().try_for_each(|(span, pane)| pane.flush(place(span), state))?;
            if let Some(group) = panes.iter().filter_map(|(_, pane)| pane.stored_group(self.open.next_group)).min() {
                let table = table.insert(grouping.table()?);
                for (span, pane) in &mut panes {
                    match span.last <= start {
                        true => pane.take_group(place(span), group, table, state)?,
                        false => pane.read_group(place(span), group, table, state)?,
                    }
                }
                self.open.next_group = group.index() + 1;
            }
        }
        if is_whole || table.is_none() {
            let ended: Vec<_> = panes.into_iter().map(|(span, _)| *span).filter(|span| span.last <= start).collect();
            ended.iter().for_each(|span| drop(self.open.panes.remove(span)));
            (self.open.next, self.open.next_group) = (Some(windows.next(start)), 0);
        }
        let bounds = [start.0, windows.around(start).end.0];
        table.filter(|table| table.len() > 0).map(|table| table.into_totals(grouping, bounds)).transpose()
    }

    fn key(&self) -> [u8; 2] {
        [self.number, Part::Operator as u8]
    }
}

impl Keyed for FixedWindows {
    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp> {
        vec![self.assignment.first(sides[0].watermarks[self.column])]
    }

    fn push(&mut self, _side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()> {
        for (span, indices) in self.sort(&rows, gate.floors[0], context) {
            gate.horizon = gate.horizon.max(self.assignment.windows().next(span.last));
            let batch =
                if indices.len() == rows.len() { rows.batch.clone() } else { rows::take(&rows.batch, &indices)? };
            let panes = if gate.is_local { &mut self.open.panes } else { &mut self.combined };
            panes.entry(span).or_default().with_table(&self.grouping, |table| table.update(&self.grouping, &batch))?;
        }
        Ok(())
    }

    fn seal(&mut self, gate: &mut Gate) -> Result<()> {
        for (span, mut pane) in std::mem::take(&mut self.combined) {
            gate.parcels
                .extend(pane.partials()?.map(|partials| Parcel { label: [span.first.0, span.last.0], ..partials }));
        }
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, _context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let [first, last] = parcel.label.map(Timestamp);
        let pane = self.open.panes.entry(Span { first, last }).or_default();
        pane.with_table(&self.grouping, |table| table.merge(&self.grouping, &parcel))?;
        Ok((Work::default(), None))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        let (mut totals, mut rows, mut bytes, mut is_idle) = (Vec::new(), 0, 0, true);
        while rows < BATCH_ROWS
            && bytes < STEP_BYTES
            && let Some(start) =
                self.open.panes.keys().next().map(|span| span.first.max(self.open.next.unwrap_or(span.first)))
            && (draining || start < clocks[0])
        {
            is_idle = false;
            let mut due = self.open.panes.keys().take_while(|span| span.first <= start);
            let shares =
                |span: &Span| Some((*span, span.shares(self.assignment.windows()))).filter(|(_, it)| !it.is_empty());
            if let Some((span, shares)) = due.find_map(shares) {
                bytes += self.share_out(span, &shares, state)?;
            } else if let Some(batch) = self.close(start, state)? {
                rows += batch.num_rows();
                totals.push(batch);
            }
        }
        if totals.len() > 1 {
            totals = vec![concat_batches(&self.grouping.totals, &totals)?];
        }
        Ok((!is_idle).then_some(Work { rows: totals, bytes }))
    }

    fn watermarks(&self, clocks: &[Timestamp]) -> Vec<Timestamp> {
        let window = self.assignment.windows().around(clocks[0]);
        let mut watermarks = vec![window.start, window.end];
        watermarks.resize(self.grouping.totals.fields().len(), Timestamp::MIN);
        watermarks
    }

    fn show(&self, _clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()> {
        let (grouping, windows, mut next) = (&self.grouping, self.assignment.windows(), self.open.next);
        let mut closed_groups = self.open.next_group;
        while let Some(span) = self.open.panes.keys().find(|span| next.is_none_or(|next| next <= span.last)) {
            let start = span.first.max(next.unwrap_or(span.first));
            for group in KeyGroup::all().skip(std::mem::take(&mut closed_groups)) {
                let mut table = grouping.table()?;
                for (&span, pane) in
                    self.open.panes.iter().filter(|(span, _)| (span.first..=span.last).contains(&start))
                {
                    pane.read_group(Place { operator: self.number, span, grouping }, group, &mut table, state)?;
                }
                if table.len() > 0 {
                    let totals = table.into_totals(grouping, [start.0, windows.around(start).end.0])?;
                    show::totals(("window", true), grouping, &totals, see)?;
                }
            }
            next = Some(windows.next(start));
        }
        Ok(())
    }

    fn restore(&mut self, state: &State) -> Result<()> {
        self.open = state.get(Scope::Shard, &self.key())?.map_or(Ok(Open::default()), |bytes| FORMAT.decode(&bytes))?;
        Ok(())
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        for (&span, pane) in &mut self.open.panes {
            pane.flush(Place { operator: self.number, span, grouping: &self.grouping }, state)?;
        }
        state.put(Scope::Shard, &self.key(), FORMAT.encode(&self.open)?)
    }

    fn inherit(&mut self, estate: &Estate<'_>, _state: &mut State) -> Result<()> {
        let Some(bytes) = estate.state.get(Scope::Shard, &self.key())? else { return Ok(()) };
        let (old, groups): (Open, _) = (FORMAT.decode(&bytes)?, estate.bits());
        for (span, pane) in old.panes.into_iter().filter(|(_, pane)| pane.has_any(groups)) {
            self.open.panes.entry(span).or_default().inherit(&pane, groups);
        }
        // The shards had one clock. One that lags here had nothing to emit in between.
        self.open.next = self.open.next.max(old.next);
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.open.panes.values().chain(self.combined.values()).map(Pane::memory_bytes).sum()
    }
}
