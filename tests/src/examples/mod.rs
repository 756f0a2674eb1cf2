//! For each pipeline in `pipelines/examples`: seeded input, and a naive model of the answer.

pub mod log_merge;

use stylus_ops::demo::clock::window_start;
pub use stylus_ops::demo::clock::{MINUTE, time};
pub use stylus_ops::demo::trending;

/// Records as JSON Lines.
pub fn lines(records: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}
