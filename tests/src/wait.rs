//! Waiting on a condition, never for a fixed time.

use std::io;
use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// A look can cost a process, so a long wait looks less often.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Calls `look` until it finds something. `what` completes the error's "gave up waiting for".
pub fn until_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> io::Result<T> {
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        if start.elapsed() > PATIENCE {
            return Err(io::Error::new(io::ErrorKind::TimedOut, format!("gave up waiting for {what}")));
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Calls `holds` until it is true.
pub fn until(what: &str, mut holds: impl FnMut() -> bool) -> io::Result<()> {
    until_some(what, || holds().then_some(()))
}
