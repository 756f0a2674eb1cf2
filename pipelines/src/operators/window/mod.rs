//! Totals over windows of event time.

mod bounds;
mod pane;
mod tumble;

pub(crate) use bounds::{Bound, DAY_MICROS, Side, Windows};
pub(crate) use tumble::Tumble;
