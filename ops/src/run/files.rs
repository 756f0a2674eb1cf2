//! The files of a run: `--input`, `--output` and those that streams follow.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use stylus_client::protocol::StreamConfig;
use stylus_formats::Target;
use stylus_pipelines::file::Source;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cli::{self, Binding};
use crate::connect;
use crate::connect::Link;
use crate::exit::usage;
use crate::follow;
use crate::monitor::table::count;
use crate::project::Project;
use crate::transfer::load::{Input, Loader};
use crate::transfer::mirror::Mirror;
use crate::transfer::origin::Origin;

/// The pipeline whose files are to be followed.
pub(super) type Followed = watch::Receiver<Rc<Project>>;

pub(super) struct Files<'a> {
    /// A stream's files are loaded in the order given.
    inputs: Vec<(&'a Source, Vec<Input>)>,
    /// Each with its name in the file.
    outputs: Vec<(String, StreamConfig, PathBuf)>,
    drain: bool,
}

impl<'a> Files<'a> {
    /// Finds what is wrong with the flags before anything starts.
    pub(super) fn check(project: &'a Project, options: &cli::Run) -> anyhow::Result<Self> {
        let mut files = Self { inputs: Vec::new(), outputs: Vec::new(), drain: options.drain };
        for Binding { stream, path } in &options.input {
            let source = project.source(stream)?;
            let inputs = Input::check(path, &source.into())?;
            match files.inputs.iter_mut().find(|(known, _)| known.name == source.name) {
                Some((_, earlier)) => earlier.extend(inputs),
                None => files.inputs.push((source, inputs)),
            }
        }
        let followed = if options.output.is_empty() { Vec::new() } else { follow::files(project)? };
        for Binding { stream, path } in &options.output {
            let config = project.stream(stream)?;
            let inputs = files.inputs.iter().flat_map(|(_, inputs)| inputs).filter_map(|input| input.origin.file());
            let inputs = inputs.chain([&project.file]).chain(&followed);
            check_output(path, inputs.chain(files.outputs.iter().map(|(.., path)| path)).map(PathBuf::as_path))?;
            files.outputs.push((stream.clone(), config, path.clone()));
        }
        Ok(files)
    }

    /// Loads the tables side by side, and then the streams, so that every record finds them whole.
    /// The inner error is of records that were left out.
    pub(super) async fn load(
        &self,
        project: &Project,
        log: &Link,
        followed: &Followed,
    ) -> anyhow::Result<anyhow::Result<()>> {
        let folder = &project.pipeline()?.file.folder;
        let load = async |(source, inputs): &(&Source, Vec<Input>)| {
            let log = connect::of_stream(project, &source.name, log, self.drain)?;
            let stream = stylus::log::ensure(log.as_ref(), source.stored().clone()).await?;
            let loader = Loader::resuming(log, &stream, source.key.clone(), folder, self.drain).await?;
            let loaded = |origin: &Origin, records| {
                tracing::info!("loaded {} of {origin} into {}", count(records, "new record"), source.name);
            };
            loader.load(inputs, &Target::from(*source), loaded).await
        };
        let mut outcomes = Vec::new();
        for tables in [true, false] {
            let inputs = self.inputs.iter().filter(|(source, _)| source.is_table == tables);
            let loading = futures::future::try_join_all(inputs.map(&load));
            let (loaded, followed) = tokio::try_join!(loading, self.follow(followed.clone(), log, tables))?;
            outcomes.extend(loaded.into_iter().chain([followed]));
        }
        Ok(outcomes.into_iter().collect())
    }

    /// Reads the followed files of the tables or of the streams to their ends; but unless there is a drain, it
    /// goes on with both once the tables are whole, and begins again whenever they are declared anew.
    async fn follow(&self, mut followed: Followed, log: &Link, tables: bool) -> anyhow::Result<anyhow::Result<()>> {
        let options = follow::Options { name: None, is_once: tables || self.drain, must_end: self.drain };
        loop {
            let project = followed.borrow_and_update().clone();
            let sources =
                project.pipeline()?.file.sources.iter().filter(|it| it.is_table == tables || !options.is_once);
            let following = follow::all(&project, sources, log, options);
            if options.is_once {
                return following.await;
            }
            tokio::select! {
                Err(error) = following => return Err(error),
                changed = followed.changed() => changed?,
            }
        }
    }

    /// Starts writing the outputs, which complete and end once `stop` resolves.
    pub(super) fn write(
        &self,
        project: &Project,
        log: &Link,
        stop: impl Future<Output = ()> + Clone + Send + 'static,
    ) -> anyhow::Result<JoinSet<anyhow::Result<()>>> {
        let write = |(name, stream, path): (String, StreamConfig, PathBuf)| {
            let log = connect::of_stream(project, &name, log, self.drain)?;
            let (opening, stop) = (Mirror::open(log, stream, path, project.data.clone()), stop.clone());
            let drain = self.drain;
            Ok(async move {
                match opening.await?.run(stop.clone()).await {
                    Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => {}
                    outcome => return outcome,
                }
                // Its reader has had enough, as `head` does. That ends the run, but a drain owes its other results.
                if drain {
                    stop.await;
                }
                Ok(())
            })
        };
        self.outputs.iter().cloned().map(write).collect()
    }
}

fn is_closed_pipe(cause: &std::io::Error) -> bool {
    cause.kind() == std::io::ErrorKind::BrokenPipe
}

/// Refuses an `--output` that is one of the files already `used`, or that cannot be made.
pub(crate) fn check_output<'a>(path: &Path, mut used: impl Iterator<Item = &'a Path>) -> anyhow::Result<()> {
    if used.any(|other| is_same_file(path, other)) {
        return Err(usage(format!("--output would overwrite {}, which this run also uses", path.display())));
    }
    if path.is_dir() || !Path::new(".").join(path).parent().is_some_and(Path::is_dir) {
        return Err(usage(format!("cannot write to {}: name a file in a folder that exists", path.display())));
    }
    Ok(())
}

/// Streams may share a terminal or a pipe, but not a file.
fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => one != Path::new("-") && std::path::absolute(one).ok() == std::path::absolute(other).ok(),
    }
}
