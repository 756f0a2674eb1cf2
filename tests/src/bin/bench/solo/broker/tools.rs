//! Kafka's performance tools, and what they print.

use std::fs;
use std::path::Path;

use stylus_tests::examples::lines;

use super::super::ensure_count;
use crate::Result;
use crate::engine::{kafka, output};

pub const PARTITIONS: u32 = 4;
pub const RECORD_BYTES: u64 = 1_000;
const PAYLOADS: usize = 1_000;
/// The producer's first records, one in this many, warm its JVM up and are not timed.
const WARM_UP_SHARE: u64 = 3;

pub struct Topic<'a> {
    server: &'a str,
    name: String,
}

impl<'a> Topic<'a> {
    /// Our broker always flushes, and ignores the setting.
    pub fn create(server: &'a str, name: String) -> Result<Self> {
        let topic = Self { server, name };
        let settings = ["--create", "--partitions", &PARTITIONS.to_string(), "--config", "flush.messages=1"];
        topic.tool("TopicCommand", &settings)?;
        Ok(topic)
    }

    /// Returns records a second.
    pub fn produce(&self, records: u64, properties: &[&str], folder: &Path) -> Result<f64> {
        // Left to make its own, the tool would spend most of its time drawing random letters.
        let (path, mut random) = (folder.join("payloads.txt"), fastrand::Rng::with_seed(1));
        let payload = |_| (0..RECORD_BYTES).map(|_| random.alphanumeric()).collect::<String>();
        fs::write(&path, lines((0..PAYLOADS).map(payload)))?;
        let (all, warm_up, path) = (records.to_string(), (records / WARM_UP_SHARE).to_string(), path.to_string_lossy());
        let load = ["--num-records", &all, "--warmup-records", &warm_up, "--throughput", "-1", "--payload-file", &path];
        let arguments = [&load[..], &["--command-property", "acks=all"], properties].concat();
        let printed = self.tool("ProducerPerformance", &arguments)?;
        Ok(steady_rate(&printed).ok_or_else(|| format!("the producer printed:\n{printed}"))?)
    }

    /// Returns records a second, from the moment that the consumer has joined its group.
    pub fn consume(&self, records: u64) -> Result<f64> {
        let printed = self.tool("ConsumerPerformance", &["--num-records", &records.to_string()])?;
        let figure = |name| column(&printed, name).ok_or_else(|| format!("the consumer printed:\n{printed}"));
        ensure_count("records consumed", figure("data.consumed.in.nMsg")? as u64, records)?;
        let bytes = figure("data.consumed.in.MB")? * f64::from(1 << 20);
        ensure_count("records' worth of bytes consumed", (bytes / RECORD_BYTES as f64).round() as u64, records)?;
        Ok(figure("fetch.nMsg.sec")?)
    }

    fn tool(&self, class: &str, arguments: &[&str]) -> Result<String> {
        output(kafka::tool(class).args(["--bootstrap-server", self.server, "--topic", &self.name]).args(arguments))
    }
}

fn steady_rate(printed: &str) -> Option<f64> {
    printed.split_once(" steady state records sent, ")?.1.split_once(" records/sec")?.0.parse().ok()
}

/// From the last two lines: a heading and its figures.
fn column(printed: &str, name: &str) -> Option<f64> {
    let mut lines = printed.lines().rev().map(|line| line.split(", "));
    let (figures, heading) = (lines.next()?, lines.next()?);
    heading.zip(figures).find(|(it, _)| *it == name)?.1.parse().ok()
}
