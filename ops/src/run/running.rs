//! The pipeline that `run` is running now, with its processes and what it serves.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use super::changes::Changes;
use super::pin::Pin;
use super::supervisor::{Child, Supervisor};
use crate::cli;
use crate::connect::{self, Link};
use crate::console::Console;
use crate::gateway::Gateway;
use crate::keys::Keys;
use crate::monitor::http::{Endpoints, Served};
use crate::project::Project;

pub(super) struct Running<'a> {
    pub(super) project: Rc<Project>,
    /// The same, unless it has been replaced with no change to what is followed.
    pub(super) followed: watch::Sender<Rc<Project>>,
    pub(super) reloads: u64,
    /// The nodes that a rescale has restarted since, each with the file as it was then.
    pub(super) rescaled: BTreeMap<String, Rc<Project>>,
    pub(super) options: &'a cli::Run,
    pub(super) supervisor: Supervisor,
    pub(super) registry: prometheus::Registry,
    pub(super) has_started: Arc<AtomicBool>,
    /// The broker's.
    pub(super) address: String,
    pub(super) log: Link,
}

impl Running<'_> {
    /// What the shards of this node go by.
    pub(super) fn project_of(&self, node: &str) -> &Rc<Project> {
        self.rescaled.get(node).unwrap_or(&self.project)
    }

    /// From what runs now to `new`.
    pub(super) fn changes(&self, new: &Project) -> anyhow::Result<Changes> {
        let of_node = |name: &str| self.project_of(name).pipeline.as_ref();
        Changes::between(self.project.pipeline()?, of_node, new.pipeline()?)
    }

    pub(super) fn start_nodes(&mut self, names: &[String]) -> anyhow::Result<()> {
        for name in names {
            if let Some(own) = self.rescaled.get(name) {
                self.supervisor.pin_node(name, Pin::new(own.pipeline()?)?);
            }
            for shard in 0..self.project_of(name).node(name)?.node.shards {
                let command = ["node", name, "--shard", &shard.to_string(), "--broker", &self.address];
                let mut arguments = arguments(&self.project, &command);
                arguments.extend(self.project.store.iter().flat_map(|store| ["--store".into(), store.into()]));
                self.supervisor.start(Child::Shard { node: name.clone(), shard }, arguments)?;
            }
        }
        self.has_started.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// What to serve for `project`, after so many reloads.
    pub(super) fn endpoints(&self, project: &Project, reloads: u64) -> anyhow::Result<Endpoints> {
        let (pipeline, log) = (project.pipeline()?, self.log.clone());
        let (has_started, all_running) = (self.has_started.clone(), self.supervisor.all_running());
        Ok(Endpoints::new(move || has_started.load(Ordering::Relaxed) && all_running())
            .with_registry(self.registry.clone())
            .with_keys(Some(Keys::new(pipeline, &self.views(reloads))))
            .with_gateway(Gateway::new(project, self.options.http.http_read_only)?)
            .with_console(Console::new(project)?)
            .with_sources(connect::kafka_sources(project, None)?)
            .with_shards(move || Some(log.clone()), Some(pipeline.file.name.clone())))
    }

    /// `endpoints` must be those for one more reload.
    pub(super) fn serve(&mut self, http: &Served, endpoints: Endpoints) {
        http.replace(endpoints);
        let _ = std::fs::remove_dir_all(self.views(self.reloads));
        self.reloads += 1;
    }

    /// A look-up may still be using those of the pipeline before.
    fn views(&self, reloads: u64) -> PathBuf {
        self.project.data.views("run").join(reloads.to_string())
    }
}

/// A new node's `start` must not depend on how much of the inputs has been loaded when its process is up.
pub(super) async fn begin_new_nodes(project: &Project, log: &Link) -> anyhow::Result<()> {
    let (pipeline, registry) = (project.pipeline()?, prometheus::Registry::new());
    for planned in pipeline.nodes.iter().filter(|it| pipeline.file.start_of(&it.node.name) != Default::default()) {
        for number in 0..planned.node.shards {
            let shard = project.shard(planned, number, log.clone(), &registry)?;
            shard.begin(pipeline.file.start_of(&planned.node.name)).await?;
        }
    }
    Ok(())
}

pub(super) fn arguments(project: &Project, command: &[&str]) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = command.iter().map(Into::into).collect();
    arguments.extend(["--file".into(), project.file.clone().into(), "--data".into(), project.data.root().into()]);
    arguments.extend(crate::logging::flags().into_iter().map(Into::into));
    arguments
}
