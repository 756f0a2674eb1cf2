//! What the tests run on.

pub mod case;
mod compare;
pub mod json;
mod processors;
pub mod property;
pub mod rig;
mod shard;
pub mod traffic;

/// A seeded choice among a few.
pub fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
