//! The key `archive` of a stream or a node.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stylus::checkpoint::Location;
use stylus_archive::Archiver;

use super::table::{Table, Value};
use super::{File, NodeEntry, SinkEntry, units};
use crate::{Error, PlannedNode};

const DEFAULT_EVERY: Duration = Duration::from_secs(60);

/// Where the history of a stream is kept.
#[derive(Clone, Debug)]
pub struct Archive {
    /// The stream or the node, as the file names it.
    pub of: String,
    /// The place of the folders for dates.
    pub location: Location,
    /// The longest that a record waits for its file to be closed.
    pub every: Duration,
}

impl Archive {
    /// The name of the sink that writes it.
    pub fn writer(&self) -> String {
        format!("{}.archive", self.of)
    }

    /// The column whose range each file's name gives.
    pub(crate) fn time(&self, file: &File, planned: &[PlannedNode]) -> Option<String> {
        match file.sources.iter().find(|source| source.name == self.of) {
            Some(source) => source.time.clone(),
            None => planned.iter().find(|it| it.node.name == self.of)?.times.first().cloned(),
        }
    }
}

/// Adds the archives of the streams and the nodes under `top` to `file`, and a node to write each.
pub(super) fn add_all(file: &mut File, top: &Table<'_>, memory_bytes: usize) -> Result<(), Error> {
    for (key, kind) in [("streams", "stream"), ("nodes", "node")] {
        for (name, table) in top.table(key)?.named_tables(kind)? {
            let Some(value) = table.get("archive") else { continue };
            let (archive, place) = (read(name, value, &file.folder)?, value.text_place());
            if let Some(other) = file.archives.iter().find(|other| overlap(&other.location, &archive.location)) {
                return Err(
                    value.error(format!("the archive of `{}` is there too; give each its own folder", other.of))
                );
            }
            if file.nodes.iter().any(|node| node.writes().contains(&archive.writer())) {
                return Err(value.error("the node has an output called `archive`, which the writer's name would hide"));
            }
            let sink = Arc::new(Archiver { location: archive.location.clone(), age: archive.every });
            let sink = SinkEntry { inputs: vec![(archive.of.clone(), place.clone())], sink };
            file.nodes.push(NodeEntry::sink(archive.writer(), sink, place, memory_bytes));
            file.archives.push(archive);
        }
    }
    Ok(())
}

fn read(of: String, value: Value<'_>, folder: &Path) -> Result<Archive, Error> {
    let location = |value: Value<'_>| match value.text()? {
        text if text.is_empty() => Err(value.error("give a folder, or a URL such as s3://BUCKET/PATH")),
        text => Location::parse(&text, folder).map_err(|cause| value.error(cause)),
    };
    if !value.is_table() {
        return Ok(Archive { of, location: location(value)?, every: DEFAULT_EVERY });
    }
    let table = value.table()?;
    table.allow(&["to", "every"], &[])?;
    let to = table.require("to", "give a folder, or a URL such as s3://BUCKET/PATH")?;
    Ok(Archive { of, location: location(to)?, every: table.or("every", DEFAULT_EVERY, units::interval)? })
}

/// Whether one lies in the other, so that a reader of the outer would take the files of both.
fn overlap(one: &Location, other: &Location) -> bool {
    let [one, other] = [one, other].map(|it| std::path::absolute(it.to_string()).unwrap_or_default());
    one.starts_with(&other) || other.starts_with(&one)
}
