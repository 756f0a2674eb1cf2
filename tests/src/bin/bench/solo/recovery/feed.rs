//! Payments into accounts: one for each account, then random ones on a fixed schedule, by Zipf's law.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stylus::Offset;
use stylus_client::Client;
use stylus_client::batch::Builder;
use stylus_client::protocol::{Append, Commit, Guard, PartitionId};

use super::super::{START_MS, ensure_count};
use crate::Result;

pub const EVENTS_PER_SECOND: u64 = 100_000;
/// The bystander passes on payments of this many cents and more, which is one in a hundred.
pub const LARGE_CENTS: u32 = 9_900;
const CENTS: u32 = 10_000;
const TICK: Duration = Duration::from_millis(10);
const EVENTS_PER_BATCH: u64 = 2_000;
const EVENTS_PER_COMMIT: u64 = 50_000;
/// Names are scrambled, as keys in order would flatter RocksDB. The second factor undoes the first.
const SCRAMBLE: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xf1de_83e1_9937_733d];

/// When each event is due, whether or not the broker and the nodes keep up.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    pub first: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Total {
    payments: u64,
    cents: u64,
}

/// Sends payments, and knows what they add up to.
pub struct Feed {
    log: Client,
    random: fastrand::Rng,
    commits: u64,
    totals: Vec<Total>,
    pub sent: u64,
    pub large: u64,
}

impl Schedule {
    /// The number of events that are due by `time`.
    pub fn due(self, time: Instant) -> u64 {
        self.first + (time.saturating_duration_since(self.start).as_secs_f64() * EVENTS_PER_SECOND as f64) as u64
    }

    /// How long the event at `position` has been due.
    pub fn lag_seconds(self, position: u64, time: Instant) -> f64 {
        self.due(time).saturating_sub(position) as f64 / EVENTS_PER_SECOND as f64
    }
}

impl Feed {
    pub fn new(log: Client, accounts: u32) -> Self {
        let totals = vec![Total::default(); accounts as usize];
        Self { log, random: fastrand::Rng::with_seed(1), commits: 0, totals, sent: 0, large: 0 }
    }

    /// Sends events until `count` have been sent in all.
    pub async fn send_until(&mut self, count: u64) -> Result<()> {
        while self.sent < count {
            let (end, mut appends) = (count.min(self.sent + EVENTS_PER_COMMIT), Vec::new());
            while self.sent < end {
                let batch = self.batch(EVENTS_PER_BATCH.min(end - self.sent))?.finish();
                appends.push(Append { to: PartitionId::new("events", 0), batch });
            }
            self.log.commit(Commit { guard: Guard::Producer { id: 1, sequence: self.commits }, appends }).await?;
            self.commits += 1;
        }
        Ok(())
    }

    pub async fn keep_to(&mut self, schedule: Schedule, stop: &AtomicBool) -> Result<()> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        while !stop.load(Ordering::Relaxed) {
            ticks.tick().await;
            self.send_until(schedule.due(Instant::now())).await?;
        }
        Ok(())
    }

    fn batch(&mut self, events: u64) -> Result<Builder> {
        let (mut batch, mut line, accounts) = (Builder::new(), Vec::new(), self.totals.len() as u64);
        for _ in 0..events {
            let account = if self.sent < accounts { self.sent } else { zipf(self.random.f64(), accounts) };
            let (name, cents) = (account.wrapping_mul(SCRAMBLE[0]), self.random.u32(..CENTS));
            let ts = START_MS + self.sent * 1_000 / EVENTS_PER_SECOND;
            line.clear();
            write!(line, r#"{{"ts":{ts},"account":"{name:016x}","cents":{cents}}}"#)?;
            batch.push(&line);
            let total = &mut self.totals[account as usize];
            *total = Total { payments: total.payments + 1, cents: total.cents + u64::from(cents) };
            self.sent += 1;
            self.large += u64::from(cents >= LARGE_CENTS);
        }
        Ok(batch)
    }

    /// Checks that `found`, each an account's name, payments and cents, are those of every account.
    pub fn check_totals(&self, found: impl Iterator<Item = (u64, u64, u64)>) -> Result<()> {
        let total = |name: u64| self.totals.get(name.wrapping_mul(SCRAMBLE[1]) as usize);
        let right = found.filter(|&(name, payments, cents)| total(name) == Some(&Total { payments, cents })).count();
        ensure_count("accounts with the right totals", right as u64, self.totals.len() as u64)
    }

    /// Checks that each of the `rows` results is newer than its account's last, and that the newest are right.
    pub async fn check(&self, rows: u64) -> Result<()> {
        let (results, mut next) = (PartitionId::new("results", 0), Offset(0));
        let (mut newest, mut stale) = (vec![Total::default(); self.totals.len()], 0);
        while next.0 < rows {
            let to = next.plus(EVENTS_PER_COMMIT).min(Offset(rows));
            for value in stylus::log::values(&self.log, &results, next, to).await? {
                let row = str::from_utf8(&value)?;
                let known = parse(row).and_then(|(account, total)| Some((newest.get_mut(account)?, total)));
                let (last, total) = known.ok_or_else(|| format!("{row} is no account's total"))?;
                stale += u64::from(total.payments <= last.payments);
                *last = total;
            }
            next = to;
        }
        ensure_count("repeated rows", stale, 0)?;
        let right = newest.iter().zip(&self.totals).filter(|(found, expected)| found == expected).count();
        ensure_count("accounts with the right totals", right as u64, self.totals.len() as u64)
    }
}

/// Turns a uniform `share` into one of `accounts`, so that the chance of the nth is about proportional to 1/n.
fn zipf(share: f64, accounts: u64) -> u64 {
    (((accounts + 1) as f64).powf(share) as u64 - 1).min(accounts - 1)
}

/// By hand, since with a JSON parser the check would take as long as the benchmark.
fn parse(row: &str) -> Option<(usize, Total)> {
    let (name, rest) = row.strip_prefix(r#"{"account":""#)?.split_at_checked(16)?;
    let (payments, rest) = rest.strip_prefix(r#"","payments":"#)?.split_once(',')?;
    let cents = rest.strip_prefix(r#""cents":"#)?.strip_suffix('}')?;
    let account = u64::from_str_radix(name, 16).ok()?.wrapping_mul(SCRAMBLE[1]);
    Some((account.try_into().ok()?, Total { payments: payments.parse().ok()?, cents: cents.parse().ok()? }))
}
