//! The disk with a bound on open files, and with errors that name the file.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use stylus_client::vitals::Space;

use super::recent::Recent;
use crate::disk::{Disk, File};
use crate::{Error, limits};

const DRAFT_NAME: &str = "draft";

pub struct Files {
    /// `None` once closed, which frees the folder's lock however many readers linger.
    disk: RwLock<Option<Arc<dyn Disk>>>,
    segments: Mutex<Recent<Handle>>,
}

/// An open file.
#[derive(Clone)]
pub struct Handle {
    file: Arc<dyn File>,
    path: Arc<str>,
}

fn failed(action: &'static str, path: &str, cause: &io::Error) -> Error {
    let lacks_room =
        matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge);
    let (file, cause) = (path.to_owned(), cause.to_string());
    // An fsync that finds no room has lost writes that seemed made, so it is never a mere lack of space.
    if lacks_room && matches!(action, "create" | "write") {
        return Error::Full { file, cause };
    }
    Error::Failed { action, file, cause }
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk: RwLock::new(Some(disk)), segments: Mutex::new(Recent::new(limits::OPEN_FILES)) }
    }

    pub fn close(&self) {
        *self.disk.write() = None;
        *self.segments.lock() = Recent::new(0);
    }

    pub fn space(&self) -> Option<Space> {
        self.disk.read().as_ref()?.space()
    }

    /// `None` if there is no such file.
    pub fn open(&self, name: &str) -> Result<Option<Handle>, Error> {
        let file = self.attempt("open", name, |disk| unless_missing(disk.open(name)))?;
        Ok(file.map(|file| Handle { file, path: self.path(name).into() }))
    }

    /// The whole of a file, if there is one.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.open(name)?.map(|file| file.read_all()).transpose()
    }

    pub fn create(&self, name: &str) -> Result<Handle, Error> {
        Ok(Handle { file: self.attempt("create", name, |disk| disk.create(name))?, path: self.path(name).into() })
    }

    /// A segment that must exist.
    pub fn segment(&self, name: &str) -> Result<Handle, Error> {
        // Opened under the lock, so that it cannot enter the cache after its deletion and pin its space.
        let mut segments = self.segments.lock();
        if let Some(handle) = segments.get(name) {
            return Ok(handle.clone());
        }
        let handle = self.open(name)?.ok_or_else(|| self.missing(name))?;
        segments.insert(name, handle.clone());
        Ok(handle)
    }

    pub fn create_segment(&self, name: &str) -> Result<Handle, Error> {
        let handle = self.create(name)?;
        self.segments.lock().insert(name, handle.clone());
        Ok(handle)
    }

    /// Does nothing if the file is already gone.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.attempt("delete", name, |disk| unless_missing(disk.remove(name)))?;
        // Closing it frees its space, which is slow, so that comes after the lock is released.
        let _handle = self.segments.lock().remove(name);
        Ok(())
    }

    /// Writes a whole file under a draft name, and then gives it `name` in one durable step.
    pub fn replace(&self, name: &str, parts: &[&[u8]]) -> Result<Handle, Error> {
        let written = self.create(DRAFT_NAME).and_then(|file| file.write(0, parts).map(|()| file));
        if let Err(Error::Full { .. }) = written {
            self.remove(DRAFT_NAME)?;
        }
        let file = written?;
        file.sync()?;
        self.rename(DRAFT_NAME, name)?;
        self.sync_names()?;
        Ok(Handle { path: self.path(name).into(), ..file })
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.attempt("rename", from, |disk| disk.rename(from, to))
    }

    pub fn list(&self) -> Result<Vec<String>, Error> {
        self.attempt("list", "", |disk| disk.list())
    }

    pub fn sync_names(&self) -> Result<(), Error> {
        self.attempt("sync", "", |disk| disk.sync())
    }

    pub fn missing(&self, name: &str) -> Error {
        Error::Damaged { file: self.path(name), position: 0, fault: "the file is missing".to_owned() }
    }

    pub fn path(&self, name: &str) -> String {
        self.disk.read().as_ref().map_or_else(|| name.to_owned(), |disk| disk.path(name))
    }

    fn attempt<T>(
        &self,
        action: &'static str,
        name: &str,
        work: impl FnOnce(&dyn Disk) -> io::Result<T>,
    ) -> Result<T, Error> {
        match self.disk.read().as_deref() {
            Some(disk) => work(disk).map_err(|cause| failed(action, &disk.path(name), &cause)),
            None => Err(failed(action, name, &io::Error::other("the broker is closed"))),
        }
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl Handle {
    pub fn size(&self) -> Result<u64, Error> {
        self.file.size().map_err(|cause| self.failed("measure", &cause))
    }

    pub fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize, Error> {
        self.file.read(position, buffer).map_err(|cause| self.failed("read", &cause))
    }

    pub fn read_all(&self) -> Result<Vec<u8>, Error> {
        let size = self.size()?;
        if size > limits::FILE_BYTES {
            return Err(self.failed("read", &io::Error::other("it is larger than any file that the broker writes")));
        }
        let mut bytes = vec![0; size as usize];
        let read = self.read(0, &mut bytes)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn write(&self, position: u64, parts: &[&[u8]]) -> Result<(), Error> {
        self.file.write(position, parts).map_err(|cause| self.failed("write", &cause))
    }

    pub fn truncate(&self, size: u64) -> Result<(), Error> {
        self.file.truncate(size).map_err(|cause| self.failed("truncate", &cause))
    }

    pub fn start_sync(&self) {
        self.file.start_sync();
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync().map_err(|cause| self.failed("sync", &cause))
    }

    pub fn failed(&self, action: &'static str, cause: &io::Error) -> Error {
        failed(action, &self.path, cause)
    }

    pub fn damaged(&self, position: u64, fault: impl ToString) -> Error {
        Error::Damaged { file: self.path.to_string(), position, fault: fault.to_string() }
    }

    pub fn newer(&self, version: u8) -> Error {
        Error::Newer { file: self.path.to_string(), version }
    }
}
