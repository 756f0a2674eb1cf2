//! An archive in its store: listing it, and reading files one after another.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path as Key;
use stylus::checkpoint::{Location, Store};
use stylus::{Error, Offset, Result};
use stylus_client::batch::Batch;

use crate::{File, Generation, History, OpenFile};

/// The archive of one stream. Opening it sends nothing.
#[derive(Clone, Debug)]
pub struct Archive {
    store: Store,
}

/// Reads files of one partition in order, and holds one row group at a time.
pub struct Reader {
    archive: Archive,
    files: VecDeque<File>,
    open: Option<OpenFile>,
    next: Offset,
}

impl Archive {
    /// The archive at `location`. A cloud's settings and credentials come from the environment.
    pub fn open(location: &Location) -> Result<Self> {
        Store::open(location).map(Self::over)
    }

    /// The archive that is the whole of `store`.
    pub fn over(store: Store) -> Self {
        Self { store }
    }

    /// Its files, by generation, the oldest first. There is one, unless a log has been lost.
    pub async fn list(&self) -> Result<Vec<History>> {
        let (objects, root) = self.store.objects();
        let (mut objects, mut files) = (objects.list(Some(root)), Vec::new());
        while let Some(object) = objects.try_next().await.map_err(|cause| self.store.fault("list", &cause))? {
            let path = object.location.prefix_match(root).into_iter().flatten().collect::<Key>();
            let named = File::named(path.as_ref(), object.size);
            files.extend(named.map_err(|why| Error::Refused(format!("{self}/{path}: {why}")))?);
        }
        Ok(History::all(files))
    }

    /// Its files of one generation.
    pub async fn history(&self, generation: Generation) -> Result<History> {
        let found = self.list().await?.into_iter().find(|history| history.generation == generation);
        Ok(found.unwrap_or_else(|| History::empty(generation)))
    }

    /// Reads the footer of `file`.
    pub async fn open_file(&self, file: &File) -> Result<OpenFile> {
        OpenFile::new(self, file).await
    }

    /// Reads `files`, which are of one partition and in order, starting with the batch that holds `from`. They need
    /// not be adjacent: a caller that must have every record compares their [offsets](File::offsets).
    pub fn read(&self, files: Vec<File>, from: Offset) -> Reader {
        Reader { archive: self.clone(), files: files.into(), open: None, next: from }
    }

    pub(crate) async fn get(&self, file: &File, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > file.bytes) {
            return Err(self.damaged(file, &"it points past its own end"));
        }
        let (objects, root) = self.store.objects();
        let key: Key = root.parts().chain(Key::from(file.path.as_str()).parts()).collect();
        let parts = objects.get_ranges(&key, ranges).await;
        parts.map_err(|cause| self.store.fault(&format!("read {} from", file.path), &cause))
    }

    pub(crate) fn damaged(&self, file: &File, cause: &dyn fmt::Display) -> Error {
        Error::Damaged(format!("{self}/{} is damaged: {cause}", file.path))
    }
}

impl fmt::Display for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

impl Reader {
    /// About 2 MiB of the next batches, just as a fetch from the log gave them; none at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Batch>>> {
        loop {
            if let Some(open) = &self.open
                && let Some(group) = open.groups_from(self.next).next()
            {
                let mut batches = open.batches(group).await?;
                batches.retain(|batch| batch.end() > self.next);
                self.next = batches.last().map_or(open.file().offsets.end, Batch::end);
                return Ok(Some(batches));
            }
            let Some(file) = self.files.front() else { return Ok(None) };
            if file.offsets.end > self.next {
                self.open = Some(self.archive.open_file(file).await?);
            }
            self.files.pop_front();
        }
    }
}
