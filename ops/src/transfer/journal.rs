//! A journal beside a source stream, whose entries are committed with the records that they tell of.

use stylus::{Epoch, Offset, journal};
use stylus_client::Error;
use stylus_client::protocol::{Append, Commit, Extent, Guard, PartitionId, Retention, StreamConfig};

use crate::connect::Link;

pub(crate) struct Journal {
    pub(crate) id: PartitionId,
    /// The entries of earlier owners.
    pub(crate) found: Extent,
    epoch: Epoch,
    next: Offset,
}

impl Journal {
    /// Takes it over, fencing any earlier owner.
    pub(crate) async fn claim(log: &Link, name: String, retention: Retention) -> Result<Self, Error> {
        let id = PartitionId::new(&name, 0);
        log.create_journal(StreamConfig { name, partitions: 1, retention, owned: true }).await?;
        let claim = log.claim(id.clone()).await?;
        Ok(Self { id, found: claim.extent, epoch: claim.epoch, next: claim.extent.end })
    }

    /// The commit of `appends` with the next entry.
    pub(crate) fn commit(&mut self, entry: &[u8], mut appends: Vec<Append>) -> Commit {
        appends.push(journal::append(&self.id, entry));
        let at = self.next;
        self.next = at.plus(1);
        Commit {
            guard: Guard::Journal { journal: self.id.clone(), epoch: self.epoch, at, positions: Vec::new() },
            appends,
        }
    }
}
