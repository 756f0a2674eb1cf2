//! `stylus rescale` under `run`: the command leaves a notice in the log, and `run` restarts that node alone.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use stylus::Offset;
use stylus::rescale::{self, Phase};
use stylus_pipelines::Pipeline;

use super::running::Running;
use crate::connect::Link;
use crate::console::Console;
use crate::monitor::http::Served;
use crate::project::Project;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Notices {
    log: Link,
    /// The next to read, by node.
    next: BTreeMap<String, Offset>,
}

impl Notices {
    pub(super) fn new(log: Link) -> Self {
        Self { log, next: BTreeMap::new() }
    }

    /// Passes over the rescales so far, as the file is newer.
    pub(super) async fn pass_over(&mut self, pipeline: &Pipeline) -> anyhow::Result<()> {
        for node in pipeline.nodes.iter().map(|planned| &planned.node) {
            let notices = rescale::notices(self.log.as_ref(), &node.stream, Offset(0)).await?;
            self.next.insert(node.name.clone(), Offset(notices.len() as u64));
        }
        Ok(())
    }

    /// Waits for a node whose rescale has been asked for, or has given it other shards than it runs with.
    pub(super) async fn next_rescaled(&mut self, projects: &[(String, Rc<Project>)]) -> String {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for node in projects.iter().filter_map(|(name, project)| project.node(name).ok()).map(|it| &it.node) {
                let next = self.next.entry(node.name.clone()).or_default();
                // If the log fails, the shards say so.
                let notices = rescale::notices(self.log.as_ref(), &node.stream, *next).await.unwrap_or_default();
                *next = next.plus(notices.len() as u64);
                if notices.last().is_some_and(|last| last.to != node.shards || last.phase == Phase::Asked) {
                    return node.name.clone();
                }
            }
        }
    }
}

impl Running<'_> {
    /// Each node's name, and what its shards go by.
    pub(super) fn projects(&self) -> anyhow::Result<Vec<(String, Rc<Project>)>> {
        let names = self.project.pipeline()?.nodes.iter().map(|planned| &planned.node.name);
        Ok(names.map(|name| (name.clone(), self.project_of(name).clone())).collect())
    }

    /// Restarts one node as `new` has it. Its shard 0 then does the work.
    pub(super) async fn rescale(&mut self, name: String, new: Project, http: &Served) -> anyhow::Result<()> {
        let (old, shards) = (self.project_of(&name).node(&name)?.node.shards, new.node(&name)?.node.shards);
        tracing::info!("restarting node `{name}` with {shards} shards");
        let names = [name.clone()];
        self.supervisor.stop_nodes(&names).await;
        self.supervisor.forget_shards(&name, shards..old);
        let new = Rc::new(new);
        self.rescaled.insert(name, new.clone());
        self.start_nodes(&names)?;
        // The console must not show edits that have yet to be applied.
        if self.changes(&new).is_ok_and(|changes| changes.is_empty()) {
            let endpoints = self.endpoints(&self.project, self.reloads + 1)?.with_console(Console::new(&new)?);
            self.serve(http, endpoints);
        }
        Ok(())
    }
}
