//! The window sum with Apache Kafka as the log: what a cluster is sized from.

use std::fs;

use super::scaling::{Digest, SOURCE};
use super::{Bench, Solo};
use crate::engine::kafka::{Kafka, Sizing};
use crate::engine::stylus::DATA;
use crate::engine::{Kind, output};
use crate::report::{self, Series, Spread};
use crate::workload::{Size, WINDOW_SUM, input_file};
use crate::{Result, usage};

pub const SOLO: Solo = Solo { name: "on-kafka", run };

const MOST_RUNS: usize = 3;

fn run(Bench { stylus, options, folder }: &Bench<'_>) -> Result<()> {
    let events = options.events.unwrap_or(Size::FULL.events);
    let expected = Digest::generate(folder, Size { events, keys: options.keys.unwrap_or(Size::FULL.keys) })?;
    let (input, pipeline) = (input_file(SOURCE), fs::read_to_string(WINDOW_SUM.file("pipeline.toml"))?);
    let gigabytes = fs::metadata(folder.join(&input))?.len() as f64 / 1e9;
    println!("{}: window-sum on {events} events, {gigabytes:.2} GB, in one partition of Kafka", SOLO.name);

    let kafka = Kafka::start(folder, Sizing::Fast)?;
    let mut series = Series { engine: "Stylus alone".into(), kind: Kind::Stylus, runs: Vec::new() };
    let (mut taking, mut serving) = (Vec::new(), Vec::new());
    // Run 0 warms Kafka up.
    for run in 0..=options.runs.min(MOST_RUNS) {
        let file = format!("broker = \"kafka://{}\"\nprefix = \"run{run}\"\n{pipeline}", kafka.servers);
        fs::write(folder.join("pipeline.toml"), file.replace("window_sum", &format!("sum{run}")))?;
        crate::remove(&folder.join(DATA))?;
        let before = usage::cpu_seconds(kafka.pid())?;
        output(&mut stylus.command(folder, DATA, &["produce", SOURCE, &input]))?;
        let loaded = usage::cpu_seconds(kafka.pid())?;
        let usage = stylus.drain_in_place(folder)?;
        let drained = usage::cpu_seconds(kafka.pid())?;
        eprintln!("  run {run} took {:.2} s", usage.seconds);
        expected.check(&stylus.consume(WINDOW_SUM.results, folder)?, &series.engine)?;
        if run > 0 {
            series.runs.push(usage);
            taking.push((loaded - before) / gigabytes);
            serving.push((drained - loaded) / gigabytes);
        }
    }
    println!("Every run gave the right sums.\n");
    report::table(&[series], events);
    let (taking, serving) = (Spread::of(taking).median, Spread::of(serving).median);
    println!("\nKafka's CPU seconds for each GB of input: {taking:.1} to take it, {serving:.1} during the run");
    Ok(())
}
