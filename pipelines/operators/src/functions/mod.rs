//! What our own SQL functions do for each row.

pub mod convert;
pub mod json;
pub mod step;
