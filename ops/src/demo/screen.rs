//! Styles for the terminal. Lines only scroll, so the output reads as well from a file.

use std::io::IsTerminal;

/// The number of an ANSI style.
#[derive(Clone, Copy)]
pub(super) enum Style {
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Style {
    pub(super) fn paint(self, text: &str) -> String {
        let wanted = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        if wanted { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_owned() }
    }

    pub(super) fn say(self, line: &str) -> anyhow::Result<()> {
        say(&self.paint(line))
    }
}

pub(super) fn say(line: &str) -> anyhow::Result<()> {
    crate::exit::print(&format!("{line}\n"))
}
