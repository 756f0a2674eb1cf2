//! What each of the lessons in docs/sources.md gains, and how estimated watermarks fare. Brokers and shards
//! run in this process, on a disk in memory, so that only the delays put in on purpose are measured.

// The rig is the tests', and like them it stops at the first fault.
#![allow(clippy::unwrap_used)]

#[path = "../../../../stylus/tests/shard/delays.rs"]
mod delays;
#[allow(dead_code)]
#[path = "../../../../stylus/tests/shard/hindered.rs"]
mod hindered;
#[allow(dead_code)]
#[path = "../../../../stylus/tests/shard/rig.rs"]
mod rig;

mod cases;
mod measure;
mod on_path;

use delays::Delay;

#[tokio::main]
async fn main() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    println!("{cores} cores; each rate is the median of {} runs over {} records", measure::RUNS, measure::RECORDS);
    cases::splitting().await;
    cases::stalled_source().await;
    cases::metadata().await;
    cases::fetching_ahead().await;
    confidence();
}

fn confidence() {
    const RECORDS: usize = 2_000_000;
    println!("\nconfidence = 0.99, over {RECORDS} records");
    println!("  {:12} {:>10} {:>9} {:>11} {:>11}", "delays", "records/s", "on time", "trails by", "best fixed");
    for (seed, delay) in (0..).zip(Delay::ALL) {
        for rate in [100.0, 10_000.0] {
            let (name, outcome) = (format!("{delay:?}"), delay.outcome(0.99, RECORDS, rate, seed));
            let (percent, trail, ideal) = (100.0 * outcome.on_time, outcome.trail, outcome.ideal_trail);
            println!("  {name:12} {rate:10} {percent:8.2}% {trail:9.1} s {ideal:9.1} s");
        }
    }
}
