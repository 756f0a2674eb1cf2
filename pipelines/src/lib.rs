//! From a pipeline file to nodes that the runtime can run.
//!
//! [`file`] reads and checks the file, `sql` plans each query with DataFusion, the operators crate runs the
//! plans as ordinary processors, `code` plans the other nodes, and [`Pipeline`] joins them all into a graph.

mod code;
mod error;
pub mod file;
mod graph;
mod sink;
mod sql;
pub mod suggest;

pub use error::Error;
pub use graph::{Pipeline, PlannedNode};
pub use sql::adhoc;
