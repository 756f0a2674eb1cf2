//! The routes of `--http`: metrics, probes, keys, streams and the console.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{FromRef, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use stylus::metrics::Sheet;
use tokio::sync::watch;

use super::{metrics, shards};
use crate::access::Access;
use crate::cli;
use crate::connect::Link;
use crate::console::{self, Console};
use crate::gateway::{Gateway, server};
use crate::keys::{self, Keys};

/// A scrape fails rather than hang on a broker that is away.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(8);

type Probe<T> = Box<dyn Fn() -> T + Send + Sync>;

/// What one process has to show.
pub(crate) struct Endpoints {
    is_ready: Probe<bool>,
    registry: Registry,
    /// The log from which shards are reported, once it is open, and the one pipeline to report.
    shards: Option<(Probe<Option<Link>>, Option<String>)>,
    /// The Kafka clusters that hold their sources.
    sources: Vec<Link>,
    /// Read from the same log.
    keys: Option<Keys>,
    gateway: Option<Gateway>,
    console: Option<Console>,
}

impl Endpoints {
    pub(crate) fn new(is_ready: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_ready: Box::new(is_ready),
            registry: Registry::new(),
            shards: None,
            sources: Vec::new(),
            keys: None,
            gateway: None,
            console: None,
        }
    }

    pub(crate) fn with_registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    pub(crate) fn with_shards(
        self,
        log: impl Fn() -> Option<Link> + Send + Sync + 'static,
        pipeline: Option<String>,
    ) -> Self {
        Self { shards: Some((Box::new(log), pipeline)), ..self }
    }

    pub(crate) fn with_sources(self, sources: Vec<Link>) -> Self {
        Self { sources, ..self }
    }

    pub(crate) fn with_keys(self, keys: Option<Keys>) -> Self {
        Self { keys, ..self }
    }

    pub(crate) fn with_gateway(self, gateway: Gateway) -> Self {
        Self { gateway: Some(gateway), ..self }
    }

    pub(crate) fn with_console(self, console: Console) -> Self {
        Self { console: Some(console), ..self }
    }

    fn log(&self) -> Option<Link> {
        self.shards.as_ref().and_then(|(log, _)| log())
    }

    async fn scrape(&self) -> anyhow::Result<String> {
        let (mut sheet, mut surveyed) = (Sheet::default(), None);
        if let Some((log, pipeline)) = &self.shards {
            let log = log().context("the log is not open yet")?;
            let survey = shards::known(&log, &self.sources, pipeline.as_deref());
            let rest = async { Ok(tokio::try_join!(log.group_lags(), log.usage())?) };
            let answers = tokio::time::timeout(SCRAPE_PATIENCE, async { tokio::try_join!(survey, rest) }).await;
            let (survey, (groups, usage)) = answers.ok().context("the broker does not answer")??;
            metrics::of_shards(&mut sheet, &survey);
            metrics::of_log(&mut sheet, &usage, pipeline.as_ref().map(|_| &survey.shards[..]));
            metrics::of_groups(&mut sheet, &groups);
            surveyed = Some(survey);
        }
        metrics::of_process(&mut sheet, self.registry.gather(), surveyed.as_ref());
        Ok(TextEncoder.encode_to_string(&sheet.families())?)
    }
}

/// What is being served. A request keeps the endpoints that it began with.
#[derive(Clone)]
pub(crate) struct Served(watch::Sender<Arc<Endpoints>>);

impl Served {
    pub(crate) fn replace(&self, endpoints: Endpoints) {
        self.0.send_replace(Arc::new(endpoints));
    }
}

impl FromRef<Served> for Arc<Endpoints> {
    fn from_ref(served: &Served) -> Self {
        served.0.borrow().clone()
    }
}

/// Serves in the background, if an address was given.
pub(crate) async fn serve(access: &Access, options: &cli::Http, endpoints: Endpoints) -> anyhow::Result<Served> {
    let endpoints = Arc::new(endpoints);
    let served = Served(watch::Sender::new(endpoints.clone()));
    let Some(address) = &options.http else { return Ok(served) };
    let port = access.listen(address, "--http").await?;
    let (address, scheme) = (port.listener.local_addr()?, if port.gate.identity.is_some() { "https" } else { "http" });
    tracing::info!("serving HTTP on {address}");
    if endpoints.console.is_some() {
        tracing::info!("the console is at {scheme}://{address}/");
    }
    let routes = Router::new().route("/metrics", get(scrape)).route("/readyz", get(ready));
    let routes =
        ["/keys", "/keys/", "/keys/{*rest}"].iter().fold(routes, |routes, path| routes.route(path, get(look_up)));
    let routes = ["/streams", "/streams/", "/streams/{*rest}"]
        .iter()
        .fold(routes, |routes, path| routes.route(path, get(stream).post(stream)));
    let routes = console::PATHS.iter().fold(routes, |routes, path| routes.route(path, get(page)));
    let routes = routes.route("/healthz", get(async || "ok\n")).with_state(served.clone());
    tokio::spawn(server::serve(port, options.http_host.clone(), routes));
    Ok(served)
}

async fn scrape(State(endpoints): State<Arc<Endpoints>>) -> Response {
    match endpoints.scrape().await {
        Ok(text) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")).into_response(),
    }
}

async fn look_up(State(endpoints): State<Arc<Endpoints>>, uri: Uri) -> Response {
    keys::route::answer(endpoints.keys.as_ref(), endpoints.log(), &uri).await
}

async fn stream(State(endpoints): State<Arc<Endpoints>>, request: Request) -> Response {
    Gateway::answer(endpoints.gateway.as_ref(), endpoints.log(), request).await
}

async fn page(State(endpoints): State<Arc<Endpoints>>, uri: Uri) -> Response {
    Console::answer(endpoints.console.as_ref(), endpoints.log(), &uri).await
}

async fn ready(State(endpoints): State<Arc<Endpoints>>) -> (StatusCode, &'static str) {
    if (endpoints.is_ready)() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}
