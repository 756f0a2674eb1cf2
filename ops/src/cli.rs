//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use stylus::codec::timestamp::Spelling;
use stylus::{Offset, Timestamp};
use stylus_kafka_listener::Address;

/// Stream processing that stays exact through crashes: a durable log, and SQL nodes between its streams.
#[derive(Parser)]
#[command(name = "stylus", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(flatten)]
    pub(crate) logging: crate::logging::Options,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Common {
    /// The pipeline file [default: pipeline.toml]
    #[arg(short, long, global = true, env = "STYLUS_FILE")]
    pub(crate) file: Option<PathBuf>,
    /// The folder for the log, state and checkpoints [default: .stylus beside the file]
    #[arg(long, global = true, env = "STYLUS_DATA", value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// The broker to use, HOST:PORT, tls://HOST:PORT or kafka://HOST:PORT [default: the file's, else the built-in one]
    #[arg(long, global = true, env = "STYLUS_BROKER", value_name = "ADDR", hide_env_values = true)]
    pub(crate) broker: Option<String>,
    /// Where checkpoints are uploaded [default: the file's, else store/ in the data folder]
    #[arg(long, global = true, env = "STYLUS_STORE", value_name = "URL", hide_env_values = true)]
    pub(crate) store: Option<String>,
    #[command(flatten)]
    pub(crate) security: crate::access::Flags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a first pipeline file, with the columns of a sample
    Init(Init),
    /// Validate the pipeline file and print its graph
    Check,
    /// Start the broker and every shard, each as a process that is restarted alone
    Run(Run),
    /// Run the broker as a service
    Broker(Broker),
    /// Run one shard of a node as a service
    Node(Node),
    /// Serve the lag metrics of a pipeline on Kafka, as a service
    Monitor(Http),
    /// Follow the log files that the pipeline's streams name, as a service
    Follow(crate::commands::follow::Flags),
    /// Write the files that run the pipeline under systemd, Kubernetes or Docker Compose
    Deploy(crate::deploy::Options),
    /// Append files to a stream; exits 0 once all their records are durable
    Produce(Produce),
    /// Print a stream: as a table on a terminal, and otherwise as JSON Lines
    Consume(Consume),
    /// Run one SELECT over all that the streams and their archives hold
    Query(crate::query::Options),
    /// Run nodes as a batch job over files or archives, with no broker, here or on Spark
    Backfill(crate::backfill::Options),
    /// Show each shard's lag, watermark, rejects and checkpoint age
    Status(Status),
    /// List a node's checkpoints, on this disk and in the store, and verify every file
    Checkpoints(Checkpoints),
    /// Run a private copy of a node over its past, and print its output or what a change would make of it
    Replay(crate::commands::replay::Options),
    /// Print a node's state, one line of JSON for each thing that it holds
    State(crate::commands::state::Options),
    /// Feed a node's rejected records back to it, each once
    Retry(crate::commands::retry::Options),
    /// Let a node that refuses to start go on, without its state unless told otherwise; or rewind one
    Reset(Reset),
    /// Apply the file's `shards` and `partitions`, while the rest of the pipeline runs
    Rescale(crate::commands::rescale::Rescale),
    /// Stop reporting a removed node's lag, and keeping records for it
    Forget(Forget),
    /// Check every record in the data folder's log, while no broker has it; exits 1 on damage
    Verify(Verify),
    /// Run an example on generated traffic, kill a node, and check the answer
    Demo,
    /// Print the completions for a shell
    Completions(crate::commands::manual::Completions),
    /// Print the manual page, or write one for each command
    Man(crate::commands::manual::Man),
}

#[derive(Args)]
pub(crate) struct Init {
    /// A file of the data, in any format that `produce` takes; `-` reads standard input
    pub(crate) sample: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Run {
    /// Load a file, a folder or a glob into a stream; what an earlier run loaded is not loaded again
    #[arg(long, value_name = "STREAM=FILE", value_parser = binding)]
    pub(crate) input: Vec<Binding>,
    /// Keep a whole stream in a file, each record once
    #[arg(long, value_name = "STREAM=FILE", value_parser = binding)]
    pub(crate) output: Vec<Binding>,
    /// Close every window at the end of the inputs, complete the outputs and exit
    #[arg(long)]
    pub(crate) drain: bool,
    /// The built-in broker's address [default: 127.0.0.1:7400; any free port if that is taken, or with --drain]
    #[arg(long, env = "STYLUS_LISTEN", value_name = "ADDR", value_parser = address)]
    pub(crate) listen: Option<String>,
    #[command(flatten)]
    pub(crate) kafka: KafkaListener,
    #[command(flatten)]
    pub(crate) http: Http,
}

#[derive(Args)]
pub(crate) struct KafkaListener {
    /// Let Kafka clients use the built-in broker at this address
    #[arg(long, env = "STYLUS_KAFKA", value_name = "ADDR", value_parser = address)]
    pub(crate) kafka: Option<String>,
    /// The address that Kafka clients are told to use [default: the one that each connected to]
    #[arg(long, env = "STYLUS_KAFKA_ADVERTISE", value_name = "HOST:PORT", requires = "kafka")]
    pub(crate) kafka_advertise: Option<Address>,
}

#[derive(Args)]
pub(crate) struct Http {
    /// Serve /metrics, /healthz and /readyz here; `run`, `broker` and `monitor` also serve the console, /keys and /streams
    #[arg(long, env = "STYLUS_HTTP", value_name = "ADDR", value_parser = address)]
    pub(crate) http: Option<String>,
    /// Refuse writes to /streams
    #[arg(long, env = "STYLUS_HTTP_READ_ONLY", value_parser = clap::builder::FalseyValueParser::new())]
    pub(crate) http_read_only: bool,
    /// Also answer to this host name, as behind a proxy
    #[arg(long, env = "STYLUS_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    pub(crate) http_host: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Broker {
    /// The address for nodes and clients [default: that of --broker or the file, else 127.0.0.1:7400]
    #[arg(long, env = "STYLUS_LISTEN", value_name = "ADDR", value_parser = address)]
    pub(crate) listen: Option<String>,
    /// Standard input is the listening socket. `run` keeps it open, so the port outlives a restart.
    #[arg(long, hide = true)]
    pub(crate) inherit_socket: bool,
    #[command(flatten)]
    pub(crate) kafka: KafkaListener,
    #[command(flatten)]
    pub(crate) http: Http,
}

#[derive(Args)]
pub(crate) struct Node {
    /// The node's name in the pipeline file
    pub(crate) name: String,
    /// Which of its shards, from 0
    #[arg(long, env = "STYLUS_SHARD", value_name = "N", default_value_t = 0)]
    pub(crate) shard: u32,
    #[command(flatten)]
    pub(crate) http: Http,
}

#[derive(Args)]
pub(crate) struct Produce {
    /// A source stream
    pub(crate) stream: String,
    /// Files, folders or globs of JSON, CSV, Parquet, MessagePack or text, compressed or not; `-` or none reads standard input
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Consume {
    /// A source stream, a node, NODE.OUTPUT or NODE.rejects
    pub(crate) stream: String,
    /// Where to begin in each partition: an offset, a time of append in ISO 8601, `start` or `end`
    #[arg(long, value_name = "OFFSET|TIME", default_value = "start", value_parser = start)]
    pub(crate) from: Start,
    /// Keep printing records as they are appended
    #[arg(long)]
    pub(crate) follow: bool,
    /// Print JSON Lines, even on a terminal
    #[arg(long, conflicts_with = "table")]
    pub(crate) json: bool,
    /// Print a table, even into a pipe or a file
    #[arg(long)]
    pub(crate) table: bool,
}

#[derive(Args)]
pub(crate) struct Status {
    /// Print one JSON object; with --watch, one on each line
    #[arg(long)]
    pub(crate) json: bool,
    /// Keep showing each node's rates and lag, and which is behind and why, until Ctrl-C
    #[arg(long)]
    pub(crate) watch: bool,
    /// The pause between the frames of --watch
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "watch", value_parser = pause)]
    pub(crate) every: std::time::Duration,
}

#[derive(Args)]
pub(crate) struct Checkpoints {
    /// The node's name in the pipeline file
    pub(crate) node: String,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Reset {
    /// The node's name in the pipeline file
    pub(crate) node: String,
    /// Keep its state: to carry it onto a new log, or past records that retention has deleted
    #[arg(long)]
    pub(crate) keep_state: bool,
    #[command(flatten)]
    pub(crate) rewind: crate::commands::rewind::Options,
}

#[derive(Args)]
pub(crate) struct Forget {
    /// The name that the node had
    pub(crate) node: String,
}

#[derive(Args)]
pub(crate) struct Verify {
    /// Give up what is damaged, so that the rest can be used; the damaged files are copied first
    #[arg(long)]
    pub(crate) salvage: bool,
}

/// A stream and a file.
#[derive(Clone)]
pub(crate) struct Binding {
    pub(crate) stream: String,
    pub(crate) path: PathBuf,
}

#[derive(Clone, Copy)]
pub(crate) enum Start {
    Oldest,
    End,
    Offset(Offset),
    Time(Timestamp),
}

pub(crate) fn address(text: &str) -> Result<String, String> {
    stylus_pipelines::file::check_address(text).map(|()| text.into())
}

fn pause(text: &str) -> Result<std::time::Duration, String> {
    let pause = humantime::parse_duration(text).ok().filter(|pause| (100..=3_600_000).contains(&pause.as_millis()));
    pause.ok_or_else(|| "give a time from 100ms to 1h, such as 5s".into())
}

pub(crate) fn binding(text: &str) -> Result<Binding, String> {
    match text.split_once('=') {
        Some((stream, path)) if !stream.is_empty() && !path.is_empty() => {
            Ok(Binding { stream: stream.into(), path: path.into() })
        }
        _ => Err("give a stream and a file, as in events=events.jsonl".into()),
    }
}

pub(crate) fn start(text: &str) -> Result<Start, String> {
    match (text, text.parse(), Spelling::default().parse(text)) {
        ("start", ..) => Ok(Start::Oldest),
        ("end", ..) => Ok(Start::End),
        (_, Ok(offset), _) => Ok(Start::Offset(Offset(offset))),
        (_, _, Some(time)) if text.parse::<f64>().is_err() => Ok(Start::Time(time)),
        _ => Err("give an offset such as 100, a time such as 2024-03-01T10:00:00Z, `start` or `end`".into()),
    }
}
