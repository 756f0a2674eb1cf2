//! What the tests share. Unlike the harness, it panics on any surprise.

pub mod events;
pub mod model;
pub mod pipeline;
pub mod project;
pub mod rows;
pub mod s3;
pub mod services;
pub mod terminal;
