//! Processors with state and timers for each key.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::keyed::{Keyed, Logic};
use crate::engine::results::Results;
use crate::engine::{Arrival, Operator, input};
use crate::plan::Spec;
use crate::{Error, Out, Result, State};

/// Keeps [`State`] for each key. All of a key's records reach one shard, however the inputs are partitioned.
pub trait Stateful: Send + Sync + 'static {
    /// A struct of the input's columns, or an enum with a variant for each of the node's `inputs`, in order.
    type Input: DeserializeOwned;
    /// Two keys are the same if they serialise the same.
    type Key: Serialize + DeserializeOwned;
    /// A result.
    type Output: Serialize;

    /// Whose a record is.
    fn key(&self, input: &Self::Input) -> Self::Key;

    /// Takes one record, with the state of its key.
    fn process(&self, input: Self::Input, state: &mut State<'_>, out: &mut Out<'_, Self::Output>) -> Result;

    /// Called for a timer that the key has [set](State::set_timer). [`State::time`] says which.
    fn on_timer(&self, _key: Self::Key, _state: &mut State<'_>, _out: &mut Out<'_, Self::Output>) -> Result {
        Err(Error::reject("the processor has set a timer, and has no `on_timer`"))
    }
}

struct Typed<P>(Arc<P>);

pub(crate) fn operator<P: Stateful>(processor: Arc<P>, spec: &Spec) -> Box<dyn Operator> {
    Box::new(Keyed::new(Box::new(Typed(processor)), spec))
}

impl<P: Stateful> Logic for Typed<P> {
    fn key(&self, arrival: &Arrival<'_>) -> Result<Vec<u8>> {
        input::key(&self.0.key(&input::read(arrival.input, arrival.record)?))
    }

    fn call(&mut self, key: &[u8], record: Option<(usize, &[u8])>, state: &mut State<'_>, to: &mut Results) -> Result {
        match record {
            Some((from, record)) => self.0.process(input::read(from, record)?, state, &mut Out::new(to)),
            None => self.0.on_timer(rmp_serde::from_slice(key)?, state, &mut Out::new(to)),
        }
    }
}
