//! `stylus broker`: the log, as a service.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use stylus_broker::Broker;
use stylus_client::tls;
use stylus_kafka_listener::Listener;
use tokio::net::TcpListener;

use crate::access::Port;
use crate::connect::Link;
use crate::console::Console;
use crate::exit::usage;
use crate::gateway::Gateway;
use crate::keys::Keys;
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::{cli, connect, process};

/// How long a broker whose disk has failed goes on answering, so that writers hear why it stops.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(crate) async fn run(project: &Project, options: cli::Broker) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(process::stop_signal()?);
    let (port, _announced) = if options.inherit_socket {
        let listener = inherited().context("standard input is not a listening socket")?;
        (Port { gate: project.access.gate(&[listener.local_addr()?])?, listener }, None)
    } else {
        let address = options.listen.as_deref().or(named(project)).unwrap_or(connect::DEFAULT_ADDRESS);
        let port = listen(project, address).await?;
        let promises_tls =
            options.listen.is_none() && project.broker.as_ref().is_some_and(|it| it.starts_with(tls::SCHEME));
        if promises_tls && port.gate.identity.is_none() {
            return Err(usage("the broker's address begins with tls://, so give --tls-cert and --tls-key"));
        }
        let announced = project.data.announce(&port).await?;
        (port, Some(announced))
    };
    if let Some(identity) = &port.gate.identity {
        project.data.vouch_for(identity.certificate())?;
    }
    let kafka = listen_for_kafka(project, &options.kafka).await?;
    if let (Some(port), false) = (&kafka, options.inherit_socket) {
        tracing::info!("serving Kafka clients on {}", port.listener.local_addr()?);
    }
    let log = Arc::new(OnceLock::<Link>::new());
    let (ready, scraped) = (log.clone(), log.clone());
    let endpoints = Endpoints::new(move || ready.get().is_some()).with_shards(move || scraped.get().cloned(), None);
    let endpoints = endpoints.with_gateway(Gateway::new(project, options.http.http_read_only)?);
    let endpoints = endpoints.with_console(Console::new(project)?);
    let keys = project.pipeline.as_ref().map(|pipeline| Keys::new(pipeline, &project.data.views("broker")));
    http::serve(
        &project.access,
        &options.http,
        endpoints.with_keys(keys).with_sources(connect::kafka_sources(project, None)?),
    )
    .await?;

    let broker = tokio::select! {
        broker = open_when_free(project) => broker?,
        () = &mut stop => return Ok(()),
    };
    let client = connect::in_process(&broker);
    if !options.inherit_socket && is_home(project, &options) {
        connect::register_new_nodes(project, &client).await?;
    }
    if kafka.is_some() && (options.inherit_socket || is_home(project, &options)) {
        create_missing_streams(project, &client).await?;
    }
    log.get_or_init(|| client);
    let serve_kafka = async {
        let Some(Port { listener, gate }) = kafka else { return std::future::pending().await };
        Listener::new(broker.clone(), options.kafka.kafka_advertise.clone()).behind(gate).serve(listener).await;
    };
    let outcome = tokio::select! {
        () = serve_kafka => Ok(()),
        () = broker.serve_behind(port.listener, port.gate) => Ok(()),
        () = stop => Ok(()),
        error = broker.failed().then(|error| tokio::time::sleep(LAST_WORDS).map(|()| error)) => Err(error.into()),
    };
    broker.close().await;
    outcome
}

pub(crate) async fn listen(project: &Project, address: &str) -> anyhow::Result<Port> {
    project.access.listen(address, "--listen").await
}

pub(crate) async fn listen_for_kafka(project: &Project, options: &cli::KafkaListener) -> anyhow::Result<Option<Port>> {
    let Some(address) = &options.kafka else { return Ok(None) };
    project.access.listen(address, "--kafka").await.map(Some)
}

/// The built-in broker that a flag or the file names, as an address to listen on.
fn named(project: &Project) -> Option<&str> {
    project.broker.as_deref().filter(|_| !project.is_on_kafka()).map(|it| it.trim_start_matches(tls::SCHEME))
}

/// Or a Kafka client that came first would have them made with the defaults.
async fn create_missing_streams(project: &Project, log: &Link) -> anyhow::Result<()> {
    let Some(pipeline) = &project.pipeline else { return Ok(()) };
    let sources = pipeline.file.sources.iter().filter(|source| source.spread.is_none());
    let results = pipeline.nodes.iter().flat_map(|planned| [planned.node.output(), planned.node.rejects()]);
    for stream in sources.map(|source| source.stream.clone()).chain(results) {
        if stylus::log::find(log.as_ref(), &stream.name).await?.is_none() {
            log.create(stream).await?;
        }
    }
    Ok(())
}

fn inherited() -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// No other broker serves the folder by now, but a command such as `produce` may have it open.
async fn open_when_free(project: &Project) -> anyhow::Result<Broker> {
    let mut tries = 0_u64;
    loop {
        match connect::open(&project.data) {
            Err(error) if connect::is_locked(&error) => tries += 1,
            opened => return opened,
        }
        if tries == 50 {
            tracing::info!("waiting for another command to close the log in {}", project.data.broker().display());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Whether the pipeline's nodes are sure to keep their journals here. On a broker that only holds a source,
/// they would seem never to start, and would hold up its retention for ever.
fn is_home(project: &Project, options: &cli::Broker) -> bool {
    let mut sources = project.pipeline.iter().flat_map(|pipeline| &pipeline.file.sources);
    let is_named =
        project.broker.is_some() && (options.listen.is_none() || options.listen.as_deref() == named(project));
    !project.is_on_kafka() && (is_named || sources.all(|source| source.spread.is_none()))
}
