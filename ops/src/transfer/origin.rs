//! From a name on the command line to the files that it stands for.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::exit::usage;

/// For one name. Each commit of `--input` lists all of a stream's files.
const FILES: usize = 10_000;

/// Something to read records from.
#[derive(Clone)]
pub(crate) enum Origin {
    StandardInput,
    /// It can be read again, so a position in it means something.
    File(PathBuf),
    Pipe(PathBuf),
}

impl Origin {
    /// A file, all that are under a folder, or all that match a glob. `-` is standard input.
    pub(crate) fn expand(path: &Path) -> anyhow::Result<Vec<Self>> {
        if path == Path::new("-") {
            return Ok(vec![Self::StandardInput]);
        }
        let mut files = Vec::new();
        match path.metadata() {
            Ok(kind) if !kind.is_file() && !kind.is_dir() => return Ok(vec![Self::Pipe(path.into())]),
            Err(cause) if as_glob(path).is_none() => return Err(unreadable(path, cause)),
            _ => list(path, &mut files)?,
        }
        if files.is_empty() {
            return Err(usage(format!("there is no file to load at {}", path.display())));
        }
        if files.len() > FILES {
            return Err(usage(format!("{} has more than {FILES} files; load them in parts", path.display())));
        }
        files.sort_by_cached_key(|file| (order(&file.to_string_lossy()), file.clone()));
        files.dedup();
        Ok(files.into_iter().map(Self::File).collect())
    }

    /// None unless it is an ordinary file.
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// With a line, unless that is 0.
    pub(crate) fn at(&self, line: u64) -> String {
        if line == 0 { self.to_string() } else { format!("{self}:{line}") }
    }

    /// What a reader of it said, with the place and the exit status.
    pub(crate) fn error(&self, error: stylus_formats::Error) -> anyhow::Error {
        let message = format!("{}: {error}", self.at(error.line));
        if error.is_refusal { usage(message) } else { anyhow::anyhow!(message) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardInput => f.write_str("standard input"),
            Self::File(path) | Self::Pipe(path) => path.display().fmt(f),
        }
    }
}

pub(crate) fn unreadable(path: &Path, cause: impl fmt::Display) -> anyhow::Error {
    usage(format!("cannot read {}: {cause}", path.display()))
}

/// Adds the files that `path` stands for, of which there may be none.
pub(crate) fn list(path: &Path, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    match (path.metadata(), as_glob(path)) {
        (Ok(kind), _) if kind.is_dir() => walk(path, files)?,
        (Ok(_), _) => files.push(path.into()),
        (Err(_), Some(pattern)) => matching(pattern, files)?,
        (Err(cause), None) if cause.kind() == std::io::ErrorKind::NotFound => {}
        (Err(cause), None) => return Err(unreadable(path, cause)),
    }
    Ok(())
}

fn as_glob(path: &Path) -> Option<&str> {
    path.to_str().filter(|name| name.contains(['*', '?', '[']))
}

fn matching(pattern: &str, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let paths = glob::glob(pattern).map_err(|cause| usage(format!("{pattern} is not a file or a glob: {cause}")))?;
    // As in a shell, a wildcard matches no leading dot. The option for that panics on a name that is not UTF-8.
    let hidden =
        |path: &Path| path.iter().filter(|part| part.as_encoded_bytes().starts_with(b".") && *part != ".").count();
    for path in paths {
        let path = path.map_err(|cause| unreadable(cause.path(), cause.error()))?;
        match path {
            _ if files.len() > FILES => break,
            _ if hidden(&path) > hidden(Path::new(pattern)) => {}
            _ if path.is_dir() => walk(&path, files)?,
            _ => files.push(path),
        }
    }
    Ok(())
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || is_data(&entry.file_name().to_string_lossy())) {
        let entry = entry.map_err(|cause| unreadable(folder, cause))?;
        if files.len() > FILES {
            break;
        }
        files.extend(entry.file_type().is_file().then(|| entry.into_path()));
    }
    Ok(())
}

/// Not hidden, nor what Spark, an editor or a person leaves beside data.
fn is_data(name: &str) -> bool {
    let name = name.to_lowercase();
    !name.starts_with(['.', '_', '~'])
        && !name.starts_with("readme")
        && ![".md", ".toml", "~"].iter().any(|end| name.ends_with(end))
}

/// By name, with numbers by their value. A rotated log counts backwards: `a.log.2.gz` is older than `a.log`.
fn order(name: &str) -> (Vec<(usize, String)>, Reverse<u16>) {
    let name = [".gz", ".zst"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let rotated = name.rsplit_once('.').and_then(|(stem, age)| Some((stem, age.parse().ok()?)));
    let (name, age) = rotated.filter(|(stem, _)| stem.ends_with("log")).unwrap_or((name, 0));
    let part = |part: &[u8]| {
        let text = String::from_utf8_lossy(part);
        let digits = text.trim_start_matches('0');
        if part[0].is_ascii_digit() { (digits.len(), digits.into()) } else { (usize::MAX, text.into()) }
    };
    let parts = name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    (parts.map(part).collect(), Reverse(age))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_files_come_first() {
        let names = ["a.log.10.gz", "a.log.2.gz", "a.log.1", "a.log", "part-2.csv", "part-09.csv", "part-10.csv"];
        assert!(names.is_sorted_by(|one, next| order(one) < order(next)));
    }
}
