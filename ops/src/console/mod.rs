//! The web console: a page at `/`, and the JSON under `/console/` that it polls.
//!
//! It shows only what the log and the pipeline file say, so it is as true of a dead node as of a live one, and it keeps
//! nothing between requests: the page works out rates and history. `plan` is the file, `state` joins that to the
//! shards' journals, `bottleneck` and `hold` draw conclusions, and `newest` reads the end of a stream.

mod assets;
pub(crate) mod bottleneck;
mod hold;
mod newest;
mod plan;
mod state;

use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use plan::Plan;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::connect::Link;
use crate::gateway::answer;
use crate::project::Project;

/// The routes to give to [`Console::answer`].
pub(crate) const PATHS: [&str; 2] = ["/", "/console/{*rest}"];

/// The page says that the broker is away, rather than wait for it.
const PATIENCE: Duration = Duration::from_secs(6);
/// Requests that are reading the log.
const READS: usize = 16;

pub(crate) struct Console {
    /// None on a broker that has no pipeline file.
    plan: Option<Plan>,
    reads: Semaphore,
}

#[derive(Deserialize)]
struct Asked {
    stream: String,
    #[serde(default)]
    after: String,
}

type Fault = (StatusCode, String);

impl Console {
    pub(crate) fn new(project: &Project) -> anyhow::Result<Self> {
        let plan = project.pipeline.as_ref().map(|pipeline| Plan::new(project, pipeline)).transpose()?;
        Ok(Self { plan, reads: Semaphore::new(READS) })
    }

    /// Answers a request for one of the [`PATHS`]. `log` is None until it is open.
    pub(crate) async fn answer(console: Option<&Self>, log: Option<Link>, uri: &Uri) -> Response {
        let outcome = match (console, assets::find(uri.path())) {
            (Some(_), Some(asset)) => return asset,
            (Some(console), None) => console.data(log, uri).await,
            (None, _) => Err(missing("the console is served by `stylus run`, `stylus broker` and `stylus monitor`")),
        };
        let (status, body) =
            outcome.map_or_else(|(status, why)| (status, json!({ "error": why })), |it| (StatusCode::OK, it));
        answer(status, "application/json", format!("{body}\n"))
    }

    async fn data(&self, log: Option<Link>, uri: &Uri) -> Result<Value, Fault> {
        let asked = match uri.path() {
            "/console/state" => None,
            "/console/newest" => {
                Some(Query::<Asked>::try_from_uri(uri).map_err(|it| (StatusCode::BAD_REQUEST, it.body_text()))?.0)
            }
            _ => return Err(missing("the console has no such page")),
        };
        let plan = self.plan.as_ref().ok_or_else(|| missing("this process has no pipeline file"))?;
        let log = log.ok_or_else(|| unavailable("the log is not open yet"))?;
        let busy = (StatusCode::TOO_MANY_REQUESTS, "too many consoles are waiting for the log".into());
        let _seat = self.reads.try_acquire().map_err(|_| busy)?;
        let reading = async {
            let outcome = match asked {
                None => state::read(plan, &log).await,
                Some(Asked { stream, after }) => {
                    let stream = plan.stream(&stream).ok_or_else(|| missing("the pipeline has no such stream"))?;
                    newest::read(&stream.config, &plan.logs_of(stream, &log), &after).await
                }
            };
            outcome.map_err(|error| unavailable(&format!("{error:#}")))
        };
        tokio::time::timeout(PATIENCE, reading).await.map_err(|_| unavailable("the broker does not answer"))?
    }
}

fn missing(why: &str) -> Fault {
    (StatusCode::NOT_FOUND, why.into())
}

fn unavailable(why: &str) -> Fault {
    (StatusCode::SERVICE_UNAVAILABLE, why.into())
}
