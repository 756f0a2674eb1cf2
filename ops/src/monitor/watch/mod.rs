//! `stylus status --watch`: the pipeline's rates and lag, drawn again and again.

mod node;
mod screen;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use screen::Size;
use stylus_client::Error::Denied;
use tokio::time::Instant;

use super::shards::{self, Status, Survey};
use crate::connect::{self, Link};
use crate::process;
use crate::project::Project;

/// Rates are averages over about this long.
const WINDOW: Duration = Duration::from_secs(5);
/// How long a broker that is away holds up a frame.
const PATIENCE: Duration = Duration::from_secs(4);

/// Finds the broker anew for each look, as it may start, move or stop meanwhile.
struct Lookout<'a> {
    project: &'a Project,
    sources: Vec<Link>,
    known: Option<(String, Link)>,
}

/// Runs until a signal comes, or nobody reads on.
pub(crate) async fn run(project: &Project, every: Duration, is_json: bool) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    tokio::select! {
        outcome = draw_frames(project, every, is_json) => outcome,
        () = stop => Ok(()),
    }
}

async fn draw_frames(project: &Project, every: Duration, is_json: bool) -> anyhow::Result<()> {
    let pipeline = project.pipeline()?;
    let mut lookout = Lookout { project, sources: connect::kafka_sources(project, Some(PATIENCE))?, known: None };
    let mut surveys = VecDeque::<(Instant, Survey)>::new();
    loop {
        let began = Instant::now();
        let outcome = match lookout.look().await {
            Err(error) if is_denial(&error) => return Err(error),
            outcome => outcome,
        };
        let (now, size, name) = (Instant::now(), Size::of_terminal(), &pipeline.file.name);
        while surveys.get(1).is_some_and(|(time, _)| now - *time >= WINDOW) {
            surveys.pop_front();
        }
        let frame = match &outcome {
            Ok(survey) if is_json => Status { pipeline: name, nodes: &survey.shards }.line()?,
            Ok(survey) => {
                let before = surveys.front().map(|(time, survey)| (&survey.shards[..], (now - *time).as_secs_f64()));
                let mut nodes = node::all(&survey.shards, before);
                for node in &mut nodes {
                    // One that runs was added after the file was read.
                    node.is_removed = node.down.len() == node.shards && pipeline.node(&node.name).is_none();
                }
                screen::frame(name, &nodes, size)
            }
            Err(error) if is_json => {
                tracing::warn!("{error:#}");
                String::new()
            }
            Err(error) => screen::fault(name, &format!("{error:#}"), size),
        };
        surveys.extend(outcome.ok().map(|survey| (now, survey)));
        // A reader that has paused must not keep Ctrl-C from being heard.
        let write = move || io::stdout().write_all(frame.as_bytes()).and_then(|()| io::stdout().flush());
        match tokio::task::spawn_blocking(write).await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot print")?,
        }
        // With no broker, a look opens the log, which other commands need too.
        tokio::time::sleep(if lookout.known.is_some() { every } else { every.max((now - began) * 4) }).await;
    }
}

/// Unlike an outage, it does not pass.
fn is_denial(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Denied(_)))
        || matches!(error.downcast_ref(), Some(stylus::Error::Log(Denied(_))))
}

impl Lookout<'_> {
    async fn look(&mut self) -> anyhow::Result<Survey> {
        let (project, sources, known) = (self.project, &self.sources, self.known.take());
        let survey = async |log: Link| shards::of_pipeline(&log, sources, project.pipeline()?).await;
        let Some(address) = connect::known_address(project).await else { return connect::with(project, survey).await };
        let log = match known {
            Some((known, log)) if known == address => log,
            _ => connect::home(project, &address, Some(PATIENCE))?,
        };
        let outcome = survey(log.clone()).await;
        // After a fault the link is made anew, as the broker may be back with another log.
        self.known = outcome.is_ok().then_some((address, log));
        outcome
    }
}
