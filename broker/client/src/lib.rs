//! The broker's record batches, native protocol and client.

pub mod access;
pub mod batch;
mod client;
pub mod clock;
mod error;
pub mod frame;
pub mod limits;
pub mod message;
pub mod network;
pub mod protocol;
pub mod tls;
mod units;
pub mod vitals;

pub use client::Client;
pub use error::Error;
pub use units::{Epoch, LogId, Offset, Timestamp};
