//! Each format, as bytes in and records out. They are one binary, so that they link once.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod following;
mod guesses;
mod json;
mod limits;
mod logs;
mod msgpack;
mod parquet;
mod resuming;
mod rig;
mod tables;
