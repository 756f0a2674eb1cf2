//! `make bench`: runs each workload on Stylus and its peers, checks that they agree, and compares them.

mod engine;
mod figure;
mod memory;
mod options;
mod report;
mod rows;
mod solo;
mod summary;
mod usage;
mod workload;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use crate::engine::{DuckDb, Engine, Stylus, jvm};
use crate::options::Options;
use crate::report::Series;
use crate::solo::Bench;
use crate::summary::Outcome;
use crate::workload::{Workload, input_file};

/// Every failure here ends the benchmark with its message.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let options = match Options::parse(std::env::args().skip(1)) {
        Ok(Some(options)) => options,
        Ok(None) => {
            print!("{}", options::HELP);
            return ExitCode::SUCCESS;
        }
        Err(error) => {
            eprint!("bench: {error}\n\n{}", options::HELP);
            return ExitCode::from(2);
        }
    };
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let binary = std::env::current_exe()?.with_file_name("stylus");
    if !binary.exists() {
        return Err(format!("{} is missing; `make bench` builds it", binary.display()).into());
    }
    // Not the temporary folder, which is often in memory, where an fsync costs nothing.
    let root = binary.with_file_name("bench-data");
    let cores = std::thread::available_parallelism()?.get();
    let stylus = Stylus { binary };
    let duckdb = options.duckdb_python.as_ref().map(|python| DuckDb::new(python, cores)).transpose()?;
    let mut outcomes = Vec::new();
    for &workload in &options.workloads {
        in_folder(&root.join(workload.name), options, |folder| {
            eprintln!("{}: generating events", workload.name);
            let events = (workload.generate)(options.size(workload), folder)?;
            let sizes = workload.sources.iter().map(|source| Ok(folder.join(input_file(source)).metadata()?.len()));
            report::heading(workload, events, sizes.sum::<Result<_>>()?, cores);
            let mut engines: Vec<Box<dyn Engine>> = vec![Box::new(stylus.clone())];
            engines.extend(duckdb.iter().map(|it| Box::new(it.clone()) as _));
            engines.extend(jvm::peers(&options.peers, workload, folder)?.into_iter().map(|it| Box::new(it) as _));
            let series = compare(workload, &engines, options.runs, folder)?;
            report::table(&series, events);
            report::ratios(&series);
            outcomes.push(Outcome { workload, series });
            Ok(())
        })?;
    }
    summary::figures(&outcomes).iter().for_each(|figure| println!("{figure}"));
    for solo in &options.solos {
        in_folder(&root.join(solo.name), options, |folder| (solo.run)(&Bench { stylus: &stylus, options, folder }))?;
    }
    Ok(())
}

/// Does `work` in an empty `folder`. After a failure the folder stays, as evidence.
fn in_folder(folder: &Path, options: &Options, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    remove(folder)?;
    fs::create_dir_all(folder)?;
    work(folder).map_err(|error| format!("{error}\nThe files are in {}", folder.display()))?;
    if options.keep {
        println!("\nTo repeat one run: cd {} && {}", folder.display(), engine::stylus::BY_HAND);
    } else {
        remove(folder)?;
    }
    println!();
    Ok(())
}

fn compare(workload: &Workload, engines: &[Box<dyn Engine>], runs: usize, folder: &Path) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for engine in engines {
        engine.prepare(workload, folder)?;
        all.push(Series { engine: engine.name(), kind: engine.kind(), runs: Vec::new() });
    }
    let mut first: Option<rows::Rows> = None;
    // The engines take turns, so that a slow spell of the machine falls on all of them.
    for run in 1..=runs {
        for (engine, series) in engines.iter().zip(&mut all) {
            let usage = engine.run(workload, folder)?;
            eprintln!("  run {run} of {runs}: {} took {:.2} s", series.engine, usage.seconds);
            series.runs.push(usage);
            let path = engine.results(workload, folder)?;
            match &first {
                Some(first) => rows::Rows::read(&series.engine, &path)?.ensure_same(first)?,
                None => first = Some(rows::Rows::read(&series.engine, &path)?),
            }
        }
    }
    println!("Every run gave the same {} rows.\n", first.map_or(0, |rows| rows.count()));
    Ok(all)
}

/// Removes a folder, if it is there.
fn remove(folder: &Path) -> std::io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}
