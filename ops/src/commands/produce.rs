//! `stylus produce`.

use std::path::PathBuf;

use stylus_formats::Target;

use crate::monitor::table::count;
use crate::project::Project;
use crate::transfer::load::{Input, Loader};
use crate::{cli, connect, fit};

pub(crate) async fn run(project: &Project, options: cli::Produce) -> anyhow::Result<()> {
    let source = project.pipeline.as_ref().map(|_| project.source(&options.stream)).transpose()?;
    let target = source.map(Target::from).unwrap_or_default();
    let paths = if options.files.is_empty() { vec![PathBuf::from("-")] } else { options.files };
    // All are checked first, so that a mistyped name does not leave half a load.
    let inputs = paths.iter().map(|path| Input::check(path, &target)).collect::<anyhow::Result<Vec<_>>>()?.concat();
    connect::with_stream(project, &options.stream, async |log| {
        fit::written(project, &log, |name| name == options.stream).await?;
        let stream = match source {
            Some(source) => stylus::log::ensure(log.as_ref(), source.stored().clone()).await?,
            None => log.stream(&options.stream).await?,
        };
        let loader = Loader::new(log, &stream, source.and_then(|source| source.key.clone()));
        let mut records = 0;
        let outcome = loader.load(&inputs, &target, |_, loaded| records += loaded).await?;
        tracing::info!("appended {} to {}", count(records, "record"), options.stream);
        outcome
    })
    .await
}
