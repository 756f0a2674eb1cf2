//! Flink and Kafka Streams, on Kafka. `tests/peers` has their programs, which warm up and then say when to time them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Instant;

use stylus_tests::Pid;

use super::kafka::Kafka;
use super::{Engine, Kind, output};
use crate::Result;
use crate::usage::{self, Peak, Usage};
use crate::workload::Workload;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/peers.sh");
const PREFIX: &str = "in-";
/// As the script and the command line call them.
pub const NAMES: [&str; 3] = ["flink-rocksdb", "flink-heap", "streams"];

pub struct Jvm {
    name: &'static str,
    version: String,
    kafka: Rc<Kafka>,
}

/// Those of the `wanted` peers that can do `workload`, on a broker that holds its events.
pub fn peers(wanted: &[&'static str], workload: &Workload, folder: &Path) -> Result<Vec<Jvm>> {
    let names: Vec<_> = wanted.iter().copied().filter(|name| *name != "streams" || workload.has_streams).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    output(Command::new(SCRIPT).arg("install"))?;
    let (versions, kafka) = (output(Command::new(SCRIPT).arg("versions"))?, Rc::new(Kafka::start(folder)?));
    output(Command::new(SCRIPT).args(["load", &kafka.servers, PREFIX]).arg(folder).args(workload.sources))?;
    let peer = |name: &'static str| {
        let version = versions.lines().filter_map(|line| line.split_once(' ')).find(|(it, _)| name.starts_with(it));
        Ok(Jvm { name, version: version.ok_or("a peer has no version")?.1.into(), kafka: kafka.clone() })
    };
    names.into_iter().map(peer).collect()
}

impl Engine for Jvm {
    fn name(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    fn kind(&self) -> Kind {
        if self.name == "flink-heap" { Kind::HeapPeer } else { Kind::RocksDbPeer }
    }

    fn run(&self, workload: &Workload, folder: &Path) -> Result<Usage> {
        let log = folder.join("last-run.log");
        let mut command = Command::new(SCRIPT);
        command.args(["run", self.name, workload.queries, &self.kafka.servers, PREFIX]).arg(folder);
        rustix::fs::syncfs(File::open(folder)?)?;
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?;
        let processes = [(self.name, Pid(child.id())), ("kafka", self.kafka.pid())];
        let cpu = || processes.iter().map(|(_, pid)| usage::cpu_seconds(*pid)).sum::<Result<f64>>();
        let (mut start, mut timed) = (None, None);
        for line in BufReader::new(child.stdout.take().ok_or("the peer has no output")?).lines() {
            match (line?.as_str(), start) {
                ("start", _) => start = Some((Instant::now(), cpu()?)),
                ("stop", Some((began, cpu_before))) => {
                    let seconds = began.elapsed().as_secs_f64();
                    let processes = processes.iter().filter_map(|(role, pid)| Peak::of(role, *pid)).collect();
                    timed = Some(Usage { seconds, cpu_seconds: cpu()? - cpu_before, processes });
                }
                _ => {}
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
