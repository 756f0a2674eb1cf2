//! Which old uploads stay, so that a replay can start near any time in the recent past. Pure.
//!
//! Time is cut into fixed slots, and the first upload in each stays. So one that has been picked is not given up for
//! a later one, and nothing needs to be remembered between uploads.

use std::time::Duration;

use crate::Timestamp;

/// A replay repeats at most this part of the history before it reaches its first step.
const SLOTS: u32 = 24;

/// What an upload is to the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It stays.
    First,
    /// It stays only if the node was changed or reset there.
    Within,
    Before,
}

/// The place of each upload, given their times in order. The newest stands for the present.
pub(super) fn places(times: &[Timestamp], history: Duration) -> Vec<Place> {
    let Some(newest) = times.last().filter(|_| !history.is_zero()) else { return vec![Place::Before; times.len()] };
    let (horizon, slot_micros) = (newest.minus(history), Timestamp(0).plus(history / SLOTS).0.max(1));
    let slot = |index: usize| times[index].0.div_euclid(slot_micros);
    let is_first = |index: usize| index == 0 || slot(index - 1) != slot(index);
    // The horizon itself must be reachable.
    let oldest = (0..times.len()).rfind(|&index| is_first(index) && times[index] <= horizon).unwrap_or(0);
    let place = |index: usize| match index {
        _ if index < oldest => Place::Before,
        _ if is_first(index) => Place::First,
        _ => Place::Within,
    };
    (0..times.len()).map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HISTORY: Duration = Duration::from_secs(24 * 3600);

    #[test]
    fn every_time_in_the_history_has_an_upload_shortly_before_it() {
        let (mut random, mut kept, mut now) = (fastrand::Rng::with_seed(3), Vec::new(), Timestamp(0));
        let pause = Duration::from_secs(600);
        for _ in 0..2_000 {
            now = now.plus(pause.mul_f64(random.f64()));
            kept.push(now);
            let mut places = places(&kept, HISTORY).into_iter();
            kept.retain(|time| places.next() == Some(Place::First) || *time == now);
            assert!(kept.len() <= SLOTS as usize + 3, "{}", kept.len());
            assert!(kept.windows(2).all(|pair| pair[1].since(pair[0]) <= HISTORY / SLOTS + pause));
        }
        assert!(now.since(Timestamp(0)) > 3 * HISTORY && kept[0] <= now.minus(HISTORY));
    }

    #[test]
    fn without_a_history_none_stays() {
        assert_eq!(places(&[Timestamp(1), Timestamp(2)], Duration::ZERO), [Place::Before; 2]);
    }
}
