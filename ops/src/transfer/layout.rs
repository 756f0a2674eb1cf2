//! What a reader of a whole stream must know of its rescales.

use std::time::Duration;

use stylus::{Offset, rescale};
use stylus_client::protocol::StreamInfo;
use tokio::sync::watch;

use crate::connect::Link;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub(super) struct Layout {
    pub(super) partitions: usize,
    /// Where each rescale of its node left the partitions.
    pub(super) borders: Vec<Vec<Offset>>,
}

impl Layout {
    pub(super) async fn of(log: &Link, stream: &StreamInfo) -> stylus::Result<Self> {
        let (name, mut borders) = (stream.config.name.as_str(), Vec::new());
        // It may be one of a node's other outputs.
        let writers = [Some(name), name.rsplit_once('.').map(|(node, _)| node)];
        for writer in writers.into_iter().flatten().filter(|_| stream.config.owned) {
            let notices = rescale::notices(log.as_ref(), writer, Offset(0)).await?;
            borders.extend(rescale::borders(&notices, name));
        }
        Ok(Self { partitions: stream.partitions.len(), borders })
    }

    /// Looks now and then, until the receiver is dropped. A failure is left for the reader's fetches to report.
    pub(super) fn follow(log: Link, name: String) -> watch::Receiver<Option<Self>> {
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            while tokio::time::timeout(LOOK_EVERY, sender.closed()).await.is_err() {
                let Ok(stream) = log.stream(&name).await else { continue };
                let Ok(layout) = Self::of(&log, &stream).await else { continue };
                sender.send_if_modified(|known| known.replace(layout.clone()) != Some(layout));
            }
        });
        receiver
    }
}
