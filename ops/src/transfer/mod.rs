//! JSON Lines into streams and out of them.

mod lines;
pub(crate) mod load;
pub(crate) mod mirror;
mod partition;
mod progress;
pub(crate) mod tail;
