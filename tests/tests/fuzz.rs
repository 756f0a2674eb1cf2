//! Each fuzz target on its seeds, on every input that once failed it, and on seeded mutations of both.

#![allow(clippy::unwrap_used)]

use std::fs;

use fastrand::Rng;
use stylus_tests::fuzz::{INPUT_BYTES, Meter, TARGETS, Target};

#[global_allocator]
static METER: Meter = Meter;

const MUTANTS: usize = 3000;
/// Ends of ranges, and MessagePack's marks for wide numbers and long lists.
const TELLING_BYTES: [u8; 12] = [0, 1, 0x7f, 0x80, 0xff, 0xc0, 0xc6, 0xce, 0xcf, 0xdd, 0xdf, b'"'];

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=input.len());
    let span = at..input.len().min(at + random.usize(1..=8));
    match random.u8(..8) {
        0 => input.truncate(at),
        1 => drop(input.drain(span)),
        2 => drop(input.splice(at..at, input[span].to_vec())),
        3 => input[span].fill(random.choice(TELLING_BYTES).unwrap()),
        kind => input[span].iter_mut().take(1).for_each(|byte| match kind {
            4 => *byte = random.choice(TELLING_BYTES).unwrap(),
            5 => *byte = byte.wrapping_add_signed(random.i8(-2..=2)),
            _ => *byte ^= 1 << random.u8(..8),
        }),
    }
    input.truncate(INPUT_BYTES);
}

fn check(target: &Target, input: &[u8]) -> bool {
    std::panic::catch_unwind(|| target.check(input))
        .unwrap_or_else(|_| panic!("{} failed on b\"{}\"", target.name, input.escape_ascii()))
}

fn exercise(target: &Target) {
    let mut inputs = (target.seeds)();
    assert!(inputs.iter().all(|seed| check(target, seed)), "{} refuses a seed", target.name);
    let found = fs::read_dir(format!("{}/fuzz/found/{}", env!("CARGO_MANIFEST_DIR"), target.name));
    let mut found: Vec<_> = found.into_iter().flatten().map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    found.sort();
    found.iter().for_each(|input| _ = check(target, input));
    inputs.extend(found);

    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..MUTANTS {
        let mut input = random.choice(&inputs).unwrap().clone();
        (0..random.u8(1..=3)).for_each(|_| mutate(&mut input, &mut random));
        accepted += usize::from(check(target, &input));
    }
    assert!((MUTANTS / 200..MUTANTS).contains(&accepted), "{} accepted {accepted}, so it tests little", target.name);
}

#[test]
fn no_parser_panics_or_hoards_and_what_it_accepts_survives_a_round_trip() {
    std::thread::scope(|scope| TARGETS.iter().for_each(|target| drop(scope.spawn(|| exercise(target)))));
}
