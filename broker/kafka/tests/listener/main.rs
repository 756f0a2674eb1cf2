//! The listener's tests, in one binary so that they link once. Those with real clients are in `tests/interop`.
#![allow(clippy::unwrap_used)]

mod access;
mod consume;
#[path = "../../../../tests/src/fuzz/kafka/mod.rs"]
mod fuzz;
mod groups;
mod hostile;
mod offsets;
mod produce;
mod rig;
mod topics;
mod versions;
