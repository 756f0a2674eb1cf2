//! Files into streams, and streams out again.

pub(crate) mod bar;
pub(crate) mod grid;
pub(crate) mod journal;
mod layout;
pub(crate) mod load;
pub(crate) mod mirror;
pub(crate) mod origin;
pub(crate) mod partition;
pub(crate) mod print;
mod progress;
pub(crate) mod read;
pub(crate) mod tail;
