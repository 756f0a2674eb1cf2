//! `stylus produce`.

use std::path::PathBuf;

use crate::monitor::table::count;
use crate::project::Project;
use crate::transfer::load::{Loader, Origin};
use crate::{cli, connect, fit};

pub(crate) async fn run(project: &Project, options: cli::Produce) -> anyhow::Result<()> {
    let source = project.pipeline.as_ref().map(|_| project.source(&options.stream)).transpose()?;
    let paths = if options.files.is_empty() { vec![PathBuf::from("-")] } else { options.files };
    // All are checked first, so that a mistyped name does not leave half a load.
    let origins = paths.iter().map(|path| Origin::check(path)).collect::<anyhow::Result<Vec<_>>>()?;
    connect::with_stream(project, &options.stream, async |log| {
        fit::named(project, &log, |name| name == options.stream).await?;
        let stream = match source {
            Some(source) => stylus::log::ensure(log.as_ref(), source.stored().clone()).await?,
            None => log.stream(&options.stream).await?,
        };
        let mut loader = Loader::new(log, &stream, source.and_then(|source| source.key.clone()));
        for origin in &origins {
            loader.load(origin).await?;
        }
        tracing::info!("appended {} to {}", count(loader.records(), "record"), options.stream);
        loader.finish()
    })
    .await
}
