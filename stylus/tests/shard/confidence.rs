//! Watermarks that are estimated from the disorder seen.

use stylus::Timestamp;
use stylus::confidence::{Confidence, Estimate};
use stylus::node::SourceTime;

use crate::delays::Delay;
use crate::rig::{RULES, Rig, batch, node, seconds, source, stream};
use crate::small;
use crate::tap::Tap;

#[test]
fn about_the_wanted_share_is_on_time_without_waiting_much_too_long() {
    for (seed, delay) in (0..).zip(Delay::ALL) {
        for (share, rate) in [(0.9, 100.0), (0.99, 1.0), (0.99, 1000.0), (0.999, 100.0)] {
            // Long beside the delays: the first watermarks are set before the longest delays can be known.
            let outcome = delay.outcome(share, 2_000_000, rate, seed);
            let case = format!("{delay:?} at {rate}/s: {} for {share}, {} s behind", outcome.on_time, outcome.trail);
            assert!((0.75..1.25).contains(&((1.0 - outcome.on_time) / (1.0 - share))), "{case}");
            assert!(outcome.trail < 1.5 * outcome.ideal_trail + 4.0 / rate, "{case}");
        }
    }
}

#[test]
fn no_times_make_it_fall_overflow_or_grow() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut estimate, confidence) = (Estimate::default(), Confidence::new(0.5 + random.f64() * 0.499).unwrap());
        for _ in 0..2000 {
            let before = estimate.watermark();
            let time = [i64::MIN, i64::MAX, random.i64(..), random.i64(0..1000)][random.usize(..4)];
            estimate.observe(Timestamp(time), confidence);
            assert!(estimate.watermark() >= before);
            assert!(rmp_serde::to_vec(&estimate).unwrap().len() < 200);
        }
    }
}

#[tokio::test]
async fn steps_and_restarts_do_not_change_it() {
    let (mut random, confidence) = (fastrand::Rng::with_seed(7), Confidence::new(0.95).unwrap());
    let times: Vec<i64> = (0..3000).map(|index| index - random.i64(0..50)).collect();
    let node = node("n", 1, vec![source("a", 1, SourceTime { confidence: Some(confidence), ..RULES })]);
    let (rig, tap) = (Rig::new(&[stream("a", 1)]).await, Tap::default());
    for (from, to) in [(0, 7), (7, 1000), (1000, 3000)] {
        let running = rig.start(&node, 0, rig.log(), small(), tap.clone());
        for part in times[from..to].chunks(random.usize(5..200)) {
            rig.append([batch("a", 0, part.iter().copied())]).await;
        }
        tap.rows(to).await;
        running.stop().await;
    }

    let (mut estimate, start) = (Estimate::default(), -seconds(Timestamp(0)).unwrap());
    for row in tap.rows(3000).await {
        assert_eq!(row.watermark, seconds(estimate.watermark()));
        estimate.observe(Timestamp((start + row.time) * 1_000_000), confidence);
    }
    assert!(tap.watermarks()[0] > Some(2900));
}
