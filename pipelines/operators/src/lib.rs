//! Streaming operators, and the processor that runs a tree of them. They use only what the runtime
//! offers every processor.
//!
//! They are a crate of their own so that they can be optimised and the planner need not be.

#![expect(missing_docs, reason = "public only for the planner")]

pub mod functions;
pub mod groups;
pub mod join;
pub mod keyed;
pub mod map;
pub mod packed;
pub mod rank;
mod rows;
mod show;
mod tree;
pub mod window;

use datafusion_common::DataFusionError;
use rows::Rows;
use stylus::node::Output;
use stylus::processor::{Advance, Context, Heir, InputTime, Processor, Records, See};
use stylus::state::State;
use stylus::{Result, Timestamp};
pub use tree::{Operator, Tree};

/// The index of the node's results among its outputs.
const RESULTS: usize = 0;

pub struct SqlProcessor {
    tree: Tree,
    /// The results' time columns.
    times: Vec<usize>,
    outputs: usize,
    /// The calls so far in this step, so that each draws other random numbers.
    calls: u64,
}

impl SqlProcessor {
    pub fn new(tree: Tree, outputs: &[Output]) -> Self {
        let Output { columns, times, .. } = &outputs[RESULTS];
        let times = times.iter().filter_map(|time| columns.iter().position(|column| column.name == *time)).collect();
        Self { tree, times, outputs: outputs.len(), calls: 0 }
    }

    fn enter(&mut self, context: &Context<'_>) {
        self.calls += 1;
        functions::step::set(context.clock, context.seed ^ self.calls.wrapping_mul(0xd6e8_feb8_6659_fd93));
    }

    fn emit(&self, results: Vec<Rows>, context: &mut Context<'_>) -> Result<()> {
        results.iter().try_for_each(|rows| context.emit(RESULTS, &rows.batch, rows.lineage(&self.times).as_ref()))
    }
}

impl Processor for SqlProcessor {
    fn restore(&mut self, state: &State) -> Result<()> {
        self.tree.restore(state)
    }

    fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        self.tree.show(state, see)
    }

    fn process(&mut self, input: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        self.enter(context);
        let results = self.tree.process(input, records, context)?;
        self.emit(results, context)
    }

    fn advance(&mut self, inputs: &[InputTime], context: &mut Context<'_>) -> Result<Advance> {
        self.enter(context);
        self.calls = 0;
        let mut advance = Advance { watermarks: vec![Vec::new(); self.outputs], pending: false };
        let (results, time) = self.tree.advance(inputs, &mut advance, context)?;
        self.emit(results, context)?;
        advance.watermarks[RESULTS] =
            self.times.iter().map(|&column| time.watermarks[column]).collect::<Vec<Timestamp>>();
        Ok(advance)
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.tree.flush(state)
    }

    fn memory_bytes(&self) -> usize {
        self.tree.memory_bytes()
    }

    fn heir(&mut self) -> Option<&mut dyn Heir> {
        Some(&mut self.tree)
    }
}

/// An error from DataFusion that is no single row's fault.
fn failed(error: DataFusionError) -> stylus::Error {
    stylus::Error::Failed(error.strip_backtrace())
}
