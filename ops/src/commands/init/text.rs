//! The text of a first pipeline file.

use std::path::Path;
use std::time::Duration;

use stylus::schema::{Column, Kind};
use stylus_formats::infer::Guess;

use crate::project::DEFAULT_FILE;

const NAME_CHARS: usize = 40;
const NODE: &str = "results";
const LATENESS: [(u64, &str); 6] =
    [(10, "10s"), (60, "1m"), (300, "5m"), (900, "15m"), (3_600, "1h"), (6 * 3_600, "6h")];

pub(super) struct Draft<'a> {
    /// The name of the folder that the file is for.
    pub(super) folder: &'a str,
    pub(super) file: &'a Path,
    pub(super) sample: &'a Path,
    pub(super) guess: &'a Guess,
    pub(super) has_windows: bool,
}

/// What is written without a sample.
pub(super) fn example() -> Guess {
    let columns = [("ts", Kind::Timestamp), ("name", Kind::Text), ("value", Kind::Float)];
    Guess {
        columns: columns.map(|(name, kind)| Column::new(name, kind)).into(),
        time: Some("ts".into()),
        ..Guess::default()
    }
}

impl Draft<'_> {
    pub(super) fn text(&self) -> String {
        let name: String = self.folder.chars().filter(|it| is_plain(*it)).take(NAME_CHARS).collect();
        let name = Some(name.trim_start_matches('-')).filter(|name| !name.is_empty()).unwrap_or("pipeline");
        format!(
            "# Check this file with `stylus check`, and run it with:\n\
             #   {}\n\
             # The next run carries on from .stylus/. Delete that folder to start over, as after changing the query.\n\
             name = \"{name}\"\n\n\
             # A stream is written from outside, by `--input` or `stylus produce`.\n\
             [streams.{}]\n{}{}\n\
             # A node's results are a stream of its own name, which other nodes can read.\n\
             [nodes.{NODE}]\n\
             sql = '''\n{}\n'''\n",
            self.command(),
            self.stream(),
            self.settings(),
            self.columns(),
            self.query()
        )
    }

    pub(super) fn command(&self) -> String {
        let file = Some(self.file).filter(|file| *file != Path::new(DEFAULT_FILE));
        let file = file.map(|file| format!(" -f {}", word(file))).unwrap_or_default();
        format!("stylus run{file} --input {}={} --output {NODE}=- --drain", self.stream(), word(self.sample))
    }

    fn stream(&self) -> &'static str {
        if self.guess.format == Some("access-log") { "requests" } else { "events" }
    }

    fn settings(&self) -> String {
        let Guess { format, time, disorder, nulls, decimal, .. } = self.guess;
        let mut text = String::from(match *format {
            Some("access-log") => {
                "# Its columns: ts (timestamp); status, bytes (int); client, remote_user, method, path, protocol,\n\
                 # referrer, agent (text).\n"
            }
            Some("lines") => {
                "# Each line is the text column `line`. To cut it into columns, add a pattern with named groups:\n\
                 #   pattern = '^(?<ts>\\S+) (?<level>\\w+) (?<message>.*)'\n\
                 #   columns = { ts = \"timestamp\" }\n"
            }
            _ => "",
        });
        text.extend(format.map(|format| format!("format = \"{format}\"\n")));
        text.extend(decimal.map(|mark| format!("decimal = \"{}\"\n", char::from(mark))));
        if !nulls.is_empty() {
            let nulls: Vec<_> = nulls.iter().map(|null| string(null)).collect();
            text += &format!("# Cells that stand for null.\nnulls = [{}]\n", nulls.join(", "));
        }
        text + &match time {
            Some(time) => format!(
                "# The column that windows go by.\ntime = {}\n\
                 # How far out of order a record may be and still count.\nlateness = \"{}\"\n",
                string(&time.replace("${", "$${")),
                lateness(*disorder)
            ),
            None => "# Windows go by the time of the append, unless this names a timestamp column.\n# time = \"ts\"\n"
                .into(),
        }
    }

    fn columns(&self) -> String {
        let Guess { columns, unclear, .. } = self.guess;
        if columns.is_empty() {
            return String::new();
        }
        let mut text = format!(
            "\n# The types are text, int, float, bool, timestamp and json. Fields that are not named are ignored.\n\
             [streams.{}.columns]\n",
            self.stream()
        );
        for Column { name, kind, spelling } in columns {
            let key = if !name.is_empty() && name.chars().all(is_plain) { name.clone() } else { string(name) };
            let formatted =
                |format: &String| format!("{key} = {{ type = \"timestamp\", format = {} }}\n", string(format));
            if let Some((_, formats)) = unclear.iter().find(|(column, _)| column == name) {
                text += "# The sample does not show whether the day or the month is first. Put one of these in its place:\n";
                text.extend(formats.iter().map(|format| format!("#   {}", formatted(format))));
            }
            text += &spelling.format.as_ref().map_or_else(|| format!("{key} = \"{kind}\"\n"), formatted);
        }
        text
    }

    fn query(&self) -> String {
        let stream = self.stream();
        let Some(time) = self.guess.time.as_ref().filter(|_| self.has_windows) else {
            return format!("SELECT * FROM {stream}");
        };
        let is_bare = time.chars().all(|it| it.is_ascii_lowercase() || it == '_') && !time.starts_with("current_");
        let time = if is_bare { time.clone() } else { format!("\"{}\"", time.replace('"', "\"\"")) };
        format!(
            "SELECT window_start, count(*) AS records\nFROM TUMBLE({stream}, {time}, INTERVAL '1' HOUR)\nGROUP BY window_start"
        )
    }
}

/// The next round span that covers `disorder`.
fn lateness(disorder: Duration) -> String {
    let round = LATENESS.iter().find(|(seconds, _)| disorder <= Duration::from_secs(*seconds));
    round.map_or_else(|| format!("{}d", (disorder.as_secs() / 86_400 + 1).min(100 * 365)), |(_, text)| (*text).into())
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// TOML has JSON's escapes.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

/// As a shell takes it, and on one line.
fn word(path: &Path) -> String {
    let text = path.to_string_lossy().replace(char::is_control, "?");
    let is_bare = text.chars().all(|it| is_plain(it) || matches!(it, '.' | '/'));
    if is_bare { text } else { format!("'{}'", text.replace('\'', "'\\''")) }
}
