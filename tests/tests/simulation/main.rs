//! A seeded, deterministic simulation of the production broker, client and shards under faults.
//! `docs/simulation.md` says what it covers.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod check;
mod fault;
mod lockstep;
mod machines;
mod pipeline;
mod run;
mod sweep;
mod world;

use check::Kind;
use fault::Sabotage;
use run::Setup;

/// The seeds within which each sabotage must be caught.
const SABOTAGED_SEEDS: u64 = 300;

#[test]
fn hundreds_of_seeds_meet_every_fault_and_stay_exact() {
    let summary = sweep::run(0..300);
    println!("{summary}");
    assert!(summary.findings.is_empty(), "{summary}");
    assert_eq!(summary.never_fired(), []);
}

#[test]
fn a_seed_gives_the_same_trace_twice_and_no_other_seed_gives_it() {
    let traces = || (1000..1030).map(|seed| run::run(Setup::of(seed)).trace).collect::<Vec<_>>();
    let mut first = traces();
    assert_eq!(first, std::thread::spawn(traces).join().unwrap());
    first.sort();
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

/// In each, retention trims the log under a shard that is recovering without the store. It must try again, not refuse.
#[test]
fn seeds_that_once_failed_stay_exact() {
    for seed in [2908, 7006, 7867, 8858] {
        assert_eq!(run::run(Setup::of(seed)).finding, None, "seed {seed}");
    }
}

/// Some seed that passes as it is must give one of `kinds` under `sabotage`.
fn assert_caught(sabotage: Sabotage, kinds: &[Kind]) {
    let caught = (0..SABOTAGED_SEEDS).find_map(|seed| {
        let finding = run::run(Setup { sabotage: Some(sabotage), ..Setup::of(seed) }).finding?;
        kinds.contains(&finding.kind).then_some((seed, finding))
    });
    let (seed, finding) = caught.unwrap_or_else(|| panic!("no seed found {kinds:?} with {sabotage:?}"));
    println!("{sabotage:?} is caught by seed {seed}: {finding}");
    assert_eq!(run::run(Setup::of(seed)).finding, None);
}

#[test]
fn a_missing_fsync_of_the_write_ahead_log_is_caught() {
    // Most often a mark survives that an entry below it does not, and the broker refuses to start.
    assert_caught(Sabotage::NoWalSync, &[Kind::NeverVisible, Kind::Withdrawn, Kind::Damaged]);
}

#[test]
fn a_missing_fsync_of_segments_is_caught() {
    assert_caught(Sabotage::NoSegmentSync, &[Kind::Damaged]);
}

#[test]
fn a_missing_fsync_of_the_folder_is_caught() {
    assert_caught(Sabotage::NoFolderSync, &[Kind::NeverVisible, Kind::Withdrawn, Kind::Damaged]);
}

#[test]
fn a_missing_epoch_check_is_caught() {
    assert_caught(Sabotage::NoEpochCheck, &[Kind::Lost, Kind::Duplicated, Kind::WrongTotal]);
}

/// One seed is run with its trace printed.
#[test]
#[ignore = "`make simulate` runs it, and sets SEEDS"]
fn chosen_seeds() {
    let seeds = std::env::var("SEEDS").unwrap_or_default();
    let number =
        |text: &str| text.parse().unwrap_or_else(|_| panic!("SEEDS is {seeds:?}; give one such as 17 or 0..500"));
    if let Some((from, to)) = seeds.split_once("..") {
        assert!(number(from) < number(to), "SEEDS={seeds} holds no seed");
        let summary = sweep::run(number(from)..number(to));
        println!("{summary}");
        assert!(summary.findings.is_empty(), "{} seeds failed", summary.findings.len());
    } else {
        let outcome = run::run(Setup { prints: true, ..Setup::of(number(&seeds)) });
        println!("trace {:016x}", outcome.trace);
        assert_eq!(outcome.finding, None);
    }
}
