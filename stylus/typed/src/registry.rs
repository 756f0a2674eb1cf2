//! The processors and functions that a binary offers its pipeline files.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::engine::input::{self, Shape};
use crate::function::{Function, SqlFunction};
use crate::plan::{Kind, Program, Registered};
use crate::{Monoid, Stateful, Stateless};

/// Gives processors and functions their names. Hand it to `stylus_ops::main_with`.
///
/// A node's processor is deserialised from its `params`. That happens in every command that reads the pipeline
/// file, so anything slow, such as a connection, should wait for the first record.
#[derive(Clone, Default)]
pub struct Registry {
    pub(crate) processors: BTreeMap<String, Registered>,
    pub(crate) functions: BTreeMap<String, Function>,
    /// A name that was given twice.
    pub(crate) twice: Option<String>,
}

impl Registry {
    /// One with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets a node say `processor = "name"` for `P`.
    #[must_use]
    pub fn stateless<P: Stateless + DeserializeOwned>(self, name: &str) -> Self {
        let build = |params: &_| input::parameters::<P>(params).map(Program::stateless);
        self.processor(name, Registered::of::<P, P::Input>(Kind::Stateless, build))
    }

    /// Lets a node say `processor = "name"` for `P`.
    #[must_use]
    pub fn stateful<P: Stateful + DeserializeOwned>(self, name: &str) -> Self {
        let build = |params: &_| input::parameters::<P>(params).map(Program::stateful);
        self.processor(name, Registered::of::<P, P::Input>(Kind::Stateful, build))
    }

    /// Lets a node say `processor = "name"` for `P`.
    #[must_use]
    pub fn monoid<P: Monoid + DeserializeOwned>(self, name: &str) -> Self {
        let build = |params: &_| input::parameters::<P>(params).map(Program::monoid);
        self.processor(name, Registered::of::<P, P::Input>(Kind::Monoid, build))
    }

    /// Lets queries call `function`, in place of any built-in one of that name. It takes one to four arguments and
    /// returns a [`Result`](crate::Result). Each is a `String`, `i64`, `f64`, `bool` or [`Time`](crate::Time), or an
    /// `Option` of one. A null for an argument that is no `Option` gives null without a call.
    #[must_use]
    pub fn function<Arguments>(mut self, name: &str, function: impl SqlFunction<Arguments>) -> Self {
        // SQL folds names that are not quoted to lower case.
        if self.functions.insert(name.to_lowercase(), function.erased()).is_some() {
            self.twice = Some(name.into());
        }
        self
    }

    fn processor(mut self, name: &str, registered: Registered) -> Self {
        if self.processors.insert(name.into(), registered).is_some() {
            self.twice = Some(name.into());
        }
        self
    }
}

impl Registered {
    fn of<P: DeserializeOwned, I: DeserializeOwned>(
        kind: Kind,
        build: fn(&serde_json::Value) -> crate::Result<Program>,
    ) -> Self {
        Self { kind, parameters: Shape::of::<P>(), input: Shape::of::<I>(), misfit: input::misfit::<I>, build }
    }
}
