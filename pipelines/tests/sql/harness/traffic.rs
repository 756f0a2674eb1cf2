//! Seeded, disorderly input. Times fall on a coarse grid, so that many meet a bound or a watermark exactly.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::pick;
use crate::model::{Record, SECOND};

/// 2024-03-01T00:00:00Z.
const MARCH_2024: i64 = 1_709_251_200 * SECOND;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: &'static str,
    pub partitions: u32,
    pub lateness: i64,
}

#[derive(Clone, Debug)]
pub struct Traffic {
    pub sources: Vec<Source>,
    pub start: i64,
    /// The grid's pitch.
    pub tick: i64,
    /// The length of a round, in ticks.
    pub ticks: i64,
    /// In each round.
    pub records: usize,
    /// A drain follows each.
    pub rounds: usize,
    pub keys: u32,
    /// The share of records that have the first key.
    pub hot_share: f64,
    /// Whether two records of a key may have the same time.
    pub ties: bool,
}

impl Traffic {
    pub fn new(rng: &mut Rng, streams: &[&'static str]) -> Self {
        Self::on_grid(rng, streams, SECOND)
    }

    pub fn on_grid(rng: &mut Rng, streams: &[&'static str], tick: i64) -> Self {
        let source = |&name| Source { name, partitions: rng.u32(1..=4), lateness: pick(rng, &[0, 2, 5, 15]) * tick };
        Self {
            sources: streams.iter().map(source).collect(),
            // Division rounds the other way before 1970.
            start: pick(rng, &[MARCH_2024, MARCH_2024, -100 * tick]),
            tick,
            ticks: rng.i64(150..300),
            records: pick(rng, &[60, 200, 200, 600]),
            rounds: 1,
            keys: pick(rng, &[2, 6, 40]),
            hot_share: pick(rng, &[0.0, 0.0, 0.5]),
            ties: true,
        }
    }

    /// The records, in the order of their appends.
    pub fn generate(&self, rng: &mut Rng) -> Vec<Record> {
        let (disorder, is_blurred) = (pick(rng, &[1, 4, 12, 30]), rng.u8(..3) == 0);
        let mut log: Vec<Record> = Vec::new();
        let mut greatest = BTreeMap::new();
        let mut taken = BTreeSet::new();
        // Partitions run on clocks of their own, so each has another watermark.
        let mut skews = BTreeMap::new();
        for index in 0..self.rounds * self.records {
            let source = &self.sources[rng.usize(..self.sources.len())];
            let partition = rng.u32(..source.partitions);
            let skew = *skews.entry((source.name, partition)).or_insert_with(|| pick(rng, &[0, 0, 3, 20]));
            let delay = match rng.u8(..20) {
                0 => rng.i64(0..100),
                1..10 => rng.i64(0..=disorder),
                _ => 0,
            };
            let now = index as i64 * self.ticks / self.records as i64;
            let blur = if is_blurred { rng.i64(-1..=1) } else { 0 };
            let ts = self.start + (now - skew - delay) * self.tick + blur;
            let key = if rng.f64() < self.hot_share { 0 } else { rng.u32(..self.keys) };
            let k = (rng.u8(..12) > 0).then(|| format!("k{key}"));
            if !taken.insert((k.clone(), ts)) && !self.ties {
                continue;
            }
            let before = greatest.entry((source.name, partition)).or_insert(i64::MIN);
            log.push(Record {
                id: index as i64,
                ts,
                k,
                g: rng.i64(0..3),
                v: (rng.u8(..8) > 0).then(|| rng.i64(-5..15)),
                stream: source.name,
                partition,
                round: index / self.records,
                watermark: before.saturating_sub(source.lateness),
            });
            *before = ts.max(*before);
        }
        log
    }

    /// The least watermark of any partition, after `log`.
    pub fn watermark(&self, log: &[Record]) -> i64 {
        let of = |source: &Source, partition| {
            let records = log.iter().filter(|record| (record.stream, record.partition) == (source.name, partition));
            records.map(|record| record.ts - source.lateness).max().unwrap_or(i64::MIN)
        };
        self.sources.iter().flat_map(|source| (0..source.partitions).map(move |it| of(source, it))).min().unwrap()
    }
}
