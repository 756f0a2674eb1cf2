//! The processes of a run, and the faulty things that they stand on.

pub mod broker;
mod disk;
pub mod network;
pub mod producer;
pub mod reader;
pub mod shard;
pub mod store;
