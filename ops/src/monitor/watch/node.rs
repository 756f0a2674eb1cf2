//! How each node does, and why, from two surveys. Pure.

use stylus::metrics::Figures;
use stylus::reject::Reason;

use crate::console::bottleneck;
use crate::monitor::shards::{ShardStatus, State};
use crate::monitor::table::{count, span};

const BEHIND_SECONDS: f64 = bottleneck::USUAL.as_secs_f64();
/// The share of its time from which processing is what limits a shard.
const BUSY: f64 = 0.7;

/// A node, over all its shards. Rates are for each second, and need two pulses from one process.
#[derive(Default)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) shards: usize,
    /// It has stopped and left the file, so it holds nothing up.
    pub(super) is_removed: bool,
    pub(super) down: Vec<u32>,
    pub(super) starting: Vec<u32>,
    pub(super) read_rate: Option<f64>,
    pub(super) written_rate: Option<f64>,
    pub(super) lag_records: u64,
    pub(super) lag_seconds: f64,
    pub(super) lag_rate: Option<f64>,
    /// The share of its time that the busiest shard spends processing.
    pub(super) busy: Option<f64>,
    /// The only one of several shards that is behind.
    pub(super) straggler: Option<u32>,
    /// Not 0 for a sink.
    pub(super) batching_seconds: f64,
    /// Its uploads or deliveries.
    pub(super) is_failing: bool,
    pub(super) watermark_delay_seconds: Option<f64>,
    pub(super) rejects: u64,
    pub(super) state_bytes: Option<u64>,
}

/// `before` is an earlier survey, and the seconds since.
pub(super) fn all(shards: &[ShardStatus], before: Option<(&[ShardStatus], f64)>) -> Vec<Node> {
    shards.chunk_by(|one, other| one.node == other.node).map(|shards| Node::of(shards, before)).collect()
}

impl Node {
    fn of(shards: &[ShardStatus], before: Option<(&[ShardStatus], f64)>) -> Self {
        let (earlier, seconds) = before.unwrap_or_default();
        let was = |now: &ShardStatus| earlier.iter().find(|it| it.node == now.node && it.shard == now.shard);
        let rates = |of: fn(&Figures) -> f64| {
            shards.iter().filter_map(move |shard| {
                let (now, then) = (shard.figures.as_ref()?, was(shard)?.figures.as_ref()?);
                (now.epoch == then.epoch).then(|| (of(now) - of(then)).max(0.0) / seconds)
            })
        };
        let sum = |of| rates(of).reduce(|one, other| one + other);
        let in_state = |state| shards.iter().filter(|it| it.state == state).map(|it| it.shard).collect();
        let figures = || shards.iter().filter_map(|shard| shard.figures.as_ref());
        let batching_seconds = figures().map(|it| it.batching_seconds).fold(0.0, f64::max);
        let behind: Vec<_> = shards.iter().filter(|it| it.lag_seconds > batching_seconds + BEHIND_SECONDS).collect();
        let lag_rate = |now: &ShardStatus| Some((now.lag_records as f64 - was(now)?.lag_records as f64) / seconds);
        Self {
            name: shards.first().map(|shard| shard.node.clone()).unwrap_or_default(),
            shards: shards.len(),
            is_removed: false,
            down: in_state(State::Down),
            starting: in_state(State::Starting),
            read_rate: sum(|it| it.records_in as f64),
            written_rate: sum(|it| it.records_out as f64),
            lag_records: shards.iter().map(|shard| shard.lag_records).sum(),
            lag_seconds: shards.iter().map(|shard| shard.lag_seconds).fold(0.0, f64::max),
            lag_rate: shards.iter().map(lag_rate).sum(),
            busy: rates(|it| it.step_seconds).reduce(f64::max).map(|share| share.min(1.0)),
            straggler: behind.first().filter(|_| behind.len() == 1 && shards.len() > 1).map(|it| it.shard),
            batching_seconds,
            is_failing: figures().any(|it| it.is_failing),
            watermark_delay_seconds: shards.iter().filter_map(|it| it.watermark_delay_seconds).reduce(f64::max),
            rejects: shards.iter().flat_map(|it| Reason::ALL.map(|reason| it.rejects.get(reason))).sum(),
            state_bytes: shards.iter().filter_map(|shard| shard.state_bytes).reduce(u64::saturating_add),
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.is_removed && self.lag_seconds > self.batching_seconds + BEHIND_SECONDS
    }

    /// A sentence on what is wrong, if anything is.
    pub(super) fn trouble(&self) -> Option<String> {
        let name = &self.name;
        match (self.is_behind(), self.fault()) {
            (true, fault) => {
                let (lag, why) = (span(self.lag_seconds), fault.unwrap_or_else(|| self.why_slow()));
                Some(format!("{name} is {lag} behind, with {} waiting: {why}.", count(self.lag_records, "record")))
            }
            (false, fault) => fault.map(|fault| format!("{name}: {fault}.")),
        }
    }

    fn fault(&self) -> Option<String> {
        let which = |numbers: &[u32]| match numbers {
            _ if numbers.len() == self.shards => "it is".into(),
            [only] => format!("shard {only} is"),
            _ => format!("shards {} are", numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
        };
        if self.is_removed {
            Some(format!("it is not in the file, and records are kept for it until `stylus forget {}`", self.name))
        } else if !self.down.is_empty() {
            Some(format!("{} down", which(&self.down)))
        } else if self.is_failing && (self.batching_seconds > 0.0 || !self.starting.is_empty()) {
            Some("its destination is failing; its log says how".into())
        } else if !self.starting.is_empty() {
            Some(format!("{} starting", which(&self.starting)))
        } else {
            // No step waits for an upload, so that explains no lag.
            (self.is_failing && !self.is_behind()).then(|| "its uploads are failing; its log says how".into())
        }
    }

    fn why_slow(&self) -> String {
        let (Some(read_rate), Some(lag_rate)) = (self.read_rate, self.lag_rate) else {
            return "its rate is not known yet".into();
        };
        if read_rate == 0.0 {
            "it is up but reads nothing, as in a long step or a wait for another input".into()
        } else if lag_rate < 0.0 {
            format!("it is catching up, and needs about {} more", span(self.lag_records as f64 / -lag_rate))
        } else if let Some(shard) = self.straggler {
            format!("only shard {shard} is, so it has more than its share of the work or a slower machine")
        } else if self.busy.is_some_and(|busy| busy >= BUSY) {
            "processing takes all its time, so it needs more shards".into()
        } else {
            "records come faster than it can fetch, decode and commit them".into()
        }
    }
}

#[cfg(test)]
mod tests {
    use stylus::Epoch;

    use super::*;

    fn shard(shard: u32, records_in: u64, step_seconds: f64, lag_records: u64) -> ShardStatus {
        let figures = Some(Figures { records_in, step_seconds, ..Figures::default() });
        let (node, state, lag_seconds) = ("n".into(), State::Running, lag_records as f64 / 10.0);
        ShardStatus { node, shard, state, lag_records, lag_seconds, figures, ..ShardStatus::default() }
    }

    #[test]
    fn the_reason_follows_from_what_changed() {
        let before = [shard(0, 100, 1.0, 100), shard(1, 100, 1.0, 100)];
        let trouble = |now: [ShardStatus; 2]| all(&now, Some((&before, 2.0)))[0].trouble().unwrap_or_default();
        let both = |records, seconds, lag| trouble([0, 1].map(|number| shard(number, records, seconds, lag)));
        assert_eq!(both(300, 1.1, 10), "");
        assert_eq!(
            both(300, 1.1, 80),
            "n is 8.0s behind, with 160 records waiting: it is catching up, and needs about 8.0s more."
        );
        assert!(both(100, 1.0, 200).contains("reads nothing"));
        assert!(both(300, 2.9, 200).contains("needs more shards"));
        assert!(both(300, 1.1, 200).contains("fetch, decode and commit"));
        assert!(trouble([shard(0, 300, 1.1, 0), shard(1, 300, 2.9, 400)]).contains("only shard 1"));
        let mut dead = shard(1, 100, 1.0, 0);
        dead.state = State::Down;
        assert_eq!(trouble([shard(0, 100, 1.0, 0), dead]), "n: shard 1 is down.");
    }

    #[test]
    fn a_restart_gives_no_rate_and_a_sink_may_wait_for_its_age() {
        let (before, mut now) = ([shard(0, 900, 1.0, 0)], [shard(0, 950, 1.0, 300)]);
        assert_eq!(all(&now, Some((&before, 2.0)))[0].read_rate, Some(25.0));
        now[0].figures = Some(Figures { epoch: Epoch(2), batching_seconds: 60.0, ..Figures::default() });
        let node = all(&now, Some((&before, 2.0))).remove(0);
        assert_eq!((node.read_rate, node.trouble()), (None, None));
    }
}
