//! A running count for each key, written in Python for Stylus and for Quix Streams.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Bench, Solo};
use crate::engine::kafka::{Kafka, Sizing};
use crate::engine::{Kind, output};
use crate::figure::Figure;
use crate::report::{self, Series};
use crate::rows::Rows;
use crate::workload::{Size, input_file, inputs};
use crate::{Result, usage};

pub const SOLO: Solo = Solo { name: "python-count", run };

const TESTS: &str = env!("CARGO_MANIFEST_DIR");
const FULL_EVENTS: u64 = 1_000_000;
/// One of the peer's takes most of a minute.
const MOST_RUNS: usize = 2;
const SOURCE: &str = "requests";

fn run(bench: &Bench<'_>) -> Result<()> {
    let Bench { stylus, options, folder } = *bench;
    let size = Size { events: options.events.unwrap_or(FULL_EVENTS), keys: options.keys.unwrap_or(Size::FULL.keys) };
    println!("{}: a running count of {} events over {} keys, a result for each", SOLO.name, size.events, size.keys);
    let expected = generate(size, folder)?;
    let (tests, ours) = (Path::new(TESTS), Path::new(TESTS).join("workloads").join(SOLO.name));
    fs::copy(ours.join("count.py"), folder.join("count.py"))?;
    stylus.load(&fs::read_to_string(ours.join("pipeline.toml"))?, &[SOURCE], folder)?;

    let python = output(&mut Command::new(tests.join("../ops/setup/quix.sh")))?;
    let version = "from importlib.metadata import version; print(version('quixstreams'))";
    let version = output(Command::new(python.trim()).args(["-c", version]))?;
    let kafka = Kafka::start(folder, Sizing::Fast)?;
    let quix = |verb: &str, path: &Path| {
        let mut command = Command::new(python.trim());
        command.arg(tests.join("peers/quix/quix_count.py")).args([verb, &kafka.servers]).arg(path);
        command
    };
    output(&mut quix("load", &folder.join(input_file(SOURCE))))?;

    let mut all =
        [("Stylus".to_owned(), Kind::Stylus), (format!("Quix Streams {}", version.trim()), Kind::RocksDbPeer)]
            .map(|(engine, kind)| Series { engine, kind, runs: Vec::new() });
    for _ in 0..options.runs.min(MOST_RUNS) {
        let ours = (stylus.drain(folder)?, stylus.consume("counts", folder)?);
        let theirs = (usage::measure_marked(&mut quix("run", folder), kafka.pid(), folder)?, folder.join("quix.jsonl"));
        for (series, (usage, results)) in all.iter_mut().zip([ours, theirs]) {
            eprintln!("  {} took {:.2} s", series.engine, usage.seconds);
            Rows::read(&series.engine, &results)?.ensure_same(&expected)?;
            series.runs.push(usage);
        }
    }
    println!("Every run gave the right {} rows.\n", expected.count());
    report::table(&all, size.events);
    let ratio = all[1].seconds().median / all[0].seconds().median;
    println!("\n{}", Figure::ratio("A node in Python against Quix Streams", ratio, 3.0, None));
    Ok(())
}

/// Writes the requests, and returns the right answer.
fn generate(size: Size, folder: &Path) -> Result<Rows> {
    eprintln!("  generating events");
    let (mut hits, mut answer) = (HashMap::new(), Vec::new());
    let requests = inputs::steady_requests(size).inspect(|request| {
        let hits = hits.entry(request.client).or_insert(0_u64);
        *hits += 1;
        answer.push(format!(r#"{{"client":"{}","hits":{hits}}}"#, request.client));
    });
    inputs::write(folder, SOURCE, requests)?;
    inputs::write(folder, "expected", answer)?;
    Rows::read("a plain count", &folder.join(input_file("expected")))
}
