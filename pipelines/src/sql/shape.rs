//! What the planner knows of a column beyond its Arrow type.

use crate::operators::window::Bound;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// Text that holds a JSON value, and is written as that value.
    Json,
    /// It is never null and has a watermark.
    Time,
    /// A time that is the start or the end of a window.
    Window {
        bound: Bound,
        /// Shared by the start and the end of the same windows.
        pair: String,
    },
}

impl Role {
    pub(crate) fn is_time(&self) -> bool {
        matches!(self, Self::Time | Self::Window { .. })
    }
}
