//! The node runtime. A [`node::Node`] says what to read and write, a [`processor::Processor`] turns
//! the one into the other, and [`shard::Shard`] runs it in steps, exactly once.
//!
//! Each step commits its output together with a [`journal`] entry that says how to repeat it. State
//! is checkpointed now and then, off the path of results; recovery opens a checkpoint and repeats the
//! later steps with their output muted.

pub mod brokers;
pub mod budget;
pub mod checkpoint;
pub mod codec;
pub mod confidence;
#[doc(hidden)]
pub mod doors;
pub mod drain;
mod error;
pub mod journal;
pub mod key_group;
pub mod log;
pub mod metrics;
pub mod node;
pub mod processor;
pub mod reject;
pub mod rescale;
pub mod schema;
pub mod secrets;
pub mod semantics;
pub mod shard;
pub mod state;
mod time;
pub mod versioned;
pub mod workers;

pub use error::{Error, Result};
pub use stylus_client::{Epoch, LogId, Offset, Timestamp};
pub use time::of_partition;
