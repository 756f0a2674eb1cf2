//! What is wrong with a pipeline, and where.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A fault in a pipeline file. Nothing has been started.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    place: Place,
    message: String,
}

/// A line of a file.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) path: Arc<PathBuf>,
    /// From 1; 0 stands for the whole file.
    pub(crate) line: usize,
}

impl Place {
    pub(crate) fn whole(path: &Path) -> Self {
        Self { path: Arc::new(path.into()), line: 0 }
    }

    pub(crate) fn at_line(&self, line: usize) -> Self {
        Self { path: self.path.clone(), line }
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error { place: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.path.display()),
            line => write!(f, "{}:{line}", self.path.display()),
        }
    }
}
