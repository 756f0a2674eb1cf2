//! SIGHUP: applying a changed pipeline file, wholly or not at all.
//!
//! Most refusals are found while everything still runs. Whether a node has stopped cleanly enough for a new definition
//! is known only afterwards, and if one has not, all that were stopped start again as they were.

use std::io::{IsTerminal, stderr};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use stylus::state::State;
use stylus_pipelines::PlannedNode;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::changes::Changes;
use super::pin::Pin;
use super::rescales::Notices;
use super::running::{Running, begin_new_nodes};
use crate::monitor::http::Served;
use crate::project::Project;
use crate::{fit, follow};

/// For the answers of the broker and the store.
const PATIENCE: Duration = Duration::from_secs(60);

/// SIGHUP, which from now on no longer ends the process.
pub(super) struct Hangups {
    signal: Signal,
    had_terminal: bool,
}

impl Hangups {
    pub(super) fn new() -> anyhow::Result<Self> {
        Ok(Self { signal: signal(SignalKind::hangup())?, had_terminal: stderr().is_terminal() })
    }
}

impl Running<'_> {
    /// Applies the file at each SIGHUP, and to each node that is rescaled. Resolves if a child cannot be kept running,
    /// or the terminal has been closed.
    pub(super) async fn keep(
        &mut self,
        mut hangups: Hangups,
        mut notices: Notices,
        http: &Served,
        open: impl Fn() -> anyhow::Result<Project>,
    ) -> anyhow::Result<()> {
        loop {
            let projects = self.projects()?;
            let rescaled = tokio::select! {
                error = self.supervisor.gave_up() => return Err(error),
                name = notices.next_rescaled(&projects) => Some(name),
                _ = hangups.signal.recv() => None,
            };
            if let Some(name) = rescaled {
                if let Err(error) = async { self.rescale(name.clone(), open()?, http).await }.await {
                    tracing::error!("node `{name}` is not rescaled: {error:#}");
                }
                continue;
            }
            if hangups.had_terminal && !stderr().is_terminal() {
                return Ok(());
            }
            let file = self.project.file.display().to_string();
            if self.options.drain {
                tracing::warn!("{file} is not applied during a drain");
                continue;
            }
            match async { self.apply(Rc::new(open()?), http).await }.await {
                Ok(changes) => {
                    tracing::info!("applied {file}: {changes}");
                    for node in changes.removed {
                        tracing::info!("the broker keeps records and lag for `{node}` until `stylus forget {node}`");
                    }
                }
                Err(error) => tracing::error!("{file} is not applied, and the pipeline goes on as it was: {error:#}"),
            }
        }
    }

    async fn apply(&mut self, new: Rc<Project>, http: &Served) -> anyhow::Result<Changes> {
        let (projects, changes) = (self.projects()?, self.changes(&new)?);
        let (starting, stopping) =
            ([&changes.changed[..], &changes.added].concat(), [&changes.changed[..], &changes.removed].concat());
        new.store()?;
        self.options.output.iter().try_for_each(|output| new.stream(&output.stream).map(drop))?;
        let (pin, endpoints) = (Pin::new(new.pipeline()?)?, self.endpoints(&new, self.reloads + 1)?);
        for name in &starting {
            try_out(new.node(name)?).await.with_context(|| format!("node `{name}`"))?;
        }
        patiently(async {
            fit::foresee(&new, &self.log).await?;
            self.check(&new, &starting, true).await
        })
        .await?;

        self.supervisor.stop_nodes(&stopping).await;
        if let Err(refusal) = self.prepare(&new, &starting).await {
            self.start_nodes(&stopping)?;
            return Err(refusal);
        }
        self.supervisor.replace(pin);
        for (name, was) in &projects {
            let shards = |of: &Project| of.node(name).map_or(0, |planned| planned.node.shards);
            self.supervisor.forget_shards(name, shards(&new)..shards(was));
        }
        self.rescaled.clear();
        self.project = new.clone();
        self.start_nodes(&starting)?;
        self.serve(http, endpoints);
        if changes.has_follows {
            self.followed.send_replace(new);
        }
        Ok(changes)
    }

    /// With the nodes that change stopped.
    async fn prepare(&self, new: &Project, starting: &[String]) -> anyhow::Result<()> {
        patiently(self.check(new, starting, false)).await?;
        // A table is whole before anything is joined to it.
        let is_followed = |of: &Project, name| of.source(name).is_ok_and(|it| !it.reading.follow.is_empty());
        let sources = new.pipeline()?.file.sources.iter();
        let tables = sources.filter(|source| source.is_table && !is_followed(&self.project, &source.name));
        let options = follow::Options { name: None, is_once: true, must_end: true };
        // What cannot be read has been logged, and stops nothing.
        let _unread = follow::all(new, tables, &self.log, options).await?;
        // After all that may refuse, as the old nodes cannot start on a stream that has grown.
        patiently(fit::pipeline(new, &self.log)).await?;
        patiently(begin_new_nodes(new, &self.log)).await
    }

    /// Whether the log would take these nodes: now, or once those that are running have stopped cleanly.
    async fn check(&self, new: &Project, nodes: &[String], are_running: bool) -> anyhow::Result<()> {
        for name in nodes {
            let (planned, before) = (new.node(name)?, self.project_of(name).node(name).ok().filter(|_| are_running));
            crate::rescale::foresee(new, &self.log, planned, before.map(|it| &it.node)).await?;
        }
        Ok(())
    }
}

/// Loads a node's script or finds its program, which planning does not.
async fn try_out(planned: &PlannedNode) -> anyhow::Result<()> {
    if planned.sink().is_some() {
        return Ok(());
    }
    let (mut processor, budget) = (planned.processor()?, planned.budget);
    let restore = move || {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        Ok(processor.restore(&State::open(folder.path().join("state"), budget)?)?)
    };
    tokio::task::spawn_blocking(restore).await?
}

async fn patiently(asking: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::time::timeout(PATIENCE, asking).await.ok().context("the broker or the store does not answer")?
}
