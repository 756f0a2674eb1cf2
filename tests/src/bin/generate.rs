//! Writes the input files of an example pipeline.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use stylus_tests::examples::log_merge::{CENTRES, Searches};
use stylus_tests::examples::{MINUTE, trending};

const USAGE: &str = "usage: generate trending|log-merge FOLDER [SEED]";
const SPAN: i64 = 120 * MINUTE;
/// Milliseconds between events.
const GAP: i64 = 50;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let seed = arguments.get(2).map_or(Some(1), |seed| seed.to_str()?.parse().ok());
    let outcome = match (&arguments[..], seed) {
        ([name, folder] | [name, folder, _], Some(seed)) if name == "trending" => trending(folder.as_ref(), seed),
        ([name, folder] | [name, folder, _], Some(seed)) if name == "log-merge" => log_merge(folder.as_ref(), seed),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("generate: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn trending(folder: &Path, seed: u64) -> Result<(), String> {
    write(folder, "pages.jsonl", trending::pages())?;
    write(folder, "events.jsonl", trending::Events::new(seed, GAP).until(SPAN))
}

fn log_merge(folder: &Path, seed: u64) -> Result<(), String> {
    let searches = Searches::new(seed, GAP, SPAN);
    for centre in 0..CENTRES {
        write(folder, &format!("queries-{}.jsonl", centre + 1), searches.queries(centre))?;
        write(folder, &format!("clicks-{}.jsonl", centre + 1), searches.clicks(centre))?;
    }
    Ok(())
}

fn write(folder: &Path, name: &str, records: impl IntoIterator<Item = impl Display>) -> Result<(), String> {
    let path = folder.join(name);
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = BufWriter::new(File::create(&path)?);
        records.into_iter().try_for_each(|record| writeln!(file, "{record}"))?;
        file.flush()
    };
    write().map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}
