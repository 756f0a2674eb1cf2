//! Checkpoints: a shard's state at one acknowledged step, on its own disk and in the store.
//!
//! A checkpoint is a set of RocksDB files and a manifest, which is written last and names each file
//! with its hash. Nothing is used before it has been checked against the manifest.

pub(crate) mod local;
pub(crate) mod manifest;
pub(crate) mod remote;
mod store;

pub use store::Store;
