//! Files into streams, and streams out again.

mod bar;
pub(crate) mod grid;
pub(crate) mod load;
pub(crate) mod mirror;
pub(crate) mod origin;
mod partition;
mod progress;
mod read;
pub(crate) mod tail;
