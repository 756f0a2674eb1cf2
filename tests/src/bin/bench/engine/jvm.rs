//! Flink and Kafka Streams, on Kafka. `tests/peers` has their programs, which warm up and then say when to time them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Instant;

use stylus_tests::Pid;

use super::kafka::{Kafka, Sizing};
use super::{Engine, Kind, output};
use crate::usage::{self, Usage};
use crate::workload::Workload;
use crate::{Result, memory};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/peers.sh");
const PREFIX: &str = "in-";
/// As the script and the command line call them.
pub const NAMES: [&str; 4] = ["flink-rocksdb", "flink-heap", "flink-lean", "streams"];

pub struct Jvm {
    name: &'static str,
    version: String,
    kafka: Rc<Kafka>,
}

/// Those of the `wanted` peers that can do `workload`, on brokers that hold its events.
pub fn peers(wanted: &[&'static str], workload: &Workload, folder: &Path) -> Result<Vec<Jvm>> {
    let sizing_of = |name| match name {
        "flink-lean" => workload.has_lean.then_some(Sizing::Lean),
        "streams" => workload.has_streams.then_some(Sizing::Fast),
        _ => Some(Sizing::Fast),
    };
    let mut peers = Vec::new();
    for sizing in [Sizing::Fast, Sizing::Lean] {
        let names: Vec<_> = wanted.iter().copied().filter(|name| sizing_of(*name) == Some(sizing)).collect();
        if names.is_empty() {
            continue;
        }
        output(Command::new(SCRIPT).arg("install"))?;
        let (versions, kafka) = (output(Command::new(SCRIPT).arg("versions"))?, Rc::new(Kafka::start(folder, sizing)?));
        output(Command::new(SCRIPT).args(["load", &kafka.servers, PREFIX]).arg(folder).args(workload.sources))?;
        for name in names {
            let version = versions.lines().filter_map(|line| line.split_once(' ')).find(|(it, _)| name.starts_with(it));
            peers.push(Jvm { name, version: version.ok_or("a peer has no version")?.1.into(), kafka: kafka.clone() });
        }
    }
    Ok(peers)
}

impl Engine for Jvm {
    fn name(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    fn kind(&self) -> Kind {
        if matches!(self.name, "flink-heap" | "flink-lean") { Kind::HeapPeer } else { Kind::RocksDbPeer }
    }

    fn run(&self, workload: &Workload, folder: &Path) -> Result<Usage> {
        let log = folder.join("last-run.log");
        let mut command = Command::new(SCRIPT);
        command.args(["run", self.name, workload.queries, &self.kafka.servers, PREFIX]).arg(folder);
        usage::flush_disk(folder)?;
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?;
        let processes = [Pid(child.id()), self.kafka.pid()];
        let cpu = || processes.into_iter().map(usage::cpu_seconds).sum::<Result<f64>>();
        let mut lines = BufReader::new(child.stdout.take().ok_or("the peer has no output")?).lines();
        let mut says = |word: &str| lines.by_ref().map_while(|line| line.ok()).any(|line| line == word);
        let mut timed = None;
        if says("start") {
            let (began, cpu_before) = (Instant::now(), cpu()?);
            let until_stop = || says("stop").then(|| (began.elapsed().as_secs_f64(), cpu()));
            if let (Some((seconds, cpu)), memory) = memory::during(|| processes.into(), until_stop)? {
                timed = Some(Usage { seconds, cpu_seconds: cpu? - cpu_before, memory });
            }
        }
        let status = child.wait()?;
        match timed.filter(|_| status.success()) {
            Some(usage) => Ok(usage),
            None => Err(format!("{command:?} failed, {status}:\n{}", fs::read_to_string(log)?).into()),
        }
    }

    fn results(&self, _: &Workload, folder: &Path) -> Result<PathBuf> {
        Ok(folder.join(format!("{}.jsonl", self.name)))
    }
}
