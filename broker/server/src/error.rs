//! Why a broker cannot start, or has stopped.

/// Why a broker cannot start, or has stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Another broker has the folder. Use that one, or wait for it to end.
    #[error("another broker is using the data folder; stop it, or choose another folder")]
    Locked,
    /// Acknowledged data is not as it was written. Nothing has been cut or deleted.
    #[error("{file} is damaged at byte {position}: {fault}; check the disk, stop the broker and run `stylus verify`")]
    Damaged {
        /// The file's path.
        file: String,
        /// Where the damaged part begins.
        position: u64,
        /// What is wrong there.
        fault: String,
    },
    /// A newer release wrote the folder.
    #[error("{file} is in version {version} of its format, which this release cannot read; run a newer release")]
    Newer {
        /// The file's path.
        file: String,
        /// The version found.
        version: u8,
    },
    /// The disk has no room for a write, of which nothing is left. Later ones may succeed.
    #[error("the broker's disk is full: it cannot write {file}: {cause}; free some space, or shorten a retention")]
    Full {
        /// The file's path.
        file: String,
        /// What the operating system said.
        cause: String,
    },
    /// The disk refused an operation.
    #[error("the broker cannot {action} {file}: {cause}; check the disk's space and permissions, then restart it")]
    Failed {
        /// A verb.
        action: &'static str,
        /// The file's path.
        file: String,
        /// What the operating system said.
        cause: String,
    },
}

impl Error {
    /// For a write that can no longer be taken back, where a lack of space is a failure like any other.
    pub(crate) fn past_undoing(self) -> Self {
        match self {
            Self::Full { file, cause } => Self::Failed { action: "write", file, cause },
            other => other,
        }
    }
}

impl From<Error> for stylus_client::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged { .. } | Error::Newer { .. } => Self::Damaged(error.to_string()),
            Error::Full { .. } => Self::Full(error.to_string()),
            Error::Locked | Error::Failed { .. } => Self::Failed(error.to_string()),
        }
    }
}
