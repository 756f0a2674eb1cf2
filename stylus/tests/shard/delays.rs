//! Seeded streams of delayed records, and how an estimated watermark fares on them.

use stylus::Timestamp;
use stylus::confidence::{Confidence, Estimate};

const SECOND: f64 = 1e6;
const YEAR: i64 = 365 * 86_400 * 1_000_000;

/// How records are delayed on their way to the log.
#[derive(Clone, Copy, Debug)]
pub enum Delay {
    /// Up to 10 s.
    Uniform,
    /// A mean of 2 s.
    Exponential,
    /// A median of 1 s, and a sigma of 1.
    LogNormal,
    /// At least 0.5 s, with a shape of 1.5, so the variance is infinite.
    Pareto,
    /// Up to 1 s, but one in twenty takes a minute or so.
    Bimodal,
    /// Exponential, and one timestamp in 10,000 is wrong by years, the very first among them.
    Wild,
}

pub struct Outcome {
    pub on_time: f64,
    /// How far the watermark is behind the present, in seconds: the median over the records.
    pub trail: f64,
    /// The least fixed trail that has the wanted share on time, chosen with hindsight.
    pub ideal_trail: f64,
}

impl Delay {
    pub const ALL: [Self; 6] =
        [Self::Uniform, Self::Exponential, Self::LogNormal, Self::Pareto, Self::Bimodal, Self::Wild];

    fn seconds(self, random: &mut fastrand::Rng) -> f64 {
        let (u, v) = (1.0 - random.f64(), random.f64());
        match self {
            Self::Uniform => 10.0 * u,
            Self::Exponential | Self::Wild => -2.0 * u.ln(),
            Self::LogNormal => ((-2.0 * u.ln()).sqrt() * (std::f64::consts::TAU * v).cos()).exp(),
            Self::Pareto => 0.5 / u.powf(1.0 / 1.5),
            Self::Bimodal if v < 0.05 => 50.0 + 20.0 * u,
            Self::Bimodal => u,
        }
    }

    /// Runs `records` that arrive at `rate` a second through an estimate.
    pub fn outcome(self, share: f64, records: usize, rate: f64, seed: u64) -> Outcome {
        let (mut random, confidence) = (fastrand::Rng::with_seed(seed), Confidence::new(share).unwrap());
        let (mut estimate, mut on_time) = (Estimate::default(), 0);
        let (mut trails, mut delays) = (Vec::new(), Vec::new());
        for index in 0..records {
            let (now, delay) = (index as f64 / rate, self.seconds(&mut random));
            let mut time = Timestamp(((now - delay) * SECOND) as i64);
            if matches!(self, Self::Wild) && index % 10_000 == 0 {
                time.0 += if index % 20_000 == 0 { 3 * YEAR } else { -30 * YEAR };
            }
            on_time += usize::from(time >= estimate.watermark());
            trails.push(now - estimate.watermark().0 as f64 / SECOND);
            delays.push(delay);
            estimate.observe(time, confidence);
        }
        let on_time = on_time as f64 / records as f64;
        Outcome { on_time, trail: quantile(trails, 0.5), ideal_trail: quantile(delays, share) }
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    let index = (values.len() as f64 * share) as usize;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}
