//! The progress bar of a long load, if standard error is a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use tokio::time::Instant;

use crate::monitor::table::{count, span};

/// A shorter load needs none.
const FIRST_AFTER: Duration = Duration::from_secs(1);
const EVERY: Duration = Duration::from_millis(200);
const WIDTH: usize = 20;
const ERASE: &str = "\x1b[K";

pub(crate) struct Bar {
    /// Of each input; none for a pipe.
    sizes: Vec<Option<u64>>,
    /// The present input, and how much of it has been read.
    place: (usize, u64),
    records: u64,
    started: Instant,
    /// None if it is never drawn.
    due: Option<Instant>,
    is_shown: bool,
}

impl Bar {
    pub(crate) fn new(sizes: Vec<Option<u64>>) -> Self {
        // It would get in the way of someone who is typing records.
        let is_typed = sizes.contains(&None) && io::stdin().is_terminal();
        let started = Instant::now();
        let due =
            (io::stderr().is_terminal() && !is_typed && !crate::logging::is_json()).then(|| started + FIRST_AFTER);
        Self { sizes, place: (0, 0), records: 0, started, due, is_shown: false }
    }

    pub(crate) fn advance(&mut self, input: usize, taken: u64, records: u64) {
        self.place = (input, taken);
        self.records += records;
    }

    pub(crate) fn draw(&mut self) {
        if self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let read = self.sizes.iter().take(self.place.0).flatten().sum::<u64>() + self.place.1;
        let share = self.sizes.iter().copied().sum::<Option<u64>>().map(|all| read as f64 / all.max(1) as f64);
        // The cursor is left at the start, so that what another process logs goes over the bar.
        show(&format!("{}{ERASE}\r", text(share, self.records, self.started.elapsed())));
        (self.due, self.is_shown) = (Some(Instant::now() + EVERY), true);
    }

    /// Makes way for a line of the log.
    pub(super) fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            show(ERASE);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}

fn show(text: &str) {
    // A terminal that has gone is no reason to stop a load.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn text(share: Option<f64>, records: u64, elapsed: Duration) -> String {
    let (records, seconds) = (count(records, "record"), elapsed.as_secs_f64());
    let Some(share) = share.map(|share| share.clamp(1e-6, 1.0)) else {
        return format!("{records} in {}", span(seconds));
    };
    let filled = "#".repeat((share * WIDTH as f64) as usize);
    format!("[{filled:WIDTH$}] {:3.0}%  {records}, {} left", (share * 100.0).floor(), span(seconds / share - seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_a_share_and_a_pipe_only_a_count() {
        let elapsed = Duration::from_secs(10);
        assert_eq!(text(Some(0.25), 500, elapsed), "[#####               ]  25%  500 records, 30.0s left");
        assert_eq!(text(Some(1.5), 1, elapsed), "[####################] 100%  1 record, 0.0s left");
        assert_eq!(text(None, 500, elapsed), "500 records in 10.0s");
    }
}
