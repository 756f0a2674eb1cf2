//! Totals over windows of event time, and running totals.

mod bounds;
mod fixed;
mod pane;
mod running;
mod session;
mod span;

pub use bounds::{Bound, DAY_MICROS, Follower, Side, Windows};
pub use fixed::{Assignment, FixedWindows};
pub use running::RunningTotals;
pub use session::{Emission, Sessions};
