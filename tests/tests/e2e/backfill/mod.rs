//! `stylus backfill`, against live runs of the same pipelines.

mod cases;
mod local;
mod machine;
mod resume;
mod spark;
