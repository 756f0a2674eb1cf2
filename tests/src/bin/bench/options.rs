//! The benchmark's command line.

use std::path::PathBuf;
use std::str::FromStr;

use crate::Result;
use crate::engine::jvm;
use crate::solo::{self, Solo};
use crate::workload::{self, Size, Workload};

pub const HELP: &str = "\
Usage: make bench ARGS='[OPTION]... [WORKLOAD]...'

  --events N            events in the input (default 5000000, or 10000000 for window-sum-10m);
                        for latency, 600000; for broker, 1500000; for scaling, 2000000 and ten times that;
                        for open-join, open rows (default 10000000); for remote-append, 5000000; for backfill, 7000000
  --keys N              distinct keys (default 100000; for hop-overlap, 1000; for window-sum-10m and recovery, 10000000;
                        for failover, 2000000 and a tenth of that)
  --runs N              timed runs of each engine, or kills in recovery (default 5); broker and remote-append run
                        at most 3 times, and latency, idle and open-join once
  --peers LIST          some of flink-rocksdb,flink-heap,flink-lean,streams, or none (default all)
  --keep                keep the events and the loaded log, for profiling
  --duckdb-python PATH  a Python that has DuckDB; make sets it, and without it DuckDB is left out

The workloads with peers are window-sum, window-sum-10m, nexmark-q0, -q1, -q2, -q5, -q7, -q8 and -q11, log-merge and
trending. streams runs only the two sums, nexmark-q2 and log-merge; flink-lean only trending, at up to its default size.
python-count compares a node in Python with Quix Streams, in at most 2 runs of 1000000 events.
broker compares our broker with Kafka, whatever --peers says. Those of Stylus alone are latency, idle, scaling,
open-join, hop-overlap, recovery, backfill, on-kafka, failover and remote-append.
With none named, all of them run, which needs about 20 GB of disk and 16 of memory.
";

#[derive(Default)]
pub struct Options {
    pub workloads: Vec<&'static Workload>,
    pub solos: Vec<&'static Solo>,
    /// Like `keys`, None for each workload's own default.
    pub events: Option<u64>,
    pub keys: Option<u32>,
    pub runs: usize,
    pub peers: Vec<&'static str>,
    pub keep: bool,
    pub duckdb_python: Option<PathBuf>,
}

impl Options {
    /// None if help was asked for.
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let mut options = Self { runs: 5, peers: jvm::NAMES.into(), ..Self::default() };
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(|| format!("{word} needs a value"));
            match word.as_str() {
                "--events" => options.events = Some(positive(&word, &value()?)?),
                "--keys" => options.keys = Some(positive(&word, &value()?)?),
                "--runs" => options.runs = positive(&word, &value()?)?,
                "--peers" => options.peers = peers(&value()?)?,
                "--keep" => options.keep = true,
                "--duckdb-python" => options.duckdb_python = Some(std::path::absolute(value()?)?),
                "--help" | "-h" => return Ok(None),
                _ if word.starts_with('-') => return Err(format!("unknown option {word}").into()),
                name => options.select(name)?,
            }
        }
        if options.workloads.is_empty() && options.solos.is_empty() {
            options.workloads.extend(workload::ALL);
            options.solos.extend(solo::ALL);
        }
        Ok(Some(options))
    }

    pub fn size(&self, workload: &Workload) -> Size {
        Size { events: self.events.unwrap_or(workload.full.events), keys: self.keys.unwrap_or(workload.full.keys) }
    }

    fn select(&mut self, name: &str) -> Result<()> {
        let names = workload::ALL.iter().map(|it| it.name).chain(solo::ALL.iter().map(|it| it.name));
        let names: Vec<_> = names.collect();
        if !names.contains(&name) {
            return Err(format!("unknown workload {name:?}; choose from {}", names.join(", ")).into());
        }
        self.workloads.extend(workload::ALL.iter().find(|it| it.name == name));
        self.solos.extend(solo::ALL.iter().find(|it| it.name == name));
        Ok(())
    }
}

fn peers(list: &str) -> Result<Vec<&'static str>> {
    let known =
        |name| jvm::NAMES.into_iter().find(|it| *it == name).ok_or_else(|| format!("unknown peer {name:?}").into());
    list.split(',').filter(|name| *name != "none").map(known).collect()
}

fn positive<T: FromStr + Default + PartialOrd>(option: &str, text: &str) -> Result<T> {
    let number = text.replace('_', "").parse().ok().filter(|number| *number > T::default());
    Ok(number.ok_or_else(|| format!("{option} takes a whole number above zero, not {text:?}"))?)
}
