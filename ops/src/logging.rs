//! What a process writes to standard error: lines for people, or one JSON object on each line.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::anyhow;
use clap::{Args, ValueEnum};
use serde_json::Value;
use stylus::secrets::redact;
use stylus_client::clock::{Clock, SystemClock};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const FORMAT_VARIABLE: &str = "STYLUS_LOG_FORMAT";

static LOG: OnceLock<(Options, Source)> = OnceLock::new();
/// Known only once the file has been read.
static PIPELINE: OnceLock<String> = OnceLock::new();

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Options of every command")]
#[group(id = "logging")]
pub(crate) struct Options {
    /// The form of the lines on standard error
    #[arg(long, global = true, env = FORMAT_VARIABLE, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least serious lines to log
    #[arg(long, global = true, env = "STYLUS_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: Least,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(ValueEnum, Clone, Copy, Default)]
enum Least {
    Error,
    #[value(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

/// Who writes. The processes of `run` share a standard error.
pub(crate) enum Source {
    Broker,
    Shard { node: String, shard: u32 },
    Command,
}

/// An event's message, and its other fields.
#[derive(Default)]
struct Said {
    message: String,
    fields: Vec<(&'static str, Value)>,
}

struct Lines;

pub(crate) fn start(options: Options, source: Source) -> anyhow::Result<()> {
    LOG.get_or_init(|| (options, source));
    if is_json() {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    let least = match options.log_level {
        Least::Error => LevelFilter::ERROR,
        Least::Warn => LevelFilter::WARN,
        Least::Info => LevelFilter::INFO,
        Least::Debug => LevelFilter::DEBUG,
    };
    let subscriber = tracing_subscriber::registry().with(Lines).with(filter_fn(is_fit)).with(least);
    subscriber.try_init().map_err(|cause| anyhow!("cannot set up logging: {cause}"))
}

/// The details of libraries can hold secrets. `object_store` tells of each retry; we report the fault once they are
/// over, with the secrets taken out.
fn is_fit(event: &Metadata<'_>) -> bool {
    let target = event.target();
    !target.starts_with("object_store") && (*event.level() <= Level::INFO || target.starts_with("stylus"))
}

pub(crate) fn name_pipeline(name: &str) {
    PIPELINE.get_or_init(|| name.into());
}

/// Whether standard error is for a program, and so must get no bar, table or question.
pub(crate) fn is_json() -> bool {
    LOG.get().is_some_and(|(options, _)| options.log_format == Format::Json)
}

/// The flags that make a child process log as this one does.
pub(crate) fn flags() -> Vec<String> {
    let Options { log_format, log_level } = LOG.get().map(|(options, _)| *options).unwrap_or_default();
    let values = [("format", log_format.to_possible_value()), ("level", log_level.to_possible_value())];
    values.into_iter().filter_map(|(flag, value)| Some(format!("--log-{flag}={}", value?.get_name()))).collect()
}

/// Writes whole lines that are for a person to read, whatever the level.
pub(crate) fn tell(text: &str) {
    write(&if is_json() { json(Level::INFO, Said::plainly(text), source()) } else { text.into() });
}

/// Writes why the process ends.
pub(crate) fn fatal(message: &str) {
    write(&match is_json() {
        true => json(Level::ERROR, Said::plainly(message), source()),
        false => format!("{}: error: {message}\n", source()),
    });
}

/// Ends a process whose command line was not understood, or asked for help.
pub(crate) fn refuse(error: &clap::Error) -> ! {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let words: Vec<_> = words.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let flag = words.windows(2).rfind(|pair| pair[0] == "--log-format").map(|pair| pair[1].to_owned());
    if error.use_stderr() && flag.or_else(|| std::env::var(FORMAT_VARIABLE).ok()).as_deref() == Some("json") {
        write(&json(Level::ERROR, Said::plainly(&error.to_string()), source()));
        std::process::exit(error.exit_code());
    }
    error.exit()
}

fn source() -> &'static Source {
    LOG.get().map_or(&Source::Command, |(_, source)| source)
}

/// Without the secrets, and in one call, so that the lines of several processes do not mix.
fn write(lines: &str) {
    // With standard error closed there is nobody to tell.
    let _ = io::stderr().write_all(redact(lines).as_bytes());
}

fn now() -> String {
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + SystemClock.now().since(stylus::Timestamp(0))).to_string()
}

/// Our own messages say all that their other fields do.
fn text(level: Level, said: &Said, source: &Source) -> String {
    let level = match level {
        Level::ERROR => "error: ",
        Level::WARN => "warning: ",
        Level::INFO => "",
        _ => "debug: ",
    };
    let mut line = format!("{} {source}: {level}", now());
    // A record's text must not steer the terminal.
    for letter in redact(&said.message).chars() {
        match letter.is_control() && !matches!(letter, '\n' | '\t') {
            true => line.extend(letter.escape_default()),
            false => line.push(letter),
        }
    }
    line + "\n"
}

fn json(level: Level, Said { message, fields }: Said, source: &Source) -> String {
    let process = match source {
        Source::Broker => "broker",
        Source::Shard { .. } => "node",
        Source::Command => "stylus",
    };
    let mut all: Vec<(&str, Value)> =
        vec![("time", now().into()), ("level", level.as_str().to_lowercase().into()), ("process", process.into())];
    all.extend(PIPELINE.get().map(|name| ("pipeline", name.as_str().into())));
    if let Source::Shard { node, shard } = source {
        all.extend([("node", node.as_str().into()), ("shard", (*shard).into())]);
    }
    // Once it is escaped, a secret may no longer be found.
    all.push(("message", redact(&message).into()));
    for field in fields {
        if all.iter().all(|(name, _)| *name != field.0) {
            all.push(field);
        }
    }
    let all: Vec<_> = all.into_iter().map(|(name, value)| format!("{}:{value}", Value::from(name))).collect();
    format!("{{{}}}\n", all.join(","))
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, mut said) = (*event.metadata().level(), Said::default());
        event.record(&mut said);
        if !is_json() && !event.metadata().target().starts_with("stylus") {
            said.message.extend(said.fields.iter().map(|(name, value)| format!(" {name}={value}")));
        }
        write(&if is_json() { json(level, said, source()) } else { text(level, &said, source()) });
    }
}

impl Said {
    fn plainly(message: &str) -> Self {
        Self { message: message.trim_end().into(), fields: Vec::new() }
    }
}

impl Visit for Said {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message += &format!("{value:?}"),
            name => self.fields.push((name, redact(&format!("{value:?}")).into())),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker => f.write_str("broker"),
            Self::Shard { node, shard } => write!(f, "{node}/{shard}"),
            Self::Command => f.write_str("stylus"),
        }
    }
}
