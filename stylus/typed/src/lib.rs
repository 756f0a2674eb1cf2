//! Write a node in Rust: implement [`Stateless`], [`Stateful`] or [`Monoid`], try it in a [`Harness`], and put
//! it in a [`Registry`]. `docs/rust.md` is the guide.
//!
//! A processor is read by serde from its node's `params`, and must be deterministic: recovery calls it again
//! for records that it has already seen.
//!
//! Nodes in Python and nodes that run a program share the engine under these traits, and so live here too.

mod engine;
mod error;
mod external;
mod function;
mod harness;
mod monoid;
mod out;
#[doc(hidden)]
pub mod plan;
mod registry;
mod state;
mod stateful;
mod stateless;
mod time;

pub use error::{Error, Result};
pub use harness::{Harness, Reject, check_laws};
pub use monoid::Monoid;
pub use out::Out;
pub use registry::Registry;
pub use state::{List, Map, State, Value};
pub use stateful::Stateful;
pub use stateless::Stateless;
pub use time::{Time, Window, span};
