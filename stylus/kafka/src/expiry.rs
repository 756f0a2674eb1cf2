//! How near Kafka's retention, which waits for nobody, has come to the records that a shard's recovery would need.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use stylus::log::Expiry;
use stylus_client::Offset;
use stylus_client::protocol::PartitionId;

use crate::Shared;
use crate::fault::Attempt;
use crate::readers::{Backlog, Standing, Which, position};

const WATCH_EVERY: Duration = Duration::from_secs(30);

/// A topic's retention, whoever set it.
#[derive(Clone, Copy, Default)]
struct Limits {
    millis: Option<u64>,
    bytes: Option<u64>,
}

/// Warns for as long as the handle lives, if `journal` is that of a reader which registered through it.
pub(crate) fn watch(kafka: &Arc<Shared>, journal: &PartitionId) {
    if kafka.readers.group_of(journal).is_some() && kafka.readers.watch(journal) {
        tokio::spawn(warn(Arc::downgrade(kafka), journal.clone()));
    }
}

async fn warn(kafka: Weak<Shared>, journal: PartitionId) {
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let Some(kafka) = kafka.upgrade() else { return };
        // The shard's own calls tell of a cluster that is away.
        let expiries = kafka.expiries(Which::Journal(&journal)).await.unwrap_or_default();
        Expiry::warnings(&expiries).iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}

impl Shared {
    pub(crate) async fn expiries(&self, which: Which<'_>) -> Attempt<Vec<Expiry>> {
        let standings = self.standings(which).await?;
        let needs = standings.iter().flat_map(|standing| standing.reader.needs.iter().map(move |of| (standing, of)));
        let backlogs = try_join_all(needs.map(|(standing, of)| async move {
            let hold = hold(standing, of);
            Attempt::Ok(self.backlog(of, hold).await?.map(|backlog| (standing, of, hold, backlog)))
        }));
        let (mut limits, mut expiries) = (BTreeMap::new(), Vec::new());
        for (standing, of, hold, backlog) in backlogs.await?.into_iter().flatten() {
            if !limits.contains_key(&of.stream) {
                limits.insert(&of.stream, self.limits(&of.stream).await);
            }
            let Some(limits) = limits.get(&of.stream).copied().flatten() else { continue };
            expiries.push(Expiry {
                reader: standing.reader.clone(),
                of: of.clone(),
                used: used(limits, hold, &backlog),
            });
        }
        Ok(expiries)
    }

    /// None if they cannot be read now.
    async fn limits(&self, topic: &str) -> Option<Limits> {
        let configs = self.topic_configs(topic).await.ok()?;
        let value = |name: &str| configs.iter().find(|entry| entry.name == name)?.value.as_deref();
        let limit = |name| value(name).filter(|_| value("cleanup.policy").is_some_and(|it| it.contains("delete")));
        let limit = |name| limit(name)?.parse().ok();
        Some(Limits { millis: limit("retention.ms"), bytes: limit("retention.bytes") })
    }
}

/// The first offset that recovery from the store needs. None before any upload, when it needs all.
fn hold(standing: &Standing, of: &PartitionId) -> Option<Offset> {
    let upload = standing.upload.as_ref()?;
    // An upload holds what the one before it needs too. A shard at rest makes no more, and would be warned for ever.
    let at_rest = position(&standing.tail.stamp.positions, of).filter(|_| upload.time >= standing.tail.time);
    at_rest.or_else(|| position(&upload.holds, of))
}

fn used(limits: Limits, hold: Option<Offset>, backlog: &Backlog) -> f64 {
    if hold.is_some_and(|hold| hold < backlog.extent.start) {
        return 1.0;
    }
    let share = |used: f64, limit: Option<u64>| limit.map_or(0.0, |limit| used / limit.max(1) as f64);
    // Sizes before compression, so this errs early.
    let bytes = backlog.offsets as f64 * backlog.record_bytes as f64;
    share(backlog.age.as_millis() as f64, limits.millis).max(share(bytes, limits.bytes)).min(1.0)
}

#[cfg(test)]
mod tests {
    use stylus_client::protocol::Extent;

    use super::*;

    #[test]
    fn the_nearer_limit_counts_and_a_deleted_hold_is_past_it() {
        let extent = Extent { start: Offset(10), end: Offset(30), bytes: 0 };
        let backlog = Backlog { extent, offsets: 10, age: Duration::from_secs(1), record_bytes: 100 };
        let used = |millis, bytes, hold| used(Limits { millis, bytes }, Some(Offset(hold)), &backlog);
        assert_eq!(
            [used(None, None, 20), used(Some(4000), None, 20), used(Some(4000), Some(2000), 20)],
            [0.0, 0.25, 0.5]
        );
        assert_eq!(used(None, None, 9), 1.0);
    }
}
