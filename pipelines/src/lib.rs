//! From a pipeline file to nodes that the runtime can run.
//!
//! [`file`] reads and checks the file, `sql` plans each query with DataFusion, the operators crate runs the
//! plans as ordinary processors, and [`Pipeline`] joins the nodes into a graph.

mod error;
pub mod file;
mod graph;
mod sql;
pub mod suggest;

pub use error::Error;
pub use graph::{Pipeline, PlannedNode};
