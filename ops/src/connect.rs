//! Finding the broker. A command that ends by itself opens the log in its own process if no broker is
//! serving it, so that `consume` works after `run --drain` has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use stylus::Offset;
use stylus::log::{Admin, Log, ReadOnly};
use stylus_archive::{Archive, Archived};
use stylus_broker::disk::Folder;
use stylus_broker::{Broker, Options};
use stylus_client::Client;
use stylus_client::access::Token;
use stylus_client::clock::SystemClock;
use stylus_client::network::{Network, Tcp};
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;
use tokio::time::Instant;

use crate::data::Data;
use crate::kafka;
use crate::project::Project;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";

/// How long a command that ends by itself goes on trying a broker that is away.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(20);
/// Room for thousands of tombstones and reports.
const RESERVE_BYTES: u64 = 2 << 20;

/// A handle on the built-in broker or on a Kafka cluster.
pub(crate) type Link = Arc<dyn Admin>;

/// A link to the pipeline's own broker.
pub(crate) fn home(project: &Project, address: &str, patience: Option<Duration>) -> anyhow::Result<Link> {
    link(project, None, address, patience)
}

/// A link to one of the brokers that `source` names.
pub(crate) fn of_source(
    project: &Project,
    source: &Source,
    address: &str,
    patience: Option<Duration>,
) -> anyhow::Result<Link> {
    link(project, Some(source), address, patience)
}

fn guarded(project: &Project, log: Link) -> Link {
    if project.only_reads { Arc::new(ReadOnly(log)) } else { log }
}

fn link(project: &Project, source: Option<&Source>, address: &str, patience: Option<Duration>) -> anyhow::Result<Link> {
    let settings = source.and_then(|source| source.kafka.as_ref()).or(project.kafka());
    let token = source.and_then(|source| source.token.as_ref()).unwrap_or(&project.access.token);
    let log: Link = match kafka::servers(address) {
        Some(servers) => Arc::new(kafka::open(servers, settings, patience)?),
        None => Arc::new(client(project, address, token.clone(), patience)?),
    };
    Ok(guarded(project, log))
}

fn client(
    project: &Project,
    address: &str,
    token: Option<Token>,
    patience: Option<Duration>,
) -> anyhow::Result<Client> {
    let network: Arc<dyn Network> = match project.access.tls(address, &project.data)? {
        Some(tls) => Arc::new(tls),
        None => Arc::new(Tcp),
    };
    Ok(Client::with_token(network, address, token, patience))
}

/// A link to each Kafka cluster that holds sources and is not the pipeline's broker. They serve no metrics themselves.
pub(crate) fn kafka_sources(project: &Project, patience: Option<Duration>) -> anyhow::Result<Vec<Link>> {
    let mut links = BTreeMap::new();
    for source in project.pipeline.iter().flat_map(|pipeline| &pipeline.file.sources) {
        for address in source.spread.iter().flat_map(|spread| &spread.brokers) {
            if kafka::servers(address).is_some() && project.broker.as_ref() != Some(address) {
                links.insert(address, of_source(project, source, address, patience)?);
            }
        }
    }
    Ok(links.into_values().collect())
}

/// A link for a service, which waits for its broker for ever.
pub(crate) async fn service(project: &Project) -> anyhow::Result<Link> {
    home(project, &known_address(project).await.unwrap_or_else(|| DEFAULT_ADDRESS.into()), None)
}

/// The broker that was named, or else the one that is serving the data folder.
pub(crate) async fn known_address(project: &Project) -> Option<String> {
    match &project.broker {
        Some(address) => Some(address.clone()),
        None => project.data.announced().await,
    }
}

/// Runs `command` with a link to the project's broker.
pub(crate) async fn with<T>(
    project: &Project,
    command: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(address) = known_address(project).await {
            return command(home(project, &address, Some(PATIENCE))?).await;
        }
        if !project.data.broker().exists() && default_broker_is_ours(project).await {
            return command(home(project, DEFAULT_ADDRESS, Some(PATIENCE))?).await;
        }
        match open(&project.data) {
            Ok(broker) => {
                let log = guarded(project, in_process(&broker));
                let outcome = async {
                    if !project.only_reads {
                        register_new_nodes(project, &log).await?;
                    }
                    command(log).await
                };
                let outcome = outcome.await;
                broker.close().await;
                return outcome;
            }
            Err(error) if is_locked(&error) && Instant::now() < deadline => tokio::time::sleep(RETRY).await,
            Err(error) => return Err(error),
        }
    }
}

/// Runs `command` with a link to the broker that holds the stream `name`.
pub(crate) async fn with_stream<T>(
    project: &Project,
    name: &str,
    command: impl AsyncFnOnce(Link) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    match project.broker_of(name) {
        Some((source, address)) => command(of_source(project, source, address, Some(PATIENCE))?).await,
        None => with(project, command).await,
    }
}

/// A link for the stream `name`: `home`, unless the stream names its own brokers. Those are waited for
/// without end unless the command `must_end`.
pub(crate) fn of_stream(project: &Project, name: &str, home: &Link, must_end: bool) -> anyhow::Result<Link> {
    match project.broker_of(name) {
        Some((source, address)) => of_source(project, source, address, must_end.then_some(PATIENCE)),
        None => Ok(home.clone()),
    }
}

/// Links to all the brokers of a source, in their order.
pub(crate) fn copies(project: &Project, source: &Source, home: &Link) -> anyhow::Result<Vec<Link>> {
    match &source.spread {
        Some(spread) => spread.brokers.iter().map(|it| of_source(project, source, it, Some(PATIENCE))).collect(),
        None => Ok(vec![home.clone()]),
    }
}

/// The present ends of a source, over the `logs` that hold its copies.
pub(crate) async fn ends(source: &Source, logs: &[Link]) -> stylus::Result<Vec<Offset>> {
    let copies =
        try_join_all(logs.iter().map(|log| stylus::log::ensure(log.as_ref(), source.stored().clone()))).await?;
    Ok(copies.iter().flat_map(|copy| &copy.partitions).map(|extent| extent.end).collect())
}

/// `log`, with the archives of the inputs of `planned` behind it. A sink delivers only what the log has.
pub(crate) fn with_archives(
    project: &Project,
    planned: &PlannedNode,
    log: Arc<dyn Log>,
) -> anyhow::Result<Arc<dyn Log>> {
    let file = &project.pipeline()?.file;
    let archives: Vec<_> = file.archives.iter().filter(|archive| planned.reads.contains(&archive.of)).collect();
    if archives.is_empty() || planned.sink().is_some() {
        return Ok(log);
    }
    let (mut log, memory_bytes) = (Archived::new(log), planned.budget.archive_bytes() / archives.len());
    for archive in archives {
        let (stream, writer) = (project.stream(&archive.of)?.name, project.node(&archive.writer())?.node.journal_of(0));
        log.add(stream, Archive::open(&archive.location)?, writer, memory_bytes);
    }
    Ok(Arc::new(log))
}

/// Whether a broker is at the default address, and is not just another pipeline's.
async fn default_broker_is_ours(project: &Project) -> bool {
    let Some(pipeline) = &project.pipeline else { return true };
    if tokio::net::TcpStream::connect(DEFAULT_ADDRESS).await.is_err() {
        return false;
    }
    let token = project.access.token.clone();
    let Ok(client) = client(project, DEFAULT_ADDRESS, token, Some(Duration::from_secs(2))) else { return true };
    let readers = client.readers().await;
    if let Err(denial @ stylus_client::Error::Denied(_)) = &readers {
        tracing::warn!("using the log in {}, as there is {denial}", project.data.root().display());
    }
    readers.is_ok_and(|all| all.is_empty() || all.iter().any(|it| it.reader.pipeline == pipeline.file.name))
}

/// Opens the log in the data folder.
pub(crate) fn open(data: &Data) -> anyhow::Result<Broker> {
    let options = Options { reserve_bytes: RESERVE_BYTES, ..Options::default() };
    let open = || Broker::open(Arc::new(Folder::open(&data.broker())?), Arc::new(SystemClock), options);
    open().with_context(|| format!("cannot open the log in {}", data.broker().display()))
}

pub(crate) fn is_locked(error: &anyhow::Error) -> bool {
    error.downcast_ref() == Some(&stylus_broker::Error::Locked)
}

pub(crate) fn in_process(broker: &Broker) -> Link {
    Arc::new(Client::new(broker.network(), "this process", Some(PATIENCE)))
}

/// A node that has never started has lag too, and retention should wait for it.
pub(crate) async fn register_new_nodes(project: &Project, log: &Link) -> anyhow::Result<()> {
    let known = log.readers(None).await?;
    for node in project.pipeline.iter().flat_map(|pipeline| &pipeline.nodes).map(|planned| &planned.node) {
        if known.iter().all(|it| it.reader.journal.stream != node.journal().name) {
            log.create_journal(node.journal()).await?;
            futures::future::try_join_all((0..node.shards).map(|shard| log.register(node.reader(shard)))).await?;
        }
    }
    Ok(())
}
