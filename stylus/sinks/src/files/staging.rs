//! Publishing files exactly once. A step's files are made durable under hidden names, the journal notes their final
//! names, and only then are they renamed.
//!
//! | Killed | The next start |
//! | --- | --- |
//! | before the note is committed | removes the hidden files, and reads their records again |
//! | after it | renames those that are still hidden |
//!
//! A copy that has been fenced cannot commit a note, so its files stay hidden. Nothing is encoded twice, so a file need
//! not be a function of its records.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use stylus::checkpoint::{Location, Store};
use stylus::versioned::Format;
use stylus::{Error, Result};

use crate::destination::own_note;
use crate::{Context, Resume};

const NOTE: Format = Format { name: "list of staged files", version: 1 };
/// Shells, Spark, Hive and Arrow all pass over a name that begins with a dot.
const HIDDEN: &str = ".staging";
/// An upload holds one part at a time.
const PART_BYTES: u64 = 8 << 20;

/// One shard's files on their way into a folder or a bucket.
pub struct Staging {
    store: Store,
    context: Context,
    note: Note,
}

#[derive(Serialize, Deserialize)]
struct Note {
    /// The store, as it is shown.
    place: String,
    /// A name in the hidden folder, and a path under the store's root.
    files: Vec<(String, String)>,
}

/// A file that is being written, on a local disk.
pub struct Draft {
    file: BufWriter<File>,
    name: String,
    bytes: u64,
}

impl Staging {
    /// Publishes the files of the `prepared` note, and removes any others that this shard has left hidden.
    pub async fn open(location: &Location, context: &Context, prepared: Option<&[u8]>) -> Result<(Self, Resume)> {
        let store = Store::open(location)?;
        let note = Note { place: store.to_string(), files: Vec::new() };
        let staging = Self { store, context: context.clone(), note };
        let resume = match prepared.map(|note| own_note::<Note>(NOTE, note)).transpose()? {
            None => Resume::After,
            Some(Some(note)) => staging.complete(&note).await?,
            Some(None) => Resume::Repeat,
        };
        staging.clean_up().await?;
        Ok((staging, resume))
    }

    /// A new, empty file. Any number may be open at once.
    pub fn draft(&self) -> Result<Draft> {
        // At random, as an upload that was given up may yet arrive.
        let name = format!("{}{}-{:016x}.tmp", self.prefix(), self.context.epoch, fastrand::u64(..));
        let in_place = self.store.file(&self.hidden().join(name.as_str()));
        let folder = in_place.as_deref().and_then(Path::parent).unwrap_or(&self.context.shard.folder);
        let create = || in_place.as_ref().map_or_else(|| tempfile::tempfile_in(folder), File::create_new);
        let file = make_folder(folder).and_then(|()| create());
        let file =
            file.map_err(|cause| Error::Failed(format!("cannot make a file in {}: {cause}", folder.display())))?;
        Ok(Draft { file: BufWriter::new(file), name, bytes: 0 })
    }

    /// Makes `draft` durable, to be published at `path`, whose folders are separated by `/`. No other file may ever
    /// have that path: [`Context::name`] and the step's number see to that.
    pub async fn add(&mut self, Draft { file, name, bytes }: Draft, path: &str) -> Result<()> {
        let key = self.hidden().join(name.as_str());
        let mut file = file.into_inner().map_err(|cause| self.local_fault(cause.error()))?;
        if let Some(in_place) = self.store.file(&key) {
            // Someone may have emptied the folder meanwhile. The step is then taken again.
            let synced = file.sync_all().and_then(|()| fs::metadata(&in_place));
            let synced = synced.and_then(|_| in_place.parent().map_or(Ok(()), sync_folder));
            synced.map_err(|cause| self.local_fault(&cause))?;
        } else {
            file.rewind().map_err(|cause| self.local_fault(&cause))?;
            self.upload(&file, bytes, &key).await?;
        }
        self.note.files.push((name, path.into()));
        Ok(())
    }

    /// For [`Destination::prepare`](crate::Destination::prepare), once the step's files have been added.
    pub fn note(&self) -> Result<Option<Vec<u8>>> {
        (!self.note.files.is_empty()).then(|| NOTE.encode(&self.note)).transpose()
    }

    /// For [`Destination::commit`](crate::Destination::commit).
    pub async fn publish(&mut self) -> Result<()> {
        for (name, path) in std::mem::take(&mut self.note.files) {
            if !self.rename(&name, &path).await? {
                tracing::warn!("{}", self.missing(&path));
            }
        }
        Ok(())
    }

    async fn complete(&self, note: &Note) -> Result<Resume> {
        for (name, path) in &note.files {
            match self.rename(name, path).await? {
                true => {}
                false if note.place != self.note.place => return Ok(Resume::Repeat),
                false => tracing::warn!("{}", self.missing(path)),
            }
        }
        Ok(Resume::After)
    }

    fn missing(&self, path: &str) -> String {
        format!("{path} is neither in {} nor in its {HIDDEN}: a reader has taken it, or it is lost", self.store)
    }

    /// False if the file is under neither name.
    async fn rename(&self, name: &str, path: &str) -> Result<bool> {
        let (objects, root) = self.store.objects();
        let path = Key::parse(path).map_err(|cause| Error::Refused(format!("cannot name a file: {cause}")))?;
        let (from, to) = (self.hidden().join(name), root.parts().chain(path.parts()).collect::<Key>());
        let Err(cause) = objects.rename(&from, &to).await else { return Ok(true) };
        // Servers differ in how they refuse to copy what is not there.
        if self.exists(&from).await? {
            return Err(self.store.fault("publish a file in", &cause));
        }
        self.exists(&to).await
    }

    async fn exists(&self, key: &Key) -> Result<bool> {
        match self.store.objects().0.head(key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|cause| self.store.fault("read", &cause)),
        }
    }

    /// The files of later epochs are left alone: this copy may be the one that has been fenced.
    async fn clean_up(&self) -> Result<()> {
        let (objects, prefix) = (self.store.objects().0, self.prefix());
        let listed = objects.list_with_delimiter(Some(&self.hidden())).await;
        for object in listed.map_err(|cause| self.store.fault("list", &cause))?.objects {
            let rest = object.location.filename().and_then(|name| name.strip_prefix(&prefix));
            let epoch = rest.and_then(|rest| rest.split_once('-')?.0.parse::<u64>().ok());
            if epoch.is_some_and(|epoch| epoch <= self.context.epoch.0) {
                match objects.delete(&object.location).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(cause) => return Err(self.store.fault("clean up", &cause)),
                }
            }
        }
        Ok(())
    }

    async fn upload(&self, file: &File, bytes: u64, key: &Key) -> Result<()> {
        let (objects, fault) = (self.store.objects().0, |cause| self.store.fault("write to", &cause));
        if bytes <= PART_BYTES {
            return objects.put(key, self.part(file)?.into()).await.map(drop).map_err(fault);
        }
        let mut upload: Box<dyn MultipartUpload> = objects.put_multipart(key).await.map_err(fault)?;
        let send = async {
            for _ in 0..bytes.div_ceil(PART_BYTES) {
                upload.put_part(self.part(file)?.into()).await.map_err(fault)?;
            }
            upload.complete().await.map(drop).map_err(fault)
        };
        let sent = send.await;
        if sent.is_err() {
            // The first error is the one worth telling.
            let _ = upload.abort().await;
        }
        sent
    }

    fn part(&self, file: &File) -> Result<Vec<u8>> {
        let mut part = Vec::new();
        file.take(PART_BYTES).read_to_end(&mut part).map_err(|cause| self.local_fault(&cause))?;
        Ok(part)
    }

    fn hidden(&self) -> Key {
        self.store.objects().1.clone().join(HIDDEN)
    }

    fn prefix(&self) -> String {
        format!(".{}-", self.context.name())
    }

    fn local_fault(&self, cause: &io::Error) -> Error {
        Error::Failed(format!("cannot write a file for {}: {cause}", self.store))
    }
}

/// Makes a folder and those above it, so that they outlast a power cut.
fn make_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

impl Draft {
    /// Its size so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
