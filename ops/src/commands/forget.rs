//! `stylus forget`.

use stylus_pipelines::suggest;

use crate::exit::usage;
use crate::project::Project;
use crate::{cli, connect};

pub(crate) async fn run(project: &Project, cli::Forget { node }: cli::Forget) -> anyhow::Result<()> {
    let pipeline = project.pipeline()?;
    if pipeline.node(&node).is_some() {
        return Err(usage(format!("node `{node}` is still in {}; remove it there first", project.file.display())));
    }
    connect::with(project, async |log| {
        let readers: Vec<_> =
            log.readers(Some(&pipeline.file.name)).await?.into_iter().map(|info| info.reader).collect();
        if readers.iter().all(|reader| reader.node != node) {
            let advice = suggest::advice(&node, readers.iter().map(|reader| reader.node.as_str()));
            return Err(usage(format!("the broker knows no node `{node}` in this pipeline{advice}")));
        }
        for reader in readers.into_iter().filter(|reader| reader.node == node) {
            log.forget(reader.journal).await?;
        }
        tracing::info!("forgot node `{node}`; its streams stay until their retention ends");
        Ok(())
    })
    .await
}
