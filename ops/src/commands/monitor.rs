//! `stylus monitor`: the metrics of whole pipelines, where there is no built-in broker to serve them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::console::Console;
use crate::exit::usage;
use crate::gateway::Gateway;
use crate::keys::Keys;
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::{cli, connect, process};

pub(crate) async fn run(project: &Project, options: cli::Http) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    if options.http.is_none() {
        return Err(usage("say where to serve the metrics, as in --http 127.0.0.1:9400"));
    }
    let log = connect::service(project).await?;
    let has_answered = Arc::new(AtomicBool::new(false));
    let (ready, scraped) = (has_answered.clone(), log.clone());
    let pipeline = project.pipeline.as_ref();
    let endpoints = Endpoints::new(move || ready.load(Ordering::Relaxed))
        .with_shards(move || Some(scraped.clone()), pipeline.map(|pipeline| pipeline.file.name.clone()))
        .with_gateway(Gateway::new(project, options.http_read_only)?)
        .with_console(Console::new(project)?)
        .with_sources(connect::kafka_sources(project, None)?)
        .with_keys(pipeline.map(|pipeline| Keys::new(pipeline, &project.data.views("monitor"))));
    http::serve(&project.access, &options, endpoints).await?;
    let serve = async {
        connect::register_new_nodes(project, &log).await?;
        has_answered.store(true, Ordering::Relaxed);
        std::future::pending().await
    };
    tokio::select! {
        outcome = serve => outcome,
        () = stop => Ok(()),
    }
}
