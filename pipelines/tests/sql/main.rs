//! SQL nodes, run as real shards in this process.
//!
//! [`properties`] compares each stateful operator with a [`model`] on seeded random input, and [`golden`] holds
//! queries with their answers. `STYLUS_SEEDS=500` tries that many seeds of each property; `STYLUS_SEED=7` tries one.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod golden;
mod harness;
mod model;
mod properties;
