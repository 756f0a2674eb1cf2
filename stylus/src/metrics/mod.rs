//! Measurements, and their form for Prometheus.

mod figures;
mod sheet;

pub use figures::{Figures, STEP_BOUNDS};
pub use sheet::{Labels, Sheet};
