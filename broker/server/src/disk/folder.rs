//! The real disk.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stylus_client::vitals::Space;

use super::{Disk, File};
use crate::Error;

/// A folder on the machine's file system, locked until this is dropped or the process ends.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
    lock: fs::File,
}

impl Folder {
    /// Makes the folder if need be, and locks it. Fails with [`Error::Locked`] if another broker has it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let failed = |action| {
            move |cause: io::Error| Error::Failed { action, file: path.display().to_string(), cause: cause.to_string() }
        };
        let path = std::path::absolute(path).map_err(failed("find"))?;
        create_durably(&path).map_err(failed("create"))?;
        let handle = fs::File::open(&path).map_err(failed("open"))?;
        let lock = OpenOptions::new().append(true).create(true).open(path.join("lock")).map_err(failed("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, handle, lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked),
            Err(TryLockError::Error(cause)) => Err(failed("lock")(cause)),
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the descriptor between its fork and its exec.
        let _ = self.lock.unlock();
    }
}

/// A folder whose own name is lost in a power cut takes every file in it along.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

impl Disk for Folder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Handle(OpenOptions::new().read(true).write(true).open(self.path.join(name))?)))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(true).open(self.path.join(name))?;
        Ok(Arc::new(Handle(file)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn space(&self) -> Option<Space> {
        space_at(&self.path)
    }
}

/// The room on the file system that holds `path`, or that will once it is made.
pub fn space_at(path: &Path) -> Option<Space> {
    let found = std::path::absolute(path).ok()?.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    Some(Space {
        used_bytes: bytes(found.f_blocks.saturating_sub(found.f_bfree)),
        available_bytes: bytes(found.f_bavail),
    })
}

struct Handle(fs::File);

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.0.read_at(&mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        if let [only] = parts {
            return self.0.write_all_at(only, position);
        }
        // Readers name their position, so the cursor is the writer's alone.
        let mut file = &self.0;
        file.seek(SeekFrom::Start(position))?;
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut left = slices.as_mut_slice();
        while !left.is_empty() {
            match file.write_vectored(left) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut left, written),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    #[expect(unsafe_code, reason = "sync_file_range has no safe wrapper")]
    fn start_sync(&self) {
        // Without a flag that waits, this leaves any error in writing for the next sync to report.
        // SAFETY: it takes only integers, and the descriptor is open.
        unsafe { libc::sync_file_range(self.0.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
