//! A shard learns that it has been fenced when it next commits. One with no input would not, and so would not be
//! restarted after a rewind, a retry or a rescale.

use std::time::Duration;

use stylus_client::protocol::Fetch;

use super::Shard;
use crate::journal::Entry;
use crate::{Error, Result};

const PAUSE: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_secs(60);

impl Shard {
    /// Resolves once a later epoch than the one that [runs](Self::run) has asked for one of those. A plain reset is
    /// left alone, as a shard that was restarted in its midst would fence it.
    pub async fn superseded(&self) -> Error {
        loop {
            tokio::time::sleep(PAUSE).await;
            // The running shard reports the log's faults itself.
            if let Ok(Some(fenced)) = self.look_for_successor().await {
                return fenced.into();
            }
        }
    }

    async fn look_for_successor(&self) -> Result<Option<stylus_client::Error>> {
        let Some((epoch, offset)) = self.metrics.standing() else { return Ok(None) };
        let journal = self.node.journal_of(self.number);
        let fetched = self.log.fetch(Fetch { from: journal.clone(), offset, max_bytes: 1, wait: LONG_POLL }).await?;
        let Some(record) = fetched.batches.last().and_then(|batch| batch.records().last()) else { return Ok(None) };
        let Entry { epoch: newest, jump, retries, .. } = Entry::decode(record?.value)?;
        let is_asked = jump.is_some() || retries.waiting().is_some();
        Ok((newest > epoch && is_asked).then_some(stylus_client::Error::Fenced { journal, epoch, newest }))
    }
}
