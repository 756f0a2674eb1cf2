//! Processors that remember nothing.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::results::Results;
use crate::engine::{Arrival, Host, Operator, Parcel, input};
use crate::plan::Spec;
use crate::{Out, Result};

/// Turns each record into any number of results, as soon as it is read.
pub trait Stateless: Send + Sync + 'static {
    /// A struct of the input's columns, or an enum with a variant for each of the node's `inputs`, in order.
    type Input: DeserializeOwned;
    /// A result.
    type Output: Serialize;

    /// Takes one record.
    fn process(&self, input: Self::Input, out: &mut Out<'_, Self::Output>) -> Result;
}

struct Mapper<P> {
    processor: Arc<P>,
    results: Results,
}

pub(crate) fn operator<P: Stateless>(processor: Arc<P>, spec: &Spec) -> Box<dyn Operator> {
    Box::new(Mapper { processor, results: Results::new(spec) })
}

impl<P: Stateless> Operator for Mapper<P> {
    fn take(&mut self, arrivals: &[Arrival<'_>], _: &mut Vec<Parcel>, host: &mut dyn Host) -> stylus::Result<()> {
        arrivals.iter().try_for_each(|arrival| {
            self.results.map(arrival, host, |results| {
                self.processor.process(input::read(arrival.input, arrival.record)?, &mut Out::new(results))
            })
        })
    }
}
