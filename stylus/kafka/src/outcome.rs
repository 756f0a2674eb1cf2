//! What became of a transaction, as readers see it.
//!
//! Kafka acknowledges a commit first, and then writes a marker to each partition. A fault in Kafka can lose a marker.
//! The records then hang until their producer's next marker there, and share the fate of that later transaction.

use std::time::Duration;

use stylus_client::Offset;
use stylus_client::protocol::{PartitionId, Position};
use tokio::time::{Instant, sleep};

use crate::Shared;
use crate::fault::{Attempt, Fault};
use crate::read::Read;

/// A marker that takes longer than this is taken for lost.
const HANGING_AFTER: Duration = Duration::from_secs(15);
const ADVICE: &str = "if it stays open, see `kafka-transactions.sh find-hanging`";

impl Shared {
    /// Whether the ended transaction whose records end at `ends` was committed. False if there was none.
    pub(crate) async fn is_committed(&self, ends: &[Position]) -> Attempt<bool> {
        let Some(Position { of, offset }) = ends.first() else { return Ok(false) };
        self.until_visible(&ends[..1]).await?;
        let last = Offset(offset.0.saturating_sub(1));
        let batches = self.read(Read::at(of, last, 1)).await?;
        let first = batches.first().ok_or_else(|| Fault::Passing(format!("the end of {of} has moved back")))?;
        Ok(first.offset() == last && first.count() > 0)
    }

    /// Waits until readers can reach `ends`, which they cannot while an older transaction is open either.
    pub(crate) async fn until_visible(&self, ends: &[Position]) -> Attempt<()> {
        while let Some(of) = self.first_hanging(ends).await? {
            tracing::warn!("waiting for an open transaction in {of}; {ADVICE}");
        }
        Ok(())
    }

    /// The same for an owner's commit. Its own partitions are not waited for without end, as its next commit frees them.
    pub(crate) async fn until_visible_or_hanging(&self, ends: &[Position]) -> Attempt<()> {
        let Some(of) = self.first_hanging(ends).await? else { return Ok(()) };
        tracing::warn!("a committed transaction is still open in {of}, and the next one there should end it; {ADVICE}");
        let owned = self.owned(ends).await?;
        self.until_visible(&ends.iter().filter(|end| !owned.contains(&end.of)).cloned().collect::<Vec<_>>()).await
    }

    /// Fails if an output has lost records, and while a transaction is open in a journal or in what its owner has written, though no producer of the
    /// journal has one. A new producer would end it by chance, in some partitions one way and in some the other.
    pub(crate) async fn check_written(&self, journal: &PartitionId, ends: &[Position]) -> Attempt<()> {
        let mut partitions = self.owned(ends).await?;
        partitions.push(journal.clone());
        let written = self.cluster.written_ends(&partitions).await?;
        let is_cut =
            |end: &&Position| partitions.iter().zip(&written).any(|(of, it)| *of == end.of && *it < end.offset);
        if let Some(Position { of, .. }) = ends.iter().find(is_cut) {
            return Err(Fault::refused(format!(
                "{of} lacks records that were written to it, as if it had been deleted and made again. Give its node a \
                 new name, which computes its results again from the start of its input"
            )));
        }
        let visible = self.cluster.ends(&partitions).await?;
        match partitions.iter().zip(written).zip(visible).find(|((_, written), visible)| written > visible) {
            Some(((of, _), at)) => {
                Err(Fault::Passing(format!("a transaction is open at offset {at} of {of}; {ADVICE}")))
            }
            None => Ok(()),
        }
    }

    async fn owned(&self, ends: &[Position]) -> Attempt<Vec<PartitionId>> {
        let mut owned = Vec::new();
        for Position { of, .. } in ends {
            match self.topic_of(of).await {
                // A changed definition may have left a stream behind, and somebody deleted it.
                Err(Fault::Final(_)) => {}
                topic => owned.extend(topic?.config.owned.then(|| of.clone())),
            }
        }
        Ok(owned)
    }

    async fn first_hanging(&self, ends: &[Position]) -> Attempt<Option<PartitionId>> {
        let partitions: Vec<_> = ends.iter().map(|end| end.of.clone()).collect();
        let (mut pause, began) = (Duration::from_millis(1), Instant::now());
        loop {
            let visible = self.cluster.ends(&partitions).await?;
            match ends.iter().zip(visible).find(|(end, visible)| end.offset > *visible) {
                Some(_) if began.elapsed() < HANGING_AFTER => sleep(pause).await,
                hidden => return Ok(hidden.map(|(end, _)| end.of.clone())),
            }
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }
}
