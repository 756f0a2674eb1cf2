//! The engine with no log around it, for a [task](crate::shard::task).

use super::{Cut, Engine, Piece, decode_piece, split};
use crate::journal::{Entry, Step};
use crate::processor::Processor;
use crate::shard::cutter::Range;
use crate::shard::task::{Decoding, Task};
use crate::state::State;
use crate::{Epoch, Result};

impl Engine {
    /// An engine for `task`, whose `state` stands at the step of `last`.
    pub(in crate::shard) fn alone(
        task: &Task,
        mut processor: Box<dyn Processor>,
        state: State,
        last: Entry,
    ) -> Result<Self> {
        processor.restore(&state)?;
        Ok(Self {
            node: task.node.clone(),
            shard: task.shard,
            epoch: Epoch::default(),
            processor,
            state,
            memory_limit_bytes: task.budget.processor_bytes(),
            step_limit_bytes: task.budget.made_bytes(),
            last,
            flushed: true,
            differing: 0,
        })
    }
}

impl Cut {
    /// Starts decoding, with one of `inputs` for each of the node's.
    pub(in crate::shard) fn alone(task: &Task, inputs: &[Decoding], step: Step, ranges: Vec<Range>) -> Self {
        let decoding = |range: Range| {
            let how = inputs[range.input].clone();
            task.workers.run_on_free_core(move || {
                let decoded = decode_piece(&how.input, &range.batches)?.into_iter().map(|it| how.confine(it));
                Ok(Piece { decoded: decoded.collect::<Result<_>>()?, range })
            })
        };
        let pieces = ranges.into_iter().flat_map(|range| split(inputs[range.input].input.split_bytes(), range));
        Self { step, pieces: pieces.map(decoding).collect() }
    }
}
