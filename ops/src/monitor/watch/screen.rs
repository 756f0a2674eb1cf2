//! The text of a frame. It changes no mode of the terminal, so there is nothing to put back, however the command ends.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::node::Node;
use crate::monitor::table::{size, span};

/// Each with its rank: a narrow terminal keeps the lowest. The first two are words, and the rest figures.
const COLUMNS: [(&str, u8); 10] = [
    ("NODE", 0),
    ("STATE", 2),
    ("IN/S", 4),
    ("OUT/S", 5),
    ("LAG", 1),
    ("BEHIND", 3),
    ("BUSY", 6),
    ("WATERMARK", 7),
    ("REJECTS", 8),
    ("SIZE", 9),
];
const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub(super) struct Size {
    columns: usize,
    rows: usize,
}

impl Size {
    /// None if standard output is no terminal, or one that cannot move its cursor.
    pub(super) fn of_terminal() -> Option<Self> {
        let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
        let or = |told: u16, usual| if told == 0 { usual } else { told.into() };
        let size = Self { columns: or(size.ws_col, 80), rows: or(size.ws_row, 24) };
        std::env::var_os("TERM").is_none_or(|name| name != "dumb").then_some(size)
    }
}

/// The sentences come first, the worst on top, as a low terminal loses the last lines.
pub(super) fn frame(pipeline: &str, nodes: &[Node], terminal: Option<Size>) -> String {
    let mut troubled: Vec<_> = nodes.iter().filter_map(|node| Some((node, node.trouble()?))).collect();
    let excess = |node: &Node| if node.is_removed { 0.0 } else { node.lag_seconds - node.batching_seconds };
    troubled.sort_by(|(one, _), (other, _)| excess(other).total_cmp(&excess(one)));
    let bottleneck = troubled.first().map(|(node, _)| *node).filter(|node| node.is_behind()).map(|node| &node.name);
    let title = match bottleneck {
        Some(name) => format!("{pipeline}: the bottleneck is {name}"),
        None if troubled.is_empty() => format!("{pipeline}: every node keeps up"),
        None => format!("{pipeline}: no node is behind"),
    };
    let sentences = [title].into_iter().chain(troubled.into_iter().map(|(_, trouble)| trouble));
    let mut lines: Vec<_> = sentences.flat_map(|sentence| wrap(&sentence, width(terminal))).collect();
    lines.push(String::new());
    lines.extend(table(nodes, width(terminal)));
    finish(lines, terminal)
}

pub(super) fn fault(pipeline: &str, fault: &str, terminal: Option<Size>) -> String {
    finish(wrap(&format!("{pipeline}: {fault}"), width(terminal)), terminal)
}

/// The last column stays free: erasing the rest of a full line would take its last letter.
fn width(terminal: Option<Size>) -> usize {
    terminal.map_or(usize::MAX, |it| it.columns.saturating_sub(1).max(1))
}

fn finish(mut lines: Vec<String>, terminal: Option<Size>) -> String {
    let Some(Size { rows, .. }) = terminal else { return lines.join("\n") + "\n\n" };
    let room = rows.saturating_sub(1).max(1);
    if lines.len() > room {
        let more = lines.drain(room - 1..).count();
        lines.push(format!("… {more} more lines"));
    }
    let lines: String = lines.iter().map(|line| cut(line, width(terminal)) + "\x1b[K\n").collect();
    format!("\x1b[H{lines}\x1b[J")
}

fn table(nodes: &[Node], width: usize) -> Vec<String> {
    let header = COLUMNS.map(|(name, _)| name.to_owned());
    let rows: Vec<_> = [header].into_iter().chain(nodes.iter().map(|node| cells(node, width / 2))).collect();
    let wide = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let up_to = |rank| (0..COLUMNS.len()).filter(move |column| COLUMNS[*column].1 <= rank);
    let fits = |rank: &u8| up_to(*rank).map(|column| wide(column) + GAP.len()).sum::<usize>() - GAP.len() <= width;
    let shown: Vec<_> = up_to((0..COLUMNS.len() as u8).rfind(fits).unwrap_or(0)).map(|it| (it, wide(it))).collect();
    let line = |row: &[String; COLUMNS.len()]| {
        let cell = |&(column, wide): &(usize, usize)| {
            let (text, pad) = (&row[column], " ".repeat(wide - row[column].width()));
            if column < 2 { format!("{text}{pad}") } else { format!("{pad}{text}") }
        };
        shown.iter().map(cell).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn cells(node: &Node, name_width: usize) -> [String; COLUMNS.len()] {
    let state = match (node.down.len(), node.starting.len()) {
        (0, 0) if node.is_behind() => "behind".into(),
        (0, 0) => "running".into(),
        (0, _) => "starting".into(),
        (down, _) if down == node.shards => "down".into(),
        (down, _) => format!("{down}/{} down", node.shards),
    };
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    [
        cut(&node.name, name_width),
        state,
        or_dash(node.read_rate.map(short)),
        or_dash(node.written_rate.map(short)),
        short(node.lag_records as f64),
        span(node.lag_seconds),
        or_dash(node.busy.map(|share| format!("{:.0}%", share * 100.0))),
        or_dash(node.watermark_delay_seconds.map(|seconds| span(seconds) + " ago")),
        short(node.rejects as f64),
        or_dash(node.state_bytes.map(size)),
    ]
}

fn short(number: f64) -> String {
    match number {
        ..9_999.5 if number < 9.95 && number.fract() != 0.0 => format!("{number:.1}"),
        ..9_999.5 => format!("{number:.0}"),
        9_999.5..999_950.0 => format!("{:.1}k", number / 1e3),
        _ => format!("{:.1}M", number / 1e6),
    }
}

fn wrap(sentence: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in sentence.split(|letter: char| letter == ' ' || letter.is_control()).filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < width => line.extend([" ", word]),
            Some(_) => lines.push(format!("{GAP}{word}")),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// No wider than `width`, and with nothing that would steer a terminal.
fn cut(text: &str, width: usize) -> String {
    let text: String = text.chars().filter(|letter| !letter.is_control()).collect();
    if text.width() <= width {
        return text;
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes() -> [Node; 2] {
        let (read_rate, written_rate, busy) = (Some(52_340.0), Some(0.4), Some(0.31));
        let (lag_records, lag_seconds, state_bytes) = (1_500_000, 300.0, Some(3 << 20));
        [
            Node { name: "kept".into(), shards: 1, read_rate, written_rate, busy, rejects: 7, ..Node::default() },
            Node {
                name: "totals".into(),
                shards: 2,
                down: vec![1],
                lag_records,
                lag_seconds,
                state_bytes,
                ..Node::default()
            },
        ]
    }

    #[test]
    fn a_pipe_gets_every_column_and_no_escapes() {
        let expected = "\
shop: the bottleneck is totals
totals is 5m behind, with 1500000 records waiting: shard 1 is down.

NODE    STATE      IN/S  OUT/S   LAG  BEHIND  BUSY  WATERMARK  REJECTS    SIZE
kept    running   52.3k    0.4     0    0.0s   31%          -        7       -
totals  1/2 down      -      -  1.5M      5m     -          -        0  3.0MiB

";
        assert_eq!(frame("shop", &nodes(), None), expected);
    }

    #[test]
    fn a_removed_node_is_not_the_bottleneck() {
        let [kept, totals] = nodes();
        let nodes = [Node { lag_seconds: 9.0, ..kept }, Node { is_removed: true, ..totals }];
        let frame = frame("shop", &nodes, None);
        assert!(frame.starts_with("shop: the bottleneck is kept\n"), "{frame}");
        assert!(frame.contains("\ntotals: it is not in the file, and records are kept for it until"), "{frame}");
    }

    #[test]
    fn a_frame_fits_a_terminal_of_any_size() {
        let plain = |columns, rows| {
            let frame = frame("店\x1b", &nodes(), Some(Size { columns, rows }));
            frame.replace("\x1b[H", "").replace("\x1b[K", "").replace("\x1b[J", "")
        };
        for (columns, rows) in (2..90).flat_map(|columns| (2..12).map(move |rows| (columns, rows))) {
            let frame = plain(columns, rows);
            assert!(frame.lines().count() < rows && !frame.contains('\x1b'), "{frame}");
            assert!(frame.lines().all(|line| line.width() < columns), "{frame}");
        }
        assert!(plain(32, 24).ends_with("\ntotals  1/2 down  1.5M      5m\n"), "{}", plain(32, 24));
    }
}
