//! The shards that `run` keeps going: those of the file, until a rescale gives a node others.

use std::time::Duration;

use stylus::Offset;
use stylus::node::Node;
use stylus::rescale::{self, Phase};

use super::arguments;
use super::supervisor::{Child, Supervisor};
use crate::connect::Link;
use crate::project::Project;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Shards<'a> {
    project: &'a Project,
    log: &'a Link,
    broker: &'a str,
    nodes: Vec<Kept<'a>>,
}

struct Kept<'a> {
    node: &'a Node,
    shards: u32,
    /// The next notice of its rescales to read.
    next: Offset,
}

impl<'a> Shards<'a> {
    pub(super) fn new(project: &'a Project, log: &'a Link, broker: &'a str) -> anyhow::Result<Self> {
        let nodes = project.pipeline()?.nodes.iter().map(|planned| &planned.node);
        Ok(Self {
            project,
            log,
            broker,
            nodes: nodes.map(|node| Kept { node, shards: node.shards, next: Offset(0) }).collect(),
        })
    }

    /// Passes over the rescales so far, as the file is newer.
    pub(super) async fn catch_up(&mut self) -> anyhow::Result<()> {
        for kept in &mut self.nodes {
            kept.next = Offset(rescale::notices(self.log.as_ref(), &kept.node.stream, Offset(0)).await?.len() as u64);
        }
        Ok(())
    }

    pub(super) fn start(&self, supervisor: &mut Supervisor) -> anyhow::Result<()> {
        self.nodes.iter().try_for_each(|kept| self.start_node(kept, supervisor))
    }

    fn start_node(&self, Kept { node, shards, .. }: &Kept<'_>, supervisor: &mut Supervisor) -> anyhow::Result<()> {
        for shard in 0..*shards {
            let command = ["node", &node.name, "--shard", &shard.to_string(), "--broker", self.broker];
            let mut arguments = arguments(self.project, &command);
            arguments.extend(self.project.store.iter().flat_map(|store| ["--store".into(), store.into()]));
            supervisor.start(Child::Shard { node: node.name.clone(), shard }, arguments)?;
        }
        Ok(())
    }

    /// Restarts the shards of each node that is rescaled. Resolves if a child cannot be kept running.
    pub(super) async fn keep(&mut self, supervisor: &mut Supervisor) -> anyhow::Error {
        loop {
            let kept = tokio::select! {
                error = supervisor.gave_up() => return error,
                index = self.next_rescaled() => &self.nodes[index],
            };
            tracing::info!("restarting node `{}` with {} shards", kept.node.name, kept.shards);
            supervisor.stop_node(&kept.node.name).await;
            if let Err(error) = self.start_node(kept, supervisor) {
                return error;
            }
        }
    }

    async fn next_rescaled(&mut self) -> usize {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for (index, kept) in self.nodes.iter_mut().enumerate() {
                // If the log fails, the shards say so.
                let notices =
                    rescale::notices(self.log.as_ref(), &kept.node.stream, kept.next).await.unwrap_or_default();
                kept.next = kept.next.plus(notices.len() as u64);
                if let Some(last) = notices.last().filter(|last| last.to != kept.shards || last.phase == Phase::Asked) {
                    kept.shards = last.to;
                    return index;
                }
            }
        }
    }
}
