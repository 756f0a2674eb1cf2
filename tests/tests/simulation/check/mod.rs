//! The checker. It knows only what clients were told, and what they read.

mod compare;
mod ledger;
mod model;

use std::fmt;

pub use ledger::Ledger;
pub use model::results;
use stylus::Error;
use stylus_client::Error as LogError;

use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Lost,
    Duplicated,
    Reordered,
    /// A record was acknowledged, and cannot be read.
    NeverVisible,
    /// A record that a reader has seen is gone, or has changed.
    Withdrawn,
    /// A row that the model does not have.
    WrongTotal,
    DifferingStep,
    /// Something durable is not as it was written, though no fault here damages durable bytes.
    Damaged,
    /// A shard or a client was told that only a person can help.
    Refused,
    Stuck,
    Panic,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    detail: String,
}

impl Kind {
    pub fn because(self, detail: impl ToString) -> Finding {
        Finding { kind: self, detail: detail.to_string() }
    }
}

impl Finding {
    pub fn within(self, place: &str) -> Self {
        self.kind.because(format!("{place}: {}", self.detail))
    }

    /// Accepts the errors that starting again mends.
    pub fn unless_passing(error: Error) -> Result<(), Self> {
        match error {
            Error::Failed(_) | Error::Log(LogError::Failed(_) | LogError::Fenced { .. }) => Ok(()),
            Error::Log(LogError::Unreachable { .. } | LogError::Unknown { .. }) => Ok(()),
            error => Err(error.into()),
        }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Damaged(_) | Error::Log(LogError::Damaged(_)) => Kind::Damaged,
            Error::Log(LogError::PastEnd { .. } | LogError::NewLog { .. } | LogError::NoStream(_)) => Kind::Withdrawn,
            Error::Log(LogError::Expired { .. }) => Kind::Lost,
            _ => Kind::Refused,
        };
        kind.because(error)
    }
}

impl From<LogError> for Finding {
    fn from(error: LogError) -> Self {
        Error::from(error).into()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.detail)
    }
}

/// Calls again for as long as the error is a passing one.
pub async fn persist<T, E: Into<Error>, F: Future<Output = Result<T, E>>>(
    world: &World,
    mut call: impl FnMut() -> F,
) -> Result<T, Finding> {
    loop {
        match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => Finding::unless_passing(error.into())?,
        }
        world.pause(1..=100).await;
    }
}
