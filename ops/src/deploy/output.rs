//! Printing the files, or keeping a folder in step with them.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;

use crate::exit::{self, usage};

pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
}

/// The first line of each file marks it as ours, and no other is replaced or removed.
pub(super) fn write(pipeline: &str, files: &[File], folder: Option<&Path>) -> anyhow::Result<()> {
    let mark = format!("# Written by `stylus deploy` for the pipeline {pipeline}. The next one replaces it.\n");
    let Some(folder) = folder else {
        let show = |File { name, text }: &File| match files {
            [_] => format!("{mark}{text}"),
            _ => format!("# ==> {name} <==\n{mark}{text}"),
        };
        return exit::print(&files.iter().map(show).collect::<Vec<_>>().join("\n"));
    };
    let is_ours = |path: &Path| path.is_file() && first_line(path).is_ok_and(|line| line == mark);
    if let Some(path) = files.iter().map(|it| folder.join(&it.name)).find(|path| path.exists() && !is_ours(path)) {
        return Err(usage(format!("{} is not from `stylus deploy` for this pipeline; move it", path.display())));
    }
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(folder)?;
        for File { name, text } in files {
            fs::write(folder.join(name), format!("{mark}{text}"))?;
            tracing::info!("wrote {}", folder.join(name).display());
        }
        // The unit of a shard that is no more.
        let is_unit = |name: &str| name.starts_with("stylus-") && name.ends_with(".service");
        for entry in fs::read_dir(folder)?.flatten().filter(|_| files.iter().any(|file| is_unit(&file.name))) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_unit(&name) && files.iter().all(|file| file.name != name) && is_ours(&entry.path()) {
                fs::remove_file(entry.path())?;
                tracing::info!("removed {}", entry.path().display());
            }
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}

fn first_line(path: &Path) -> std::io::Result<String> {
    let mut line = String::new();
    BufReader::new(fs::File::open(path)?.take(1024)).read_line(&mut line)?;
    Ok(line)
}
