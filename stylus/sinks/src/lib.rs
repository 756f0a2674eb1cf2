//! Sinks: nodes that deliver streams to somewhere outside the log.
//!
//! [`run`] is one shard of such a node. It owns the journal, the fetching, the drains and the waiting out of
//! outages, and hands records to a [`Destination`]. [`files`], [`postgres`] and [`webhook`] are the built-in ones.

mod context;
mod destination;
pub mod files;
mod held;
pub mod postgres;
mod records;
mod shard;
mod tls;
pub mod webhook;

pub use context::Context;
pub use destination::{Destination, Positions, Resume, Sink, Step};
pub use held::Batching;
pub use records::{Records, Rejects, Rows, shared_columns};
pub use shard::{Rescale, reset, run};
