//! How a shard follows the rescales of the nodes that it reads.
//!
//! A rescale moves keys between partitions, and a key's newest row must be delivered last. So each input is read only up
//! to the first border that some shard of the sink has not reached. A node writes nothing after a border until its
//! notice is there, so a step that ends with no new notice holds nothing from beyond an unknown one.

use stylus::journal::Entry;
use stylus::node::{Input, Origin};
use stylus::shard::Shard;
use stylus::{Offset, Result, rescale};
use stylus_client::protocol::PartitionId;

use crate::Positions;

#[derive(Default)]
pub(super) struct Layout {
    /// The stream of each node that is read, and how many notices it had.
    counts: Vec<(String, Offset)>,
    /// For each input that has any, those that are not known to have been passed, in order.
    borders: Vec<(String, Vec<Vec<Offset>>)>,
}

impl Layout {
    pub(super) async fn of(shard: &Shard) -> Result<Self> {
        let mut layout = Self::default();
        for Input { stream, origin, .. } in &shard.node.inputs {
            let Origin::Node { journal } = origin else { continue };
            let writer = journal.name.strip_suffix(".journal").unwrap_or_default();
            let notices = rescale::notices(shard.log.as_ref(), writer, Offset(0)).await?;
            layout.counts.push((writer.into(), Offset(notices.len() as u64)));
            layout.borders.push((stream.name.clone(), rescale::borders(&notices, &stream.name)));
        }
        Ok(layout)
    }

    /// Whether one of the nodes has had a notice since.
    pub(super) async fn is_stale(&self, shard: &Shard) -> Result<bool> {
        for (writer, count) in &self.counts {
            if rescale::count(shard.log.as_ref(), writer).await? != *count {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Drops the borders that every shard of the sink has delivered up to. True if there was one.
    pub(super) async fn pass_borders(&mut self, shard: &Shard) -> Result<bool> {
        if self.borders.iter().all(|(_, borders)| borders.is_empty()) {
            return Ok(false);
        }
        let (mut delivered, mut has_passed) = (Positions::new(), false);
        for number in 0..shard.node.shards {
            let last = Entry::last(shard.log.as_ref(), &shard.node.journal_of(number)).await?;
            delivered.extend(last.iter().flat_map(super::standing::delivered));
        }
        for (stream, borders) in &mut self.borders {
            let passed = borders.iter().take_while(|border| has_reached(&delivered, &ends(stream, border))).count();
            borders.drain(..passed);
            has_passed |= passed > 0;
        }
        Ok(has_passed)
    }

    /// Where those of `reads` must stop that have a border ahead. One that came after it has nothing before it.
    pub(super) fn limits(&self, reads: &[PartitionId]) -> Positions {
        let limit = |of: &PartitionId| {
            let border = self.borders.iter().find(|(stream, _)| *stream == of.stream)?.1.first()?;
            Some((of.clone(), border.get(of.partition as usize).copied().unwrap_or_default()))
        };
        reads.iter().filter_map(limit).collect()
    }
}

fn ends(stream: &str, border: &[Offset]) -> Positions {
    (0..).zip(border).map(|(partition, end)| (PartitionId::new(stream, partition), *end)).collect()
}

pub(super) fn has_reached(positions: &Positions, ends: &Positions) -> bool {
    ends.iter().all(|(of, end)| positions.get(of).copied().unwrap_or_default() >= *end)
}
