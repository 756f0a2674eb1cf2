//! Our Kafka listener beside Apache Kafka, by Kafka's own performance tools. Both make each batch durable before they
//! acknowledge it.

mod disk;
mod tools;

use std::fs;
use std::path::Path;

use stylus_tests::{Pid, Process};

use self::tools::{RECORD_BYTES, Topic};
use super::{Bench, Solo};
use crate::engine::kafka::{Kafka, Sizing};
use crate::engine::stylus::DATA;
use crate::figure::Figure;
use crate::report::Spread;
use crate::{Result, usage};

pub const SOLO: Solo = Solo { name: "broker", run };

const FULL_RECORDS: u64 = 1_500_000;
/// No topic is deleted, as Kafka would free its files during a later run. So this bounds the disk in use.
const MOST_RUNS: usize = 3;
const SMALL: Client = Client { name: "default", properties: &[], share: 5 };
/// Five requests are in flight, so their size decides how much can share an fsync.
const LARGE: Client = Client {
    name: "large",
    properties: &["batch.size=1000000", "max.request.size=8000000", "buffer.memory=134217728", "send.buffer.bytes=-1"],
    share: 1,
};

/// The producer's settings, beside `acks=all`.
struct Client {
    name: &'static str,
    properties: &'static [&'static str],
    /// It sends one in this many of the records.
    share: u64,
}

struct Server<'a> {
    name: &'static str,
    address: &'a str,
    pid: Pid,
}

/// One run of one tool.
#[derive(Clone, Copy)]
struct Pass {
    mb_per_second: f64,
    /// The broker's, for each GB.
    cpu_seconds: f64,
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let (records, runs) = (bench.options.events.unwrap_or(FULL_RECORDS), bench.options.runs.min(MOST_RUNS));
    println!("{}: one Java client, {} partitions, records of {RECORD_BYTES} bytes", SOLO.name, tools::PARTITIONS);
    println!("{} records in default batches of 16 KiB, and {records} in large ones of 1 MB\n", records / SMALL.share);
    fs::create_dir_all(bench.folder.join(DATA))?;
    let arguments = ["broker", "--listen", "127.0.0.1:0", "--kafka", "127.0.0.1:0"];
    let broker = Process::spawn(&mut bench.stylus.command(bench.folder, DATA, &arguments))?;
    let address = broker.logged_after("serving Kafka clients on ")?;
    let kafka = Kafka::start(bench.folder, Sizing::Fast)?;
    let ours = Server { name: "Stylus", address: &address, pid: broker.pid() };
    let theirs = Server { name: "Kafka", address: &kafka.servers, pid: kafka.pid() };

    let (mut shares_of_disk, mut figures) = (Vec::new(), Vec::new());
    println!("{:<34}{:>22}{:>26}", format!("median of {runs} (range)"), "MB/s", "broker's CPU seconds/GB");
    for client in [SMALL, LARGE] {
        eprintln!("  warming Kafka up");
        theirs.exercise(&client, 0, records, bench.folder)?;
        let (mut our_runs, mut their_runs, mut disk) = (Vec::new(), Vec::new(), Vec::new());
        for run in 1..=runs {
            our_runs.push(ours.exercise(&client, run, records, bench.folder)?);
            their_runs.push(theirs.exercise(&client, run, records, bench.folder)?);
            disk.push(disk::mb_per_second(bench.folder, records / client.share * RECORD_BYTES)?);
        }
        let disk = Spread::of(disk);
        for (index, tool) in ["produce", "consume"].into_iter().enumerate() {
            let what = format!("{tool}, {} batches", client.name);
            let [us, them] = [(&ours, &our_runs), (&theirs, &their_runs)]
                .map(|(server, runs)| row(&format!("{} {what}", server.name), runs.iter().map(|run| run[index])));
            figures.push(Figure::ratio(format!("Against Kafka, {what}"), us / them, 1.5, None));
            // Consumers read from the page cache.
            if tool == "produce" {
                shares_of_disk.push(format!("{what} {:.0}%", 100.0 * us / disk.median));
            }
        }
        println!("{:<34}{:>22}", "the disk, durably", rates(&disk));
    }
    println!("\nEach consumer read as many records and bytes as were sent.");
    figures.iter().for_each(|figure| println!("{figure}"));
    println!("Of the disk's durable rate, with a goal of 90%: {}", shares_of_disk.join("; "));
    Ok(())
}

/// Prints the passes, and returns their median rate.
fn row(what: &str, passes: impl Iterator<Item = Pass> + Clone) -> f64 {
    let rate = Spread::of(passes.clone().map(|pass| pass.mb_per_second));
    println!("{what:<34}{:>22}{:>26.2}", rates(&rate), Spread::of(passes.map(|pass| pass.cpu_seconds)).median);
    rate.median
}

fn rates(Spread { least, median, most }: &Spread) -> String {
    format!("{median:.0} ({least:.0}-{most:.0})")
}

impl Server<'_> {
    /// Fills a new topic and reads it back.
    fn exercise(&self, client: &Client, run: usize, records: u64, folder: &Path) -> Result<[Pass; 2]> {
        let records = records / client.share;
        let topic = Topic::create(self.address, format!("{}-{run}", client.name))?;
        let pass = |tool: &dyn Fn() -> Result<f64>| -> Result<Pass> {
            usage::flush_disk(folder)?;
            let before = usage::cpu_seconds(self.pid)?;
            let mb_per_second = tool()? * RECORD_BYTES as f64 / 1e6;
            let cpu_seconds = (usage::cpu_seconds(self.pid)? - before) * 1e9 / (records * RECORD_BYTES) as f64;
            Ok(Pass { mb_per_second, cpu_seconds })
        };
        let produced = pass(&|| topic.produce(records, client.properties, folder))?;
        let consumed = pass(&|| topic.consume(records))?;
        eprintln!("  {} took {:.0} MB/s and gave {:.0}", self.name, produced.mb_per_second, consumed.mb_per_second);
        Ok([produced, consumed])
    }
}
