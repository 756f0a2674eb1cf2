//! `stylus follow`: the files that streams follow, as a service.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;

use crate::exit::usage;
use crate::follow::{self, Options};
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::{cli, connect, fit, process};

const NAME_BYTES: usize = 64;

#[derive(Args)]
pub(crate) struct Flags {
    /// The streams whose files to follow [default: all that have `follow`]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// Keep positions under this name, so that each machine can follow its own files into one stream
    #[arg(long, env = "STYLUS_FOLLOWER", value_parser = name)]
    name: Option<String>,
    #[command(flatten)]
    http: cli::Http,
}

pub(crate) async fn run(project: &Project, flags: Flags) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let mut sources = flags.streams.iter().map(|name| project.source(name)).collect::<anyhow::Result<Vec<_>>>()?;
    if let Some(source) = sources.iter().find(|source| source.reading.follow.is_empty()) {
        return Err(usage(format!("stream `{}` follows no file; give it `follow = \"PATH\"`", source.name)));
    }
    sources = project.pipeline()?.file.sources.iter().filter(|source| !source.reading.follow.is_empty()).collect();
    sources.retain(|source| flags.streams.is_empty() || flags.streams.contains(&source.name));
    if sources.is_empty() {
        return Err(usage(format!(
            "no stream of {} follows a file; give one `follow = \"PATH\"`",
            project.file.display()
        )));
    }
    let log = connect::service(project).await?;
    let has_answered = Arc::new(AtomicBool::new(false));
    let ready = has_answered.clone();
    http::serve(&project.access, &flags.http, Endpoints::new(move || ready.load(Ordering::Relaxed))).await?;
    let serve = async {
        fit::written(project, &log, |name| sources.iter().any(|source| source.name == name)).await?;
        has_answered.store(true, Ordering::Relaxed);
        let options = Options { name: flags.name.as_deref(), ..Options::default() };
        follow::all(project, sources.iter().copied(), &log, options).await?
    };
    tokio::select! {
        outcome = serve => outcome,
        () = stop => Ok(()),
    }
}

fn name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let fits = is_plain && (1..=NAME_BYTES).contains(&text.len());
    fits.then(|| text.into()).ok_or_else(|| format!("a name is up to {NAME_BYTES} letters, digits, `_`, `-` and `.`"))
}
