//! A query's operators, and how rows and time flow from its inputs at the leaves up to its results.

use std::sync::Arc;

use datafusion_physical_expr::PhysicalExpr;
use stylus::node::Input;
use stylus::processor::{Advance, Context, Estate, Heir, InputTime, Records, See};
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::join::Lookup;
use super::keyed::Stage;
use super::map::{self, Map, Verdicts};
use super::rows::Rows;

pub struct Tree {
    operator: Operator,
    below: Vec<Tree>,
}

pub enum Operator {
    Scan {
        input: usize,
        /// The input's columns that are used here.
        columns: Vec<usize>,
        /// For each of them, its place among the input's time columns.
        times: Vec<Option<usize>>,
        /// A filter that is also the input's sieve.
        filter: Option<Arc<dyn PhysicalExpr>>,
    },
    Map(Map),
    Union,
    /// Over the table, and then the stream.
    Lookup(Box<Lookup>),
    Keyed(Box<Stage>),
}

/// Event time at one point of the tree.
#[derive(Clone, Debug)]
pub struct Time {
    /// One for each column; [`Timestamp::MIN`] if it is no time column.
    pub watermarks: Vec<Timestamp>,
    /// All rows before a drain have passed this point.
    pub draining: bool,
}

impl Operator {
    /// Takes rows from the tree at index `side` below, and returns those that go straight on.
    fn take(&mut self, side: usize, all: Vec<Rows>, context: &mut Context<'_>) -> Result<Vec<Rows>> {
        match self {
            Self::Scan { .. } | Self::Union => Ok(all),
            Self::Map(map) => map.apply(all, context),
            Self::Lookup(lookup) if side == 0 => {
                all.iter().try_for_each(|rows| lookup.store(rows, context.state)).map(|()| Vec::new())
            }
            Self::Lookup(lookup) => all.iter().map(|rows| lookup.join(rows, context)).collect(),
            Self::Keyed(stage) => stage.push(side, all, context).map(|()| Vec::new()),
        }
    }
}

impl Heir for Tree {
    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        match &mut self.operator {
            Operator::Keyed(stage) => stage.inherit(estate, state)?,
            Operator::Lookup(lookup) => lookup.inherit(estate, state)?,
            Operator::Scan { .. } | Operator::Map(_) | Operator::Union => {}
        }
        self.below.iter_mut().try_for_each(|tree| tree.inherit(estate, state))
    }
}

impl Tree {
    pub fn new(operator: Operator, below: Vec<Self>) -> Self {
        Self { operator, below }
    }

    pub fn then(self, map: Map) -> Self {
        Self::new(Operator::Map(map), vec![self])
    }

    /// Makes `predicate` the sieve of the input, if this tree just scans one that has none yet.
    pub fn sieve(&mut self, predicate: &Arc<dyn PhysicalExpr>, inputs: &mut [Input]) -> bool {
        let Operator::Scan { input, columns, filter, .. } = &mut self.operator else { return false };
        let is_free = inputs[*input].sieve.is_none();
        if is_free {
            inputs[*input].sieve = Some(map::sieve(predicate.clone(), columns.clone()));
            *filter = Some(predicate.clone());
        }
        is_free
    }

    pub(crate) fn process(&mut self, from: usize, records: &Records, context: &mut Context<'_>) -> Result<Vec<Rows>> {
        let mut rows = Vec::new();
        match &mut self.operator {
            Operator::Scan { input, columns, times, filter } if *input == from => {
                let scanned = Rows::scan(records, columns, times)?;
                let passed = match (filter.as_ref(), records.sieved()) {
                    (Some(_), Some(mask)) => map::passing(mask),
                    (filter, _) => Verdicts::of(filter, &scanned, context)?.passed,
                };
                rows.push(scanned.select(&passed)?);
            }
            Operator::Keyed(stage) if stage.reads(from) => stage.receive(records.columns())?,
            _ => {}
        }
        for (side, tree) in self.below.iter_mut().enumerate() {
            rows.extend(self.operator.take(side, tree.process(from, records, context)?, context)?);
        }
        Ok(rows)
    }

    /// Ends a step. The watermarks of repartition outputs, and whether more is pending, go into `advance`.
    pub(crate) fn advance(
        &mut self,
        inputs: &[InputTime],
        advance: &mut Advance,
        context: &mut Context<'_>,
    ) -> Result<(Vec<Rows>, Time)> {
        if let Operator::Keyed(stage) = &mut self.operator
            && stage.is_busy()
        {
            // The operators below have been waiting, and need a step even if this one finishes now.
            advance.pending = true;
            return stage.work(context);
        }
        let (mut rows, mut times) = (Vec::new(), Vec::new());
        for (side, tree) in self.below.iter_mut().enumerate() {
            let (below, time) = tree.advance(inputs, advance, context)?;
            rows.extend(self.operator.take(side, below, context)?);
            times.push(time);
        }
        let time = match &mut self.operator {
            Operator::Scan { input, times, .. } => {
                let InputTime { watermarks, draining } = &inputs[*input];
                let watermarks =
                    times.iter().map(|time| time.map_or(Timestamp::MIN, |time| watermarks[time])).collect();
                Time { watermarks, draining: *draining }
            }
            Operator::Map(map) => map.time(times.remove(0)),
            Operator::Lookup(lookup) => lookup.time(times.remove(1)),
            Operator::Union => {
                let least =
                    |column: usize| times.iter().map(|time| time.watermarks[column]).fold(Timestamp::MAX, Ord::min);
                let watermarks = (0..times[0].watermarks.len()).map(least).collect();
                Time { watermarks, draining: times.iter().all(|time| time.draining) }
            }
            Operator::Keyed(stage) => {
                stage.send(&times, inputs, advance, context)?;
                let done = stage.work(context)?;
                advance.pending |= stage.is_busy();
                return Ok(done);
            }
        };
        Ok((rows, time))
    }

    pub(crate) fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        self.below.iter().try_for_each(|tree| tree.show(state, see))?;
        match &self.operator {
            Operator::Keyed(stage) => stage.show(state, see),
            Operator::Lookup(lookup) => lookup.show(state, see),
            Operator::Scan { .. } | Operator::Map(_) | Operator::Union => Ok(()),
        }
    }

    pub(crate) fn restore(&mut self, state: &State) -> Result<()> {
        if let Operator::Keyed(stage) = &mut self.operator {
            stage.restore(state)?;
        }
        self.below.iter_mut().try_for_each(|tree| tree.restore(state))
    }

    pub(crate) fn flush(&mut self, state: &mut State) -> Result<()> {
        match &mut self.operator {
            Operator::Keyed(stage) => stage.flush(state)?,
            Operator::Lookup(lookup) => lookup.flush(),
            Operator::Scan { .. } | Operator::Map(_) | Operator::Union => {}
        }
        self.below.iter_mut().try_for_each(|tree| tree.flush(state))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let own = match &self.operator {
            Operator::Keyed(stage) => stage.memory_bytes(),
            Operator::Lookup(lookup) => lookup.memory_bytes(),
            Operator::Scan { .. } | Operator::Map(_) | Operator::Union => 0,
        };
        own + self.below.iter().map(Self::memory_bytes).sum::<usize>()
    }
}
