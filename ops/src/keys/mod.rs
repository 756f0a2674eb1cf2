//! `/keys`: the newest rows of a keyed result or a table, by key.
//!
//! A look-up reads the log and never asks a node, so it works while the node is down and cannot slow it.

mod key;
mod request;
pub(crate) mod route;
mod shape;
mod view;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use request::Request;
use shape::Shape;
use stylus_pipelines::{Pipeline, suggest};
use tokio::sync::Mutex;
use view::View;

use crate::connect::Link;

/// A look-up fails rather than hang on a broker that is away.
const PATIENCE: Duration = Duration::from_secs(5);

/// The streams of one pipeline, by their names in its file.
pub(crate) struct Keys {
    /// None for a stream that has no key.
    streams: BTreeMap<String, Option<Keyed>>,
}

struct Keyed {
    shape: Shape,
    view: Mutex<View>,
}

/// Why there are no rows to give.
enum Fault {
    NotFound(String),
    BadRequest(String),
    Unavailable(anyhow::Error),
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

impl Keys {
    /// Nothing is read, or written to `folder`, until a stream is asked for. The folder must be this process's alone.
    pub(crate) fn new(pipeline: &Pipeline, folder: &Path) -> Self {
        let sources = pipeline.file.sources.iter().map(|source| (&source.name, Shape::of_source(source)));
        let nodes = pipeline.nodes.iter().map(|planned| (&planned.node.name, Shape::of_node(planned)));
        let keyed = |shape: Shape| Keyed { view: Mutex::new(View::new(folder.join(&shape.stream))), shape };
        Self { streams: sources.chain(nodes).map(|(name, shape)| (name.clone(), shape.map(keyed))).collect() }
    }

    /// A JSON array of rows. It reflects every record that was in the stream when the call began.
    async fn look_up(&self, request: &Request, log: Option<Link>) -> Result<Vec<u8>, Fault> {
        let name = &request.name;
        let Keyed { shape, view } = self.keyed(name)?;
        let key = request.key(&shape.key)?;
        let log = log.context("the log is not open yet")?;
        let absent = || {
            let which = if shape.key.is_empty() { "yet" } else { "for this key" };
            Fault::NotFound(format!("`{name}` has no row {which}"))
        };
        let stream = patiently(stylus::log::find(log.as_ref(), &shape.stream)).await?.ok_or_else(absent)?;
        let mut view = view.lock().await;
        view.catch_up(&log, shape, &stream).await?;
        view.rows(&key)?.ok_or_else(absent)
    }

    fn keyed(&self, name: &str) -> Result<&Keyed, Fault> {
        match self.streams.get(name) {
            Some(Some(keyed)) => Ok(keyed),
            Some(None) => Err(Fault::BadRequest(format!(
                "`{name}` is neither a table nor a keyed or windowed result; read it with `stylus consume {name}`"
            ))),
            None => {
                let advice = suggest::advice(name, self.streams.keys().map(String::as_str));
                Err(Fault::NotFound(format!("the pipeline has no node or table `{name}`{advice}")))
            }
        }
    }
}

async fn patiently<T>(call: impl Future<Output = Result<T, stylus_client::Error>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(PATIENCE, call).await.ok().context("the broker does not answer")??)
}
