//! What a server keeps beside a shard's remote state, to say which step that stands at.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use crate::node::Node;
use crate::state::server::{Head, Link, Server};
use crate::versioned::Format;
use crate::workers::Workers;
use crate::{Error, Result, Timestamp};

const FORMAT: Format = Format { name: "stamp of remote state", version: 1 };
/// How long a command waits for a server. A shard waits for ever.
pub(crate) const COMMAND_PATIENCE: Option<Duration> = Some(Duration::from_secs(5));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// When it was sent.
    pub(crate) written: Timestamp,
    /// It has no files.
    pub(crate) manifest: Manifest,
}

/// What a server had of a shard, and the link that looked.
pub(crate) struct Look {
    pub(crate) link: Box<dyn Link>,
    pub(crate) head: Head,
    pub(crate) stamp: Option<Stamp>,
}

impl Stamp {
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        FORMAT.encode(self)
    }
}

impl Look {
    pub(crate) async fn at(
        server: &Arc<dyn Server>,
        (node, shard): (&Node, u32),
        patience: Option<Duration>,
        workers: &Workers,
    ) -> Result<Self> {
        let mut link = server.link(&format!("{}/{}/{shard}", node.pipeline, node.stream), patience);
        let (mut head, link) = workers.run(move || Ok((link.look()?, link))).await?;
        let stamp = match head.checkpoint.as_ref().map(|bytes| FORMAT.decode(bytes)).transpose() {
            Err(Error::Damaged(why)) => {
                tracing::warn!("passing over the state at {server}: {why}");
                head.is_whole = false;
                None
            }
            stamp => stamp?,
        };
        Ok(Self { link, head, stamp })
    }

    /// The stamp, unless some of its state is missing.
    pub(crate) fn whole(&self) -> Option<&Stamp> {
        self.stamp.as_ref().filter(|_| self.head.is_whole)
    }
}
