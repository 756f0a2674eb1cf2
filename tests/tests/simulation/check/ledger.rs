//! What was acknowledged and what was seen, which the log must never contradict.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use stylus::log;
use stylus_client::Client;
use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;
use stylus_pipelines::Pipeline;

use super::{Finding, Kind};

pub struct Ledger(Mutex<History>);

#[derive(Clone, Default)]
pub struct History {
    /// The source's records, by partition and producer, in the order in which they were sent.
    pub acknowledged: BTreeMap<(u32, u64), Vec<String>>,
    /// The records of each partition of each stream, from offset 0.
    pub seen: BTreeMap<String, Vec<Vec<String>>>,
}

impl Ledger {
    /// A ledger of the source, and of each node's results and rejects.
    pub fn new(pipeline: &Pipeline) -> Self {
        let sources = pipeline.file.sources.iter().map(|source| source.stream.clone());
        let streams = sources.chain(pipeline.nodes.iter().flat_map(|it| [it.node.output(), it.node.rejects()]));
        let seen = streams.map(|stream| (stream.name, vec![Vec::new(); stream.partitions as usize])).collect();
        Self(Mutex::new(History { seen, ..History::default() }))
    }

    pub fn partitions(&self) -> Vec<PartitionId> {
        let history = self.0.lock();
        history
            .seen
            .iter()
            .flat_map(|(name, seen)| (0..seen.len() as u32).map(move |it| PartitionId::new(name, it)))
            .collect()
    }

    pub fn history(&self) -> History {
        self.0.lock().clone()
    }

    pub fn acknowledge(&self, producer: u64, records: Vec<(u32, String)>) {
        let mut history = self.0.lock();
        for (partition, record) in records {
            history.acknowledged.entry((partition, producer)).or_default().push(record);
        }
    }

    pub fn see(&self, of: &PartitionId, batch: &Batch) -> Result<(), Finding> {
        let mut history = self.0.lock();
        let seen = &mut history.seen.get_mut(&of.stream).unwrap()[of.partition as usize];
        for record in batch.records() {
            let record = record?;
            let (offset, value) = (record.offset.0 as usize, String::from_utf8_lossy(record.value));
            match seen.get(offset) {
                Some(was) if *was == value => {}
                Some(was) => {
                    return Err(Kind::Withdrawn.because(format!("{of} had {was} at {offset}, and has {value}")));
                }
                None if offset == seen.len() => seen.push(value.into()),
                None => return Err(Kind::Lost.because(format!("{of} skips from {} to {offset}", seen.len()))),
            }
        }
        Ok(())
    }

    /// Reads all that the log has. It must agree with all that was seen, and hold all that was acknowledged.
    pub async fn audit(&self, log: &Client) -> Result<(), Finding> {
        let before = self.history();
        for (stream, partitions) in &before.seen {
            for ((number, seen), extent) in (0..).zip(partitions).zip(log.stream(stream).await?.partitions) {
                let (of, seen) = (PartitionId::new(stream, number), seen.len() as u64);
                if extent.end.0 < seen {
                    return Err(Kind::Withdrawn.because(format!("{of} was read to {seen}, and ends at {}", extent.end)));
                }
                log::read(log, &of, extent.start, extent.end).await?.iter().try_for_each(|it| self.see(&of, it))?;
            }
        }
        let after = self.0.lock();
        for (&(partition, _), records) in &before.acknowledged {
            if let Some(record) = records.iter().find(|it| !after.seen["orders"][partition as usize].contains(it)) {
                return Err(Kind::NeverVisible.because(format!("partition {partition} of the source lacks {record}")));
            }
        }
        Ok(())
    }
}
