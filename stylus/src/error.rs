//! Why a shard stops. A bad record is never one of these: it becomes a reject.

use std::path::Path;

/// A result whose error stops the shard.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each kind is named for what the caller should do next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The log refused or failed. Starting again may help.
    #[error(transparent)]
    Log(#[from] stylus_client::Error),
    /// A disk or the store failed. Starting again may help.
    #[error("{0}")]
    Failed(String),
    /// Stored bytes are not what was written. Another copy may be whole.
    #[error("{0}")]
    Damaged(String),
    /// Going on would lose or corrupt results, and starting again will not help. The message says
    /// what a person can do.
    #[error("{0}")]
    Refused(String),
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Names the action and the file in an I/O error.
pub(crate) fn failed<'a, E: std::fmt::Display>(action: &'a str, path: &'a Path) -> impl FnOnce(E) -> Error + 'a {
    move |cause| Error::Failed(format!("cannot {action} {}: {cause}", path.display()))
}
