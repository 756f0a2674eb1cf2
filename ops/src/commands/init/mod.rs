//! `stylus init`: a first pipeline file, from a sample of the data or else an example.

mod text;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use stylus_formats::infer::{Guess, infer};
use stylus_pipelines::{Pipeline, file};
use text::Draft;

use crate::cli;
use crate::exit::usage;
use crate::project::DEFAULT_FILE;
use crate::transfer::load::Input;
use crate::transfer::origin::{Origin, unreadable};

pub(crate) fn run(path: Option<PathBuf>, options: &cli::Init) -> anyhow::Result<()> {
    let path = path.unwrap_or_else(|| DEFAULT_FILE.into());
    if path.symlink_metadata().is_ok() {
        return Err(usage(format!("{} exists already; move it, or name another with -f", path.display())));
    }
    let guess = options.sample.as_deref().map(guess).transpose()?.unwrap_or_else(text::example);
    let full = std::path::absolute(&path).unwrap_or_default();
    let folder = full.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let sample = options.sample.as_deref().unwrap_or(Path::new("events.jsonl"));
    let mut draft = Draft { folder: &folder, file: &path, sample, guess: &guess, has_windows: guess.time.is_some() };
    let plan = |draft: &Draft<'_>| Pipeline::plan(file::File::parse(&path, draft.text(), &|_| None)?);
    // The sample may have a column that a window would add.
    draft.has_windows &= plan(&draft).is_ok();
    let pipeline = plan(&draft).context("no pipeline file can be made of this sample")?;
    let written = File::create_new(&path).and_then(|mut file| file.write_all(draft.text().as_bytes()));
    written.with_context(|| format!("cannot write to {}", path.display()))?;
    for (column, _) in &guess.unclear {
        tracing::warn!("`{column}` may have the day or the month first, and is text until you choose in the file");
    }
    guess.doubts.iter().for_each(|doubt| tracing::warn!("{}: {doubt}", sample.display()));
    for source in pipeline.file.sources.iter().filter(|_| options.sample.is_some()) {
        if let Err(refusal) = Input::check(sample, &source.into()) {
            tracing::warn!("the sample will not load yet: {refusal}");
        }
    }
    tracing::info!("wrote {}. Edit its query, and then run: {}", path.display(), draft.command());
    Ok(())
}

/// Of a folder or a glob, the first file is the sample.
fn guess(sample: &Path) -> anyhow::Result<Guess> {
    let origin = Origin::expand(sample)?.into_iter().next().context("there is no sample")?;
    let guess = match &origin {
        Origin::StandardInput => infer(io::stdin(), ""),
        Origin::File(path) | Origin::Pipe(path) => {
            infer(File::open(path).map_err(|cause| unreadable(path, cause))?, &path.to_string_lossy())
        }
    };
    guess.map_err(|error| origin.error(error))
}
