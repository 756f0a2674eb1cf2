//! What the log tells monitoring: who is behind, who is alive, and what takes up the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use stylus_client::protocol::{GroupLag, Lag, PartitionId, ReaderInfo};
use stylus_client::vitals::{Heard, Hold, Pulse, StreamUsage, Usage};
use stylus_client::{Epoch, Error, Offset, Timestamp};

use super::{Source, View};
use crate::limits;
use crate::store::catalog::{Catalog, Progress, Stream};

/// For this long after a running shard's pulse, that of a copy which is only starting is passed over.
const PRECEDENCE: Duration = Duration::from_secs(3);

/// The newest of each reader, and when it came.
pub(super) type Pulses = BTreeMap<PartitionId, (Timestamp, Pulse)>;

impl View {
    /// The lag of every consumer group, in each partition for which it has committed an offset.
    pub fn group_lags(&self) -> Vec<GroupLag> {
        let mut lags = Vec::new();
        for (group, _) in self.consumer_groups() {
            for (of, bookmark) in self.bookmarks(&group).unwrap_or_default().places {
                lags.push(GroupLag { group: group.clone(), lag: self.lag(&of, bookmark.offset) });
            }
        }
        lags
    }

    /// Describes every reader, with its lag.
    pub fn readers(&self) -> Vec<ReaderInfo> {
        let readers: Vec<_> = self.catalog.read().readers.values().cloned().collect();
        let describe = |progress: Progress| {
            let (journal, reads) = (&progress.reader.journal, &progress.reader.reads);
            let lag = |of| self.lag(of, progress.positions.get(of).copied().unwrap_or_default());
            let pulse = self.pulses.lock().get(journal).cloned();
            let epoch = epoch(&self.catalog.read(), journal);
            ReaderInfo {
                lags: reads.iter().map(lag).collect(),
                holds: reads.iter().filter_map(|of| self.hold(&progress, of)).collect(),
                heard: pulse.map(|(time, pulse)| Heard { age: self.clock.now().since(time), figures: pulse.figures }),
                epoch,
                checkpointed: progress.checkpointed,
                uploaded: progress.uploaded,
                reader: progress.reader,
            }
        };
        readers.into_iter().map(describe).collect()
    }

    /// Notes a pulse, unless its reader is unknown or its sender has been fenced.
    pub fn hear(&self, mut pulse: Pulse) -> Result<(), Error> {
        let (bytes, most) = (pulse.figures.len(), limits::PULSE_BYTES);
        if bytes > most {
            return Err(Error::Refused(format!("a pulse has {bytes} bytes of figures, and may have {most}")));
        }
        // Or it could keep the whole of its frame in memory.
        pulse.figures = pulse.figures.to_vec().into();
        let (catalog, now) = (self.catalog.read(), self.clock.now());
        let (newest, mut pulses) = (epoch(&catalog, &pulse.journal), self.pulses.lock());
        let runs = |(time, known): &(Timestamp, Pulse)| {
            known.epoch > Epoch(0) && known.epoch == newest && now.since(*time) < PRECEDENCE
        };
        let counts = match pulse.epoch {
            Epoch(0) => !pulses.get(&pulse.journal).is_some_and(runs),
            epoch => epoch >= newest,
        };
        if counts
            && catalog.readers.contains_key(&pulse.journal)
            && pulses.insert(pulse.journal.clone(), (now, pulse)).is_none()
        {
            pulses.retain(|journal, _| catalog.readers.contains_key(journal));
        }
        Ok(())
    }

    /// The size of each stream, and the room on the disk.
    pub fn usage(&self) -> Usage {
        let of = |stream: &Stream| StreamUsage {
            name: stream.config.name.clone(),
            records: stream.partitions.iter().map(|partition| partition.end.0).sum(),
            bytes: stream.partitions.iter().map(|partition| partition.extent().bytes).sum(),
        };
        let streams = self.catalog.read().streams.values().map(of).collect();
        Usage { streams, disk: self.files.space() }
    }

    /// What recovery from the store would read of a partition.
    fn hold(&self, progress: &Progress, of: &PartitionId) -> Option<Hold> {
        let catalog = self.catalog.read();
        let (stream, partition) = catalog.partition(of).ok()?;
        // An upload holds what the one before it needs too. A shard at rest makes no more, and would seem ever nearer.
        let stepped = catalog.partition(&progress.reader.journal).ok().map(|(_, journal)| journal.appended);
        let is_at_rest = progress.uploaded.is_some() && progress.uploaded >= stepped;
        let first = *if is_at_rest { &progress.positions } else { &progress.holds }.get(of)?;
        let bytes = partition.segments.iter().filter(|segment| segment.end > first).map(|it| it.bytes).sum();
        let retention = stream.config.retention;
        drop(catalog);
        Some(Hold { of: of.clone(), age: self.lag(of, first).age, bytes, retention })
    }

    /// How far `position` is behind the end of a partition.
    fn lag(&self, of: &PartitionId, position: Offset) -> Lag {
        let behind = self.catalog.read().partition(of).ok().and_then(|found| {
            let source = Source::first_not(found, of, |segment| segment.end <= position)?;
            Some((found.1.end.since(position.max(source.segment.start)), source))
        });
        let Some((records, source)) = behind else { return Lag { of: of.clone(), records: 0, age: Duration::ZERO } };
        let seek = |cursor: &mut super::Cursor, _: &mut _| cursor.seek(|head| head.end() > position);
        // One unreadable segment must not hide the lag of every reader; a fetch reports it.
        let head = self.visit(&source, |boundary| boundary.offset <= position, seek);
        let appended = head.map_or(source.segment.oldest, |head| head.appended);
        Lag { of: of.clone(), records, age: self.clock.now().since(appended) }
    }
}

fn epoch(catalog: &Catalog, journal: &PartitionId) -> Epoch {
    catalog.partition(journal).ok().and_then(|(_, partition)| partition.owner).map_or(Epoch(0), |owner| owner.epoch)
}
