//! Real processes under a steady load and overlapping faults still give the exact answer.
//!
//! `make chaos` is this test with more faults. The seed fixes the events and the order of the faults; where
//! each lands in a step is up to the machine.

pub mod answer;
pub mod counts;
mod fault;
mod fleet;
pub mod load;
mod service;

use std::time::{Duration, Instant};

use stylus_tests::redis::Redis;

use self::fault::{Fault, Tally};
use self::fleet::Fleet;
use self::load::Load;

const SHORT_RUN_FAULTS: u64 = 25;
/// Some faults make a shard repeat its whole journal, which the load keeps adding to. So a long run is several.
const FAULTS_PER_PIPELINE: u64 = 100;
const LONGEST_GAP_MS: u64 = 250;
const EVENTS_PER_TICK: usize = 60;

#[test]
fn results_are_exact_through_every_kind_of_fault() {
    let (seed, faults) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", SHORT_RUN_FAULTS));
    println!("chaos: seed {seed}, at least {faults} faults");
    let (mut random, mut tally, start) = (fastrand::Rng::with_seed(seed), Tally::default(), Instant::now());
    while !tally.is_enough(faults) {
        let until = faults.min(tally.total() + FAULTS_PER_PIPELINE);
        run_pipeline(&mut random, &mut tally, until, start);
    }
    println!("\n{tally}");
}

/// Strikes a new pipeline until the tally has `faults`, and checks its results.
fn run_pipeline(random: &mut fastrand::Rng, tally: &mut Tally, faults: u64, start: Instant) {
    let redis = Redis::start().unwrap();
    let project = counts::project(&answer::pipeline(), &redis.url());
    let mut fleet = Fleet::start(&project, redis);
    let load = Load::start(&project, fleet.address(), random.u64(..), EVENTS_PER_TICK);
    fleet.settle();
    let follower = project.spawn(&format!("consume totals --follow --broker {}", fleet.address()));

    while !tally.is_enough(faults) {
        for fault in Fault::round(random) {
            fault.strike(&mut fleet, &mut random.fork(), tally);
            // This only spreads the faults over the stages of a step. No outcome depends on it.
            fleet.tend_for(Duration::from_millis(random.u64(..LONGEST_GAP_MS)));
        }
        // Otherwise a slow machine could leave all the work until the faults are over.
        fleet.settle();
        println!("{:>5} faults after {:.0} s", tally.total(), start.elapsed().as_secs_f64());
    }
    println!("{} copies were fenced.", fleet.fenced());

    let events = load.finish();
    let counted = counts::expected(&events[..events.len() - answer::PARTITIONS]);
    let answer = answer::Answer::of(events);
    answer.await_all(&project, &follower);
    counts::await_all(&project, &counted);
    // With the shards stopped, no surplus row can come after the check.
    let _broker = fleet.stop_shards();
    answer.assert_exact(&project, &follower);
    counts::assert_exact(&project, &counted);
}

pub fn setting(variable: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} takes a whole number, not {text:?}"));
    std::env::var(variable).map_or(default, parse)
}
