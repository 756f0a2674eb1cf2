//! JSON Lines onto standard output: as they are, or as a table.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;

use super::grid::Grid;

pub(crate) struct Printer(Option<Grid>);

impl Printer {
    /// With neither flag, a terminal gets a table.
    pub(crate) fn new(json: bool, table: bool) -> Self {
        Self((table || !json && io::stdout().is_terminal()).then(Grid::default))
    }

    pub(crate) fn print(&mut self, lines: Vec<u8>) -> anyhow::Result<()> {
        let lines = self.0.as_mut().map(|grid| grid.render(&lines).into_bytes()).unwrap_or(lines);
        let mut out = io::stdout().lock();
        out.write_all(&lines).and_then(|()| out.flush()).context("cannot print")
    }
}

/// A reader that has had enough, as `head` does, is no error.
pub(crate) fn unless_closed(error: anyhow::Error) -> anyhow::Result<()> {
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) { Ok(()) } else { Err(error) }
}
