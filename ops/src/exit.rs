//! How a command ends: 0 done, 1 failed, 2 wrong usage or file.

use std::io::Write;
use std::{fmt, io};

use stylus_client::Error::{Denied, Refused};

/// The status of a process that would fail in the same way if it were started again.
pub(crate) const REFUSED: u8 = 2;

/// The command line or the file is wrong.
#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// An error that exits with [`REFUSED`].
pub(crate) fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

/// Ends the process. An ordinary exit would run RocksDB's static destructors under threads that may still use them.
#[expect(unsafe_code, reason = "`_exit` has no safe wrapper")]
pub(crate) fn end(outcome: anyhow::Result<()>) -> ! {
    let status = status(outcome);
    let _ = io::stdout().flush();
    // SAFETY: it takes an integer and does not return.
    unsafe { libc::_exit(status.into()) }
}

/// Prints the error, if any.
fn status(outcome: anyhow::Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    crate::logging::fatal(&format!("{error:#}"));
    let is_refusal = error.is::<Usage>()
        || error.is::<stylus_pipelines::Error>()
        || matches!(error.downcast_ref(), Some(stylus::Error::Refused(_) | stylus::Error::Log(Refused(_) | Denied(_))))
        || matches!(error.downcast_ref(), Some(Refused(_) | Denied(_)));
    if is_refusal { REFUSED } else { 1 }
}

/// Prints a command's result. A reader that has stopped reading, as `head` does, is no error.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(anyhow::anyhow!("cannot print: {error}")),
        _ => Ok(()),
    }
}
