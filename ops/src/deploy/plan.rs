//! The services of a pipeline, whatever is to run them.

use std::path::{Path, PathBuf};

use super::needs::Needs;
use crate::commands::node::GRACE;
use crate::exit::usage;
use crate::project::Project;

pub(super) const BROKER_PORT: u16 = 7400;
pub(super) const HTTP_PORT: u16 = 9400;
/// A service that listens beyond loopback, as any in a container does, will not start without it.
pub(super) const TOKEN: &str = "STYLUS_TOKEN";
/// From SIGTERM to SIGKILL. A shard gives up by itself before that.
pub(super) const GRACE_SECONDS: u64 = GRACE.as_secs() + 10;

/// A shard's budget leaves out the program's code, its threads and its plan.
const BEYOND_BUDGET_MIB: usize = 128;
/// For a Python worker or a command, which no budget covers.
const CHILD_MIB: usize = 256;
/// The broker's queues hold 400 MiB at most, and it serves `/keys` and `/streams` too.
const BROKER_MIB: usize = 1024;
const OTHER_MIB: usize = 512;

pub(super) struct Plan<'a> {
    pub(super) project: &'a Project,
    pub(super) name: String,
    /// That of the pipeline file, from the root.
    pub(super) folder: PathBuf,
    pub(super) file_name: PathBuf,
    /// The broker or the monitor comes first.
    pub(super) services: Vec<Service>,
    pub(super) needs: Needs,
}

pub(super) struct Service {
    pub(super) role: Role,
    /// Its number of processes.
    pub(super) shards: u32,
    /// For each of them.
    pub(super) memory_mib: usize,
}

#[derive(PartialEq, Eq)]
pub(super) enum Role {
    Broker,
    /// In place of a broker, where that is Kafka or runs elsewhere.
    Monitor,
    Follow,
    Node(String),
}

impl<'a> Plan<'a> {
    pub(super) fn new(project: &'a Project) -> anyhow::Result<Self> {
        let pipeline = project.pipeline()?;
        let single = |role, memory_mib| Service { role, shards: 1, memory_mib };
        let is_ours = !project.is_on_kafka() && project.broker.as_deref().is_none_or(is_loopback);
        let mut services = vec![single(if is_ours { Role::Broker } else { Role::Monitor }, BROKER_MIB)];
        for planned in &pipeline.nodes {
            let settings = &pipeline.file.written.settings["nodes"][&planned.node.name];
            let has_child = ["python", "command"].iter().any(|key| settings.get(key).is_some());
            let beyond = BEYOND_BUDGET_MIB + if has_child { CHILD_MIB } else { 0 };
            services.push(Service {
                role: Role::Node(planned.node.name.clone()),
                shards: planned.node.shards,
                memory_mib: planned.budget.bytes().div_ceil(1 << 20) + beyond,
            });
        }
        if pipeline.file.sources.iter().any(|source| !source.reading.follow.is_empty()) {
            services.push(single(Role::Follow, OTHER_MIB));
        }
        let folder = Path::new(".").join(&pipeline.file.folder).canonicalize()?;
        let file_name = PathBuf::from(project.file.file_name().unwrap_or_default());
        let needs = Needs::find(project, &folder, &file_name)?;
        Ok(Self { project, name: pipeline.file.name.clone(), folder, file_name, services, needs })
    }

    pub(super) fn has_broker(&self) -> bool {
        self.services[0].role == Role::Broker
    }

    /// The broker that `--broker` named. The file's is left to the file, where it may come from a variable.
    pub(super) fn broker_flag(&self) -> Option<&str> {
        let in_file = self.project.pipeline.as_ref().and_then(|pipeline| pipeline.file.broker.as_deref());
        self.project.broker.as_deref().filter(|&broker| Some(broker) != in_file)
    }
}

impl Role {
    /// The start of its command line.
    pub(super) fn command(&self, shard: &str) -> Vec<String> {
        match self {
            Self::Node(name) => ["node", name, "--shard", shard].map(Into::into).into(),
            other => vec![other.name(0)],
        }
    }

    /// The name of one process. Only those of nodes end in a number, so no two are alike.
    pub(super) fn name(&self, shard: u32) -> String {
        match self {
            Self::Broker => "broker".into(),
            Self::Monitor => "monitor".into(),
            Self::Follow => "follow".into(),
            Self::Node(name) => format!("{name}-{shard}"),
        }
    }
}

/// A broker's address as one to listen on.
pub(super) fn host_and_port(address: &str) -> &str {
    address.trim_start_matches(stylus_client::tls::SCHEME)
}

pub(super) fn is_loopback(address: &str) -> bool {
    let address = host_and_port(address);
    address.starts_with("localhost:") || address.parse::<std::net::SocketAddr>().is_ok_and(|it| it.ip().is_loopback())
}

/// All three formats are UTF-8.
pub(super) fn text(path: &Path) -> anyhow::Result<String> {
    path.to_str().map(Into::into).ok_or_else(|| usage(format!("the path {path:?} is not UTF-8; rename it")))
}
