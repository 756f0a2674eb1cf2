//! The window sum as a local backfill of a file, against a live node that catches up on the same events in the log.

use std::fs;

use super::scaling::{Digest, SOURCE};
use super::{Bench, Solo};
use crate::engine::Kind;
use crate::figure::Figure;
use crate::report::{self, Series};
use crate::workload::{Size, WINDOW_SUM, input_file};
use crate::{Result, usage};

pub const SOLO: Solo = Solo { name: "backfill", run };

const FULL_EVENTS: u64 = 7_000_000;
/// The input is this many times the memory budget.
const FACTOR: u64 = 10;
const LEAST_MIB: u64 = 32;
const MOST_RUNS: usize = 3;
const OUTPUT: &str = "backfilled.jsonl";

fn run(Bench { stylus, options, folder }: &Bench<'_>) -> Result<()> {
    let size = Size { events: options.events.unwrap_or(FULL_EVENTS), keys: options.keys.unwrap_or(Size::FULL.keys) };
    let (expected, input) = (Digest::generate(folder, size)?, input_file(SOURCE));
    let input_mib = fs::metadata(folder.join(&input))?.len() >> 20;
    let budget_mib = (input_mib / FACTOR).max(LEAST_MIB);
    println!("{}: window-sum on {} events, {input_mib} MiB, with a budget of {budget_mib} MiB", SOLO.name, size.events);
    let pipeline = fs::read_to_string(WINDOW_SUM.file("pipeline.toml"))?;
    stylus.load(&format!("memory = \"{budget_mib}MiB\"\n{pipeline}"), &[SOURCE], folder)?;

    let flags = [format!("--input={SOURCE}={input}"), format!("--output={}={OUTPUT}", WINDOW_SUM.results)];
    let arguments = ["backfill", &flags[0], &flags[1], &format!("--memory={budget_mib}MiB")];
    let series = |name: &str| Series { engine: name.into(), kind: Kind::Stylus, runs: Vec::new() };
    let (mut backfill, mut live, runs) = (series("backfill"), series("live catch-up"), options.runs.min(MOST_RUNS));
    for run in 1..=runs {
        eprintln!("  run {run} of {runs}");
        backfill.runs.push(usage::measure(&mut stylus.command(folder, "backfilling", &arguments), folder)?.0);
        expected.check(&folder.join(OUTPUT), &backfill.engine)?;
        fs::remove_file(folder.join(OUTPUT))?;
        live.runs.push(stylus.drain(folder)?);
        expected.check(&stylus.consume(WINDOW_SUM.results, folder)?, &live.engine)?;
    }
    println!("Every run gave the right sums.\n");
    let ratio = live.seconds().median / backfill.seconds().median;
    report::table(&[backfill, live], size.events);
    println!("\n{}", Figure::ratio("The speed of the backfill, against live catch-up", ratio, 1.0, None));
    Ok(())
}
