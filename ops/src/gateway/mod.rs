//! Streams over HTTP: `POST /streams/NAME` and `GET /streams/NAME`, on any log.
//!
//! The `server` puts a `guard` before these routes and all others.
//! A write's `headers` are checked, its `body` is read and turned into records, and the stream's `writer` commits
//! those with all others that are waiting, and with `receipts` for their idempotency keys.

mod body;
mod fault;
mod get;
mod guard;
mod headers;
mod limits;
mod receipts;
pub(crate) mod server;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use body::Room;
pub(crate) use fault::answer;
use fault::{Fault, JSON};
use headers::Headers;
use limits::PATIENCE;
use stylus_client::protocol::StreamConfig;
use stylus_formats::Target;
use stylus_pipelines::suggest;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;
use writer::Writer;

use crate::connect::{self, Link};
use crate::project::Project;

pub(crate) struct Gateway {
    /// By their names in the pipeline file. Without one, names are the broker's.
    declared: Option<BTreeMap<String, Arc<Stream>>>,
    is_read_only: bool,
    writers: Mutex<BTreeMap<String, Writer>>,
    room: Room,
    reads: Arc<Semaphore>,
}

struct Stream {
    config: StreamConfig,
    /// The broker that holds it, if that is not the pipeline's.
    log: Option<Link>,
    key: Option<String>,
    target: Target,
}

impl Gateway {
    pub(crate) fn new(project: &Project, is_read_only: bool) -> anyhow::Result<Self> {
        let declare = |(name, config): (String, StreamConfig)| {
            let own =
                project.broker_of(&name).map(|(source, address)| connect::of_source(project, source, address, None));
            let source = project.source(&name).ok();
            let (key, target) = (source.and_then(|it| it.key.clone()), source.map(Target::from).unwrap_or_default());
            anyhow::Ok((name, Arc::new(Stream { config, log: own.transpose()?, key, target })))
        };
        let declared = project.pipeline.as_ref().map(|_| project.streams()?.into_iter().map(declare).collect());
        Ok(Self {
            declared: declared.transpose()?,
            is_read_only,
            writers: Mutex::default(),
            room: Room::default(),
            reads: Arc::new(Semaphore::new(limits::READS)),
        })
    }

    /// Answers a request under `/streams`. `log` is None until it is open.
    pub(crate) async fn answer(gateway: Option<&Self>, log: Option<Link>, request: Request) -> Response {
        let outcome = async {
            let elsewhere = "streams are served by `stylus run`, `stylus broker` and `stylus monitor`";
            let gateway = gateway.ok_or_else(|| Fault::new(StatusCode::NOT_FOUND, elsewhere))?;
            let home = log.ok_or_else(|| Fault::unavailable("the log is not open yet"))?;
            let name = request.uri().path().trim_start_matches("/streams").trim_matches('/').to_owned();
            let stream = gateway.find(&name, &home).await?;
            let log = stream.log.clone().unwrap_or(home);
            if request.method() == Method::POST {
                return gateway.append(&name, stream, log, request).await;
            }
            let seat = gateway.reads.clone().try_acquire_owned().map_err(|_| Fault::busy("reads"))?;
            get::read(log, &stream.config, request.uri().clone(), seat).await
        };
        outcome.await.into_response()
    }

    async fn find(&self, name: &str, log: &Link) -> Result<Arc<Stream>, Fault> {
        let missing = |message: String| Fault::new(StatusCode::NOT_FOUND, message);
        if name.is_empty() {
            return Err(missing("name a stream, as in /streams/NAME".into()));
        }
        let Some(declared) = &self.declared else {
            let config = patiently(async { Ok(log.stream(name).await?) }).await?.config;
            return Ok(Arc::new(Stream { config, log: None, key: None, target: Target::default() }));
        };
        let advice = || suggest::advice(name, declared.keys().map(String::as_str));
        declared.get(name).cloned().ok_or_else(|| missing(format!("the pipeline has no stream `{name}`{}", advice())))
    }

    async fn append(&self, name: &str, stream: Arc<Stream>, log: Link, request: Request) -> Result<Response, Fault> {
        if self.is_read_only {
            return Err(Fault::new(StatusCode::FORBIDDEN, "this address is served with --http-read-only"));
        }
        if stream.config.owned {
            return Err(Fault::new(
                StatusCode::FORBIDDEN,
                format!("only its node writes `{name}`; name one of the [streams]"),
            ));
        }
        let (head, body) = request.into_parts();
        let headers = Headers::read(&head.headers)?;
        let (records, summary) = self.room.receive(body, headers, stream.clone()).await?;
        let writer = self.writers.lock().await.entry(name.into()).or_insert_with(|| Writer::start(log, stream)).clone();
        let late = "the log has not answered, so the records may or may not be there; with an Idempotency-Key it is \
                    safe to send them again";
        let is_repeat = timeout(PATIENCE, writer.write(records)).await.map_err(|_| Fault::unavailable(late))??;
        Ok(answer(StatusCode::OK, JSON, summary.text(is_repeat)))
    }
}

/// A service's link waits for its broker for ever, and a client will not.
async fn patiently<T>(asking: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    timeout(PATIENCE, asking).await.map_err(|_| Fault::unavailable("the log does not answer"))?
}
