//! Where a processor leaves its results.

use std::marker::PhantomData;

use serde::Serialize;

use crate::Result;
use crate::engine::results::Results;

/// Takes the results of one call. They count only if the call succeeds. Each must serialise as a JSON object.
pub struct Out<'a, T> {
    results: &'a mut Results,
    output: PhantomData<fn(T)>,
}

impl<'a, T: Serialize> Out<'a, T> {
    pub(crate) fn new(results: &'a mut Results) -> Self {
        Self { results, output: PhantomData }
    }

    /// Writes to the stream of the node's own name.
    pub fn emit(&mut self, result: T) -> Result {
        self.emit_to("", result)
    }

    /// Writes to the stream `NODE.output`, which the node must declare under `outputs`.
    pub fn emit_to(&mut self, output: &str, result: impl Serialize) -> Result {
        self.results.add(output, |bytes| Ok(serde_json::to_writer(bytes, &result)?))
    }
}
