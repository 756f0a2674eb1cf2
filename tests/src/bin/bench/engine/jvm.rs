//! Flink and Kafka Streams, on Kafka. `tests/peers` has their programs, which warm up and then say when to time them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use super::kafka::{Kafka, Sizing};
use super::{Engine, Kind, output};
use crate::Result;
use crate::usage::{self, Usage};
use crate::workload::Workload;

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
        let mut command = Command::new(SCRIPT);
        command.args(["run", self.name, workload.queries, &self.kafka.servers, PREFIX]).arg(folder);
        usage::measure_marked(&mut command, self.kafka.pid(), folder)
    }

    fn results(&self, _: &Workload, folder: &Path) -> Result<PathBuf> {
        Ok(folder.join(format!("{}.jsonl", self.name)))
    }
}
