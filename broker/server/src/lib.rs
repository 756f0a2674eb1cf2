//! A durable log broker on one machine.
//!
//! [`store`] is the log itself: synchronous, and a function of the [`disk`] and the clock that it is handed.
//! [`Broker`] puts it behind the native protocol, and a [`gate`] before that.

mod blocking;
pub mod disk;
mod error;
pub mod gate;
mod limits;
mod options;
mod server;
pub mod store;

pub use blocking::Blocking;
pub use error::Error;
pub use options::Options;
pub use server::Broker;
