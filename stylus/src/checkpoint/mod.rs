//! Checkpoints: a shard's state at one acknowledged step, on its own disk and in the store.
//!
//! A checkpoint is a set of RocksDB files and a manifest, which is written last and names each file
//! with its hash. Nothing is used before it has been checked against the manifest.

mod cleanup;
mod cloud;
mod history;
mod inspect;
pub(crate) mod local;
mod location;
pub(crate) mod manifest;
mod measure;
pub(crate) mod remote;
mod secrets;
pub(crate) mod shelf;
pub(crate) mod stamp;
pub(crate) mod standing;
mod store;
mod upload;

pub use inspect::{Found, on_disk, on_server, uploaded};
pub use location::Location;
pub use standing::Standing;
pub use store::Store;
