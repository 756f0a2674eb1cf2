//! Serves the broker's streams to Kafka clients. A stream is a topic, and the broker is a cluster of one.
//!
//! Once `sasl` has let a client in, its `connection` reads frames within a `budget`, `wire` checks and decodes them, and
//! `api` has an answer for each kind of request. `records` turns batches into what is stored and back, and `group`
//! coordinates consumer groups.

mod address;
mod api;
mod budget;
mod connection;
mod fault;
mod group;
mod limits;
mod listener;
mod records;
mod sasl;
mod settings;
mod wire;

pub use address::Address;
/// The protocol's messages, in the release that the listener speaks, for tests that write requests.
pub use kafka_protocol as protocol;
pub use listener::Listener;
