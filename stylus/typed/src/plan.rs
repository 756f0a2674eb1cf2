//! How the planner makes a node's processor. Public only for it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use stylus::node::Node;
use stylus::processor::Processor;
use stylus::schema::Column;

use crate::engine::adapter::Adapter;
use crate::engine::driver::Driver;
pub use crate::engine::input::Shape;
use crate::engine::{Encoding, Operator, key_type, totals};
pub use crate::external::{Batch, Command, Python};
use crate::external::{command, python};
pub use crate::function::Function;
use crate::{Monoid, Registry, Result, Stateful, Stateless, stateful, stateless};

/// What the pipeline file says of a node that is not SQL.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// The node's inputs from outside. Its repartition stream comes after them.
    pub inputs: Vec<Inlet>,
    /// The node's results and then its other outputs. Its repartition stream comes after them.
    pub outputs: Vec<Outlet>,
    /// Whether keys are shared out through a repartition stream.
    pub repartitions: bool,
    /// For a stateful node: records wait for the watermark, and are taken in the order of their times.
    pub is_in_time_order: bool,
    /// For a stateful node.
    pub ttl: Option<Duration>,
    /// For a monoid.
    pub window: Option<Duration>,
}

/// An input.
#[derive(Clone, Debug, Default)]
pub struct Inlet {
    /// As the file names it.
    pub name: String,
    /// How many of its columns make up a record. The time of the append may follow them.
    pub fields: usize,
}

/// An output.
#[derive(Clone, Debug, Default)]
pub struct Outlet {
    /// Empty for the node's results.
    pub name: String,
    /// The column that holds event time.
    pub time: Option<Column>,
    /// How far that may trail the record, timer or window that gives the result.
    pub lateness: Duration,
}

/// What a processor keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing.
    Stateless,
    /// State and timers by key.
    Stateful,
    /// Totals by window and key.
    Monoid,
}

/// A processor in a [`Registry`].
#[derive(Clone, Copy)]
pub struct Registered {
    /// What it keeps.
    pub kind: Kind,
    /// The shape of its `params`.
    pub parameters: Shape,
    /// The shape of its records.
    pub input: Shape,
    /// Why it can read no record of the input at an index, which has these columns; none if it may.
    pub misfit: fn(usize, &[Column]) -> Option<String>,
    /// Makes it from its `params`.
    pub build: fn(&serde_json::Value) -> Result<Program>,
}

type Make = dyn Fn(&Spec) -> Box<dyn Operator> + Send + Sync;

/// A user's logic, in any language.
#[derive(Clone)]
pub struct Program {
    pub(crate) kind: Kind,
    pub(crate) encoding: Encoding,
    /// Each result is known to follow from one record, so a late record's results can be passed on as late.
    pub(crate) has_lineage: bool,
    key_type: Option<String>,
    pub(crate) make: Arc<Make>,
}

/// The processors of `registry`, by name.
pub fn processors(registry: &Registry) -> impl Iterator<Item = (&str, Registered)> {
    registry.processors.iter().map(|(name, registered)| (name.as_str(), *registered))
}

/// The functions of `registry`, by name.
pub fn functions(registry: &Registry) -> impl Iterator<Item = (&str, &Function)> {
    registry.functions.iter().map(|(name, function)| (name.as_str(), function))
}

/// A name that `registry` was given twice.
pub fn registered_twice(registry: &Registry) -> Option<&str> {
    registry.twice.as_deref()
}

/// Stands for `text` in a node's definition, which is stored where a secret should not be.
pub fn fingerprint(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

impl Program {
    fn new(kind: Kind, encoding: Encoding, make: impl Fn(&Spec) -> Box<dyn Operator> + Send + Sync + 'static) -> Self {
        Self { kind, encoding, has_lineage: true, key_type: None, make: Arc::new(make) }
    }

    fn keyed_by<K: DeserializeOwned>(self) -> Self {
        Self { key_type: Some(key_type::of::<K>()), ..self }
    }

    pub(crate) fn stateless<P: Stateless>(processor: P) -> Self {
        let processor = Arc::new(processor);
        Self::new(Kind::Stateless, Encoding::MessagePack, move |spec| stateless::operator(processor.clone(), spec))
    }

    pub(crate) fn stateful<P: Stateful>(processor: P) -> Self {
        let processor = Arc::new(processor);
        Self::new(Kind::Stateful, Encoding::MessagePack, move |spec| stateful::operator(processor.clone(), spec))
            .keyed_by::<P::Key>()
    }

    pub(crate) fn monoid<P: Monoid>(processor: P) -> Self {
        let processor = Arc::new(processor);
        Self::new(Kind::Monoid, Encoding::MessagePack, move |spec| totals::operator(processor.clone(), spec))
            .keyed_by::<P::Key>()
    }

    /// A Python script.
    pub fn python(script: Python) -> Self {
        let kind = if script.key_by.is_empty() { Kind::Stateless } else { Kind::Stateful };
        Self::new(kind, Encoding::Json, move |spec| python::operator(script.clone(), spec))
    }

    /// A program that reads and writes JSON Lines.
    pub fn command(program: Command) -> Self {
        let make = move |spec: &Spec| command::operator(program.clone(), spec);
        Self { has_lineage: false, ..Self::new(Kind::Stateless, Encoding::Json, make) }
    }

    /// What it keeps.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How a Rust processor's keys are stored, in words that stay the same while the stored keys do.
    pub fn key_type(&self) -> Option<&str> {
        self.key_type.as_deref()
    }

    /// A new processor for one shard of `node`.
    pub fn processor(&self, spec: &Spec, node: &Node) -> Box<dyn Processor> {
        Box::new(Adapter::new(Driver::new(self, spec), self.encoding, spec, node))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
