//! `GROUP BY` a window: each group's row is emitted once, when the watermark passes the window's end.
//!
//! With several shards, each step's rows are judged for lateness and combined on the shard that read
//! them, and only partials cross to the shard that owns their key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use stylus::codec::timestamp::rfc3339;
use stylus::processor::{Context, InputTime};
use stylus::reject::Reason;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Error, Result, Timestamp};

use super::Bound;
use super::pane::{Pane, Place, STEP_BYTES};
use crate::operators::groups::{Grouping, Groups};
use crate::operators::rows::{self, Rows};
use crate::operators::tree::{Emitted, Exchange, Keyed, Time};

const FORMAT: Format = Format { name: "list of open windows", version: 1 };
/// In the metadata of what shards send each other: the window's start, in microseconds.
const WINDOW: &str = "window";
/// The totals of small windows are joined up to this many rows, for the operators after this one.
const BATCH_ROWS: usize = 8192;

pub(crate) struct Tumble {
    number: u8,
    grouping: Grouping,
    /// For each key, its bound if it is one of the window's.
    bounds: Vec<Option<Bound>>,
    /// The first such key, by which rows are put in windows.
    closing: (usize, Bound),
    exchange: Option<Exchange>,
    /// This step's rows for other shards, by the window's start.
    combined: BTreeMap<Timestamp, Groups>,
    kept: Kept,
}

/// What outlasts a step.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    /// By the window's start.
    panes: BTreeMap<Timestamp, Pane>,
    /// Windows that start before this have been emitted. A drain leaves it ahead of the input's watermark.
    watermark: Option<Timestamp>,
    /// The start of the latest window that this shard has sent rows for.
    last_sent: Option<Timestamp>,
}

impl Tumble {
    /// None unless some key is a bound.
    pub(crate) fn new(
        number: u8,
        grouping: Grouping,
        bounds: Vec<Option<Bound>>,
        exchange: Option<Exchange>,
    ) -> Option<Self> {
        let closing = bounds.iter().enumerate().find_map(|(key, bound)| Some((key, (*bound)?)))?;
        Some(Self { number, grouping, bounds, closing, exchange, combined: BTreeMap::new(), kept: Kept::default() })
    }

    fn watermark(&self) -> Timestamp {
        self.kept.watermark.unwrap_or(Timestamp::MIN)
    }

    /// The rows of each window, by the value of its bound. Those that are late or ahead are rejected.
    fn sort(&self, rows: &Rows, context: &mut Context<'_>) -> Vec<(i64, Vec<u32>)> {
        let (key, bound) = self.closing;
        let emitted_before = bound.of(self.watermark());
        let mut windows: Vec<(i64, Vec<u32>)> = Vec::new();
        let mut places = foldhash::HashMap::<i64, usize>::default();
        let mut current = 0;
        for (row, &value) in rows::times(&rows.batch, key).iter().enumerate() {
            let watermark = rows.watermarks[key].as_ref().map_or(emitted_before, |it| it[row].max(emitted_before));
            if rows.is_ahead(row, context) {
                rows.reject(row, Reason::Ahead, "its time is more than `max_ahead` after its append".into(), context);
            } else if value < watermark.0 {
                let end = rfc3339(bound.windows.around(bound.start(Timestamp(value))).end).unwrap_or_default();
                rows.reject(
                    row,
                    Reason::Late,
                    format!("its window ended at {end}, which the watermark had reached"),
                    context,
                );
            } else {
                if windows.get(current).is_none_or(|(known, _)| *known != value) {
                    current = *places.entry(value).or_insert_with(|| {
                        windows.push((value, Vec::new()));
                        windows.len() - 1
                    });
                }
                windows[current].1.push(row as u32);
            }
        }
        windows
    }
}

impl Keyed for Tumble {
    fn exchange(&self) -> Option<Exchange> {
        self.exchange
    }

    fn restore(&mut self, state: &State) -> Result<()> {
        self.kept =
            state.get(Scope::Shard, &[self.number])?.map_or(Ok(Kept::default()), |bytes| FORMAT.decode(&bytes))?;
        Ok(())
    }

    fn push(&mut self, _side: usize, rows: Rows, context: &mut Context<'_>) -> Result<()> {
        for (value, indices) in self.sort(&rows, context) {
            let start = self.closing.1.start(Timestamp(value));
            let table = match self.exchange {
                None => self.kept.panes.entry(start).or_default().table(&self.grouping)?,
                Some(_) => {
                    let table = self.combined.remove(&start).map_or_else(|| self.grouping.table(), Ok)?;
                    self.combined.entry(start).or_insert(table)
                }
            };
            let batch =
                if indices.len() == rows.len() { rows.batch.clone() } else { rows::take(&rows.batch, &indices)? };
            table.update(&self.grouping, &batch)?;
        }
        Ok(())
    }

    fn receive(&mut self, partials: &RecordBatch, _context: &mut Context<'_>) -> Result<()> {
        let start = partials.schema_ref().metadata().get(WINDOW).and_then(|start| start.parse().ok());
        let start = start.ok_or_else(|| Error::Damaged("rows from another shard name no window".into()))?;
        let pane = self.kept.panes.entry(Timestamp(start)).or_default();
        if partials.num_rows() > 0 {
            pane.table(&self.grouping)?.merge(&self.grouping, partials)?;
        }
        Ok(())
    }

    fn send(&mut self, sides: &[Time], context: &mut Context<'_>) -> Result<InputTime> {
        let (key, bound) = self.closing;
        let time = InputTime { watermarks: vec![bound.start(sides[0].watermarks[key])], draining: sides[0].draining };
        let (Some(Exchange { output, .. }), shards) = (self.exchange, context.shards()) else { return Ok(time) };
        for (start, table) in std::mem::take(&mut self.combined) {
            self.kept.last_sent = self.kept.last_sent.max(Some(start));
            let partials = table.into_partials(&self.grouping)?;
            for part in self.grouping.split(&partials, |group| group.shard(shards))? {
                let (shard, partials) = part?;
                context.send(output, shard, &addressed(partials, start)?)?;
            }
        }
        // Every shard closes the last window, if only an empty one, so that all agree on what is late afterwards.
        if let (true, Some(start)) = (time.draining, self.kept.last_sent) {
            let nothing = addressed(RecordBatch::new_empty(Arc::new(Schema::empty())), start)?;
            (0..shards).try_for_each(|shard| context.send(output, shard, &nothing))?;
        }
        Ok(time)
    }

    fn advance(&mut self, time: &InputTime, context: &mut Context<'_>) -> Result<Emitted> {
        let (windows, mut watermark) = (self.closing.1.windows, self.watermark());
        let (mut rows, mut small, mut bytes, mut pending) = (Vec::new(), Vec::<RecordBatch>::new(), 0, false);
        let mut small_rows = 0;
        while let Some(mut first) =
            self.kept.panes.first_entry().filter(|it| time.draining || *it.key() < time.watermarks[0])
        {
            let start = *first.key();
            if bytes >= STEP_BYTES {
                (watermark, pending) = (watermark.max(start), true);
                break;
            }
            let place = Place { operator: self.number, start, grouping: &self.grouping };
            let Some(totals) = first.get_mut().close(place, context.state)? else {
                first.remove();
                watermark = watermark.max(windows.around(start).end);
                continue;
            };
            bytes += totals.get_array_memory_size();
            small_rows += totals.num_rows();
            small.push(totals);
            if small_rows >= BATCH_ROWS {
                rows.push(Rows::results(concat_batches(self.grouping.totals(), &std::mem::take(&mut small))?));
                small_rows = 0;
            }
        }
        if !small.is_empty() {
            rows.push(Rows::results(concat_batches(self.grouping.totals(), &small)?));
        }
        if !pending {
            watermark = watermark.max(time.watermarks[0]);
        }
        self.kept.watermark = Some(watermark);
        let mut watermarks: Vec<_> =
            self.bounds.iter().map(|it| it.map_or(Timestamp::MIN, |it| it.of(watermark))).collect();
        watermarks.resize(self.grouping.totals().fields().len(), Timestamp::MIN);
        Ok(Emitted { rows, watermarks, pending })
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        for (&start, pane) in &mut self.kept.panes {
            pane.flush(Place { operator: self.number, start, grouping: &self.grouping }, state)?;
        }
        state.put(Scope::Shard, &[self.number], FORMAT.encode(&self.kept)?)
    }

    fn memory_bytes(&self) -> usize {
        self.kept.panes.values().map(Pane::memory_bytes).sum()
    }
}

fn addressed(partials: RecordBatch, start: Timestamp) -> Result<RecordBatch> {
    let schema =
        partials.schema().as_ref().clone().with_metadata(HashMap::from([(WINDOW.to_owned(), start.0.to_string())]));
    Ok(partials.with_schema(Arc::new(schema))?)
}
