//! A query's operators, and how rows and time flow from its inputs at the leaves up to its results.

use arrow::array::RecordBatch;
use stylus::processor::{Advance, Context, InputTime, Records};
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::map::Map;
use super::rows::Rows;

pub(crate) enum Tree {
    Scan {
        input: usize,
        /// The input's columns that are used here.
        columns: Vec<usize>,
        /// For each of them, its place among the input's time columns.
        times: Vec<Option<usize>>,
    },
    Map(Box<Tree>, Map),
    Keyed {
        sides: Vec<Tree>,
        operator: Box<dyn Keyed>,
    },
}

/// Event time at one point of the tree.
#[derive(Clone, Debug)]
pub(crate) struct Time {
    /// One for each column; [`Timestamp::MIN`] if it is no time column.
    pub(crate) watermarks: Vec<Timestamp>,
    /// All rows before a drain have passed this point.
    pub(crate) draining: bool,
}

/// The node's input and output through which a keyed operator sends rows to the shards that own their keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// An operator with state. With several shards it has two halves: rows are pushed into it on the shard
/// that read them, where lateness is judged, and received on the shard that owns their key.
pub(crate) trait Keyed: Send {
    fn exchange(&self) -> Option<Exchange>;

    fn restore(&mut self, state: &State) -> Result<()>;

    fn push(&mut self, side: usize, rows: Rows, context: &mut Context<'_>) -> Result<()>;

    fn receive(&mut self, batch: &RecordBatch, context: &mut Context<'_>) -> Result<()>;

    /// Ends a step for the first half, and returns the time that it passes to the second.
    fn send(&mut self, sides: &[Time], context: &mut Context<'_>) -> Result<InputTime>;

    /// Ends a step for the second half, at the least of the times that all the shards have sent.
    fn advance(&mut self, time: &InputTime, context: &mut Context<'_>) -> Result<Emitted>;

    fn flush(&mut self, state: &mut State) -> Result<()>;

    fn memory_bytes(&self) -> usize;
}

pub(crate) struct Emitted {
    pub(crate) rows: Vec<Rows>,
    /// One for each column.
    pub(crate) watermarks: Vec<Timestamp>,
    /// It has more for the next step.
    pub(crate) pending: bool,
}

impl Tree {
    pub(crate) fn then(self, map: Map) -> Self {
        Self::Map(Box::new(self), map)
    }

    pub(super) fn process(&mut self, from: usize, records: &Records, context: &mut Context<'_>) -> Result<Vec<Rows>> {
        match self {
            Self::Scan { input, columns, times } if *input == from => Ok(vec![Rows::scan(records, columns, times)?]),
            Self::Scan { .. } => Ok(Vec::new()),
            Self::Map(input, map) => map.apply(input.process(from, records, context)?, context),
            Self::Keyed { operator, .. } if operator.exchange().is_some_and(|it| it.input == from) => {
                operator.receive(records.columns(), context).map(|()| Vec::new())
            }
            Self::Keyed { sides, operator } => {
                for (side, tree) in sides.iter_mut().enumerate() {
                    for rows in tree.process(from, records, context)? {
                        operator.push(side, rows, context)?;
                    }
                }
                Ok(Vec::new())
            }
        }
    }

    /// Ends a step. The watermarks of repartition outputs, and whether more is pending, go into `advance`.
    pub(super) fn advance(
        &mut self,
        inputs: &[InputTime],
        advance: &mut Advance,
        context: &mut Context<'_>,
    ) -> Result<(Vec<Rows>, Time)> {
        match self {
            Self::Scan { input, times, .. } => {
                let InputTime { watermarks, draining } = &inputs[*input];
                let watermarks =
                    times.iter().map(|time| time.map_or(Timestamp::MIN, |time| watermarks[time])).collect();
                Ok((Vec::new(), Time { watermarks, draining: *draining }))
            }
            Self::Map(input, map) => {
                let (rows, time) = input.advance(inputs, advance, context)?;
                Ok((map.apply(rows, context)?, map.time(time)))
            }
            Self::Keyed { sides, operator } => {
                let mut times = Vec::new();
                for (side, tree) in sides.iter_mut().enumerate() {
                    let (rows, time) = tree.advance(inputs, advance, context)?;
                    rows.into_iter().try_for_each(|rows| operator.push(side, rows, context))?;
                    times.push(time);
                }
                let mut time = operator.send(&times, context)?;
                if let Some(Exchange { input, output }) = operator.exchange() {
                    advance.watermarks[output] = std::mem::replace(&mut time, inputs[input].clone()).watermarks;
                }
                let Emitted { rows, watermarks, pending } = operator.advance(&time, context)?;
                advance.pending |= pending;
                Ok((rows, Time { watermarks, draining: time.draining && !pending }))
            }
        }
    }

    pub(super) fn each_keyed(&mut self, visit: &mut dyn FnMut(&mut dyn Keyed) -> Result<()>) -> Result<()> {
        match self {
            Self::Scan { .. } => Ok(()),
            Self::Map(input, _) => input.each_keyed(visit),
            Self::Keyed { sides, operator } => {
                sides.iter_mut().try_for_each(|side| side.each_keyed(visit))?;
                visit(operator.as_mut())
            }
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Scan { .. } => 0,
            Self::Map(input, _) => input.memory_bytes(),
            Self::Keyed { sides, operator } => {
                operator.memory_bytes() + sides.iter().map(Self::memory_bytes).sum::<usize>()
            }
        }
    }
}
