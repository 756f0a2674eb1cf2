//! How far a shard must deliver to pass a drain.
//!
//! A sink closes no windows, so it need not stop at the mark. It is enough to deliver all that its inputs hold once
//! their writers have passed it.

use std::time::Duration;

use stylus::Result;
use stylus::drain::{self, DrainNumber};
use stylus::node::Origin;
use stylus::shard::Shard;
use stylus_client::protocol::{Extent, PartitionId};

use crate::Positions;

/// How often a source's broker is asked again while it does not answer.
const PROBE_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Goal {
    pub(super) number: DrainNumber,
    extents: Vec<(PartitionId, Extent)>,
}

impl Goal {
    /// Waits for a drain after `passed`, and for the nodes that the shard reads to pass it.
    pub(super) async fn after(shard: Shard, passed: DrainNumber) -> Result<Self> {
        let (log, node) = (shard.log.as_ref(), &shard.node);
        let number = drain::after(log, &node.drains, passed).await?;
        let (reads, mut extents) = (node.reader(shard.number).reads, Vec::new());
        for input in &node.inputs {
            let name = &input.stream.name;
            let partitions: Vec<_> = reads.iter().filter(|of| of.stream == *name).map(|of| of.partition).collect();
            if let Origin::Node { journal } = &input.origin {
                // The first is in every generation, so its passing tells of any rescale that came before the drain.
                for &writer in [0].iter().chain(&partitions) {
                    drain::passed(log, &PartitionId::new(&journal.name, writer), &node.pipeline, number).await?;
                }
            }
            let found: Vec<Extent> = loop {
                match log.probe(name, &partitions).await?.into_iter().collect() {
                    Some(found) => break found,
                    None => tokio::time::sleep(PROBE_EVERY).await,
                }
            };
            extents.extend(partitions.into_iter().map(|partition| PartitionId::new(name, partition)).zip(found));
        }
        Ok(Self { number, extents })
    }

    pub(super) fn is_reached(&self, positions: &Positions) -> bool {
        self.extents.iter().all(|(of, extent)| *positions.get(of).unwrap_or(&extent.start) >= extent.end)
    }
}
