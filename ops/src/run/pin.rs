//! The pipeline that `run` has accepted, for its children to read in place of files that may have been edited since.
//! It may hold secrets, so it stays in memory, and they open it through `/proc`.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Context;
use rustix::fs::{MemfdFlags, memfd_create};
use stylus::versioned::Format;
use stylus_pipelines::Pipeline;
use stylus_pipelines::file::Loading;

/// Set for the children, to the pin's path.
pub(super) const VARIABLE: &str = "STYLUS_PINNED";
/// A child may be a newer program than `run`.
const FORMAT: Format = Format { name: "pipeline that `run` holds", version: 1 };

/// Readable until it is dropped.
pub(super) struct Pin(File);

impl Pin {
    pub(super) fn new(pipeline: &Pipeline) -> anyhow::Result<Self> {
        let texts = pipeline.file.written.texts.iter().map(|(path, text)| (path.as_os_str().as_bytes(), text));
        let mut file =
            File::from(memfd_create("pipeline", MemfdFlags::CLOEXEC).context("cannot make a file in memory")?);
        file.write_all(&FORMAT.encode(&texts.collect::<Vec<_>>())?)?;
        Ok(Self(file))
    }

    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// How this process must read its pipeline.
pub(crate) fn loading() -> anyhow::Result<Loading> {
    let Some(path) = std::env::var_os(VARIABLE) else { return Ok(Loading::default()) };
    let bytes =
        std::fs::read(path).context("cannot read the pipeline from the `stylus run` that started this process")?;
    let texts: Vec<(Vec<u8>, String)> = FORMAT.decode(&bytes)?;
    let texts = texts.into_iter().map(|(path, text)| (PathBuf::from(std::ffi::OsString::from_vec(path)), text));
    Ok(Loading { texts: texts.collect(), ..Loading::default() })
}
