//! Why a call of a processor failed, and what follows from that.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What a processor returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Ends a call, and undoes all that it has emitted and changed. `?` makes a [reject](Self::reject) of any error.
#[derive(Debug)]
pub struct Error {
    pub(crate) kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Reject,
    Outage,
    /// No fault of the record, and the shard must stop.
    Fatal,
}

impl Error {
    /// The record is at fault. It goes to the node's rejects with this detail, and the node goes on.
    pub fn reject(detail: impl fmt::Display) -> Self {
        Self { kind: Kind::Reject, message: detail.to_string() }
    }

    /// Something that the processor needs is away for now. The shard waits and calls again, for as long as it takes.
    pub fn outage(detail: impl fmt::Display) -> Self {
        Self { kind: Kind::Outage, message: detail.to_string() }
    }

    pub(crate) fn fatal(detail: impl fmt::Display) -> Self {
        Self { kind: Kind::Fatal, message: detail.to_string() }
    }

    /// For state that its type cannot read. A reject would be the fate of every record of every older key.
    pub(crate) fn unfit(what: &str, cause: &rmp_serde::decode::Error) -> Self {
        Self::fatal(format!(
            "{what} does not fit its type: {cause}. Give it a type that reads what was stored, or drop the node's \
             state with `stylus reset`"
        ))
    }
}

// It is no `std::error::Error` itself, or this would overlap with `From<T> for T`.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::reject(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Makes a reject of a panic.
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::reject(format!("the processor panicked: {}", text.unwrap_or("no message"))))
    })
}

/// Sleeps before the next call, after `tries` earlier pauses for the same outage.
pub(crate) fn pause(outage: &Error, tries: u32) {
    let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(tries)).min(LONGEST_PAUSE);
    tracing::warn!("outage: {outage}; trying again in {}", humantime::format_duration(pause));
    std::thread::sleep(pause);
}
