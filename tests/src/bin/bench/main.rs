//! `make bench`: runs each workload on Stylus and its peers, checks that they agree, and compares them.

mod engine;
mod options;
mod report;
mod rows;
mod solo;
mod usage;
mod workload;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::engine::{DuckDb, Engine, Stylus};
use crate::options::Options;
use crate::report::Series;
use crate::solo::Bench;
use crate::workload::{EVENTS_FILE, Workload};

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
    let mut engines: Vec<Box<dyn Engine>> = vec![Box::new(stylus.clone())];
    if let Some(python) = &options.duckdb_python {
        engines.push(Box::new(DuckDb::new(python, cores)?));
    }

    for workload in &options.workloads {
        in_folder(&root.join(workload.name), options, |folder| {
            let bytes = generate(workload, options, folder)?;
            report::heading(workload, options.size(), bytes, cores);
            let series = compare(workload, &engines, options.runs, folder)?;
            report::table(&series, options.size().events);
            report::verdict(workload, &series, options.size());
            Ok(())
        })?;
    }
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

/// Writes the events, and returns their size in bytes.
fn generate(workload: &Workload, options: &Options, folder: &Path) -> Result<u64> {
    eprintln!("{}: generating events", workload.name);
    let mut file = BufWriter::new(File::create(folder.join(EVENTS_FILE))?);
    (workload.generate)(options.size(), &mut file)?;
    file.flush()?;
    Ok(file.get_ref().metadata()?.len())
}

fn compare(workload: &Workload, engines: &[Box<dyn Engine>], runs: usize, folder: &Path) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for engine in engines {
        engine.prepare(workload, folder)?;
        all.push(Series { engine: engine.name(), runs: Vec::new() });
    }
    let mut first = None;
    // The engines take turns, so that a slow spell of the machine falls on all of them.
    for run in 1..=runs {
        for (engine, series) in engines.iter().zip(&mut all) {
            let usage = engine.run(workload, folder)?;
            eprintln!("  run {run} of {runs}: {} took {:.2} s", series.engine, usage.seconds);
            series.runs.push(usage);
            let rows = rows::Rows::read(&series.engine, &engine.results(workload, folder)?)?;
            match &first {
                Some(first) => rows.ensure_same(first)?,
                None => first = Some(rows),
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
