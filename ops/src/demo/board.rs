//! The ranker's rows as a line for each window, with the leading tag of each topic.

use std::collections::BTreeMap;

use super::clock::time;
use super::trending::{HISTORY, TOPICS};
use anyhow::{Context, Result};
use serde_json::Value;

use super::screen::Style;

const CELL_WIDTH: usize = 20;
/// From this score a tag stands out.
const RISING: i64 = 200;

/// The best score and its tag, by window and topic, until every topic of the window has come.
#[derive(Default)]
pub(super) struct Board(BTreeMap<String, BTreeMap<String, (i64, String)>>);

impl Board {
    pub(super) fn heading() -> String {
        format!("window {}", TOPICS.map(|(topic, _)| format!("{topic:CELL_WIDTH$}")).concat().trim_end())
    }

    /// The lines that `rows` complete. The first hour has none: with no history, every tag seems to rise.
    pub(super) fn lines(&mut self, rows: &[Value]) -> Result<Vec<String>> {
        for row in rows {
            let text = |column: &str| row[column].as_str().map(str::to_owned);
            let parse = || Some((text("window_start")?, text("topic")?, row["score"].as_i64()?, text("tag")?));
            let (window, topic, score, tag) = parse().with_context(|| format!("unexpected result {row}"))?;
            let best = self.0.entry(window).or_default().entry(topic).or_default();
            if score > best.0 {
                *best = (score, tag);
            }
        }
        let complete = self.0.extract_if(.., |_, topics| topics.len() == TOPICS.len());
        let line = |(window, topics): (String, BTreeMap<_, _>)| {
            let cells: String = topics.into_values().map(cell).collect();
            format!("{}  {}", window.get(11..16).unwrap_or(&window), cells.trim_end())
        };
        Ok(complete.filter(|(window, _)| *window >= time(HISTORY)).map(line).collect())
    }
}

fn cell((score, tag): (i64, String)) -> String {
    let arrows = "▲".repeat((score / RISING).clamp(0, 3) as usize);
    let text = format!("{:CELL_WIDTH$}", format!("#{tag} ×{:.1} {arrows}", score as f64 / 100.0));
    if score >= RISING { Style::Green.paint(&text) } else { text }
}
