//! DuckDB, reading the events from their file: the speed of a batch, with no log and no recovery.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Engine, Kind, output};
use crate::Result;
use crate::usage::{self, Usage};
use crate::workload::Workload;

const RESULTS_FILE: &str = "duckdb.jsonl";

/// Takes a thread count and a statement. It times the statement itself, to leave out Python's start-up.
const DRIVER: &str = "
import duckdb, sys, time
database = duckdb.connect(config={'threads': sys.argv[1], 'preserve_insertion_order': False})
database.execute('SET enable_progress_bar = false')
start, cpu = time.perf_counter(), time.process_time()
database.execute(sys.argv[2])
print(time.perf_counter() - start, time.process_time() - cpu)
";

#[derive(Clone)]
pub struct DuckDb {
    python: PathBuf,
    version: String,
    threads: usize,
}

impl DuckDb {
    pub fn new(python: &Path, threads: usize) -> Result<Self> {
        let version = output(Command::new(python).args(["-I", "-c", "import duckdb; print(duckdb.__version__)"]))?;
        Ok(Self { python: python.to_owned(), version: version.trim().to_owned(), threads })
    }
}

impl Engine for DuckDb {
    fn name(&self) -> String {
        format!("DuckDB {}", self.version)
    }

    fn kind(&self) -> Kind {
        Kind::Batch
    }

    fn run(&self, workload: &Workload, folder: &Path) -> Result<Usage> {
        // Freeing the last run's file is not part of the work.
        if folder.join(RESULTS_FILE).exists() {
            fs::remove_file(folder.join(RESULTS_FILE))?;
        }
        let statement =
            format!("COPY ({}) TO '{RESULTS_FILE}' (FORMAT json)", fs::read_to_string(workload.file("duckdb.sql"))?);
        let mut command = Command::new(&self.python);
        command.args(["-I", "-c", DRIVER, &self.threads.to_string(), &statement]).current_dir(folder);
        let (usage, times) = usage::measure(&mut command, folder)?;
        let (seconds, cpu_seconds) = times.trim().split_once(' ').ok_or_else(|| format!("DuckDB printed {times:?}"))?;
        Ok(Usage { seconds: seconds.parse()?, cpu_seconds: cpu_seconds.parse()?, ..usage })
    }

    fn results(&self, _: &Workload, folder: &Path) -> Result<PathBuf> {
        Ok(folder.join(RESULTS_FILE))
    }
}
