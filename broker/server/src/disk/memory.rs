//! A model of a disk, as unkind as the seam allows.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, File};

/// A disk in memory that knows what has been synced. Clones are the same disk.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: Names,
    durable_names: Names,
    /// Each is kept or lost whole: the name that goes, and the name that comes.
    unsynced_names: Vec<(Option<String>, Option<Named>)>,
    /// The changes left before all of them fail.
    fuse: Option<u64>,
    /// The most bytes in all files together.
    capacity: Option<u64>,
    opens: u64,
    syncs: u64,
    bytes_written: u64,
    bytes_read: u64,
}

type Named = (String, Arc<Mutex<Content>>);
type Names = BTreeMap<String, Arc<Mutex<Content>>>;

#[derive(Default)]
struct Content {
    /// What reads see.
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Memory {
    /// An empty disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// A disk that durably holds these files.
    pub fn with_files(files: BTreeMap<String, Vec<u8>>) -> Self {
        let content = |bytes: Vec<u8>| Content { cached: bytes.clone(), durable: bytes, unsynced: Vec::new() };
        let names: Names = files.into_iter().map(|(name, bytes)| (name, Arc::new(content(bytes).into()))).collect();
        Self(Arc::new(Mutex::new(State { durable_names: names.clone(), names, ..State::default() })))
    }

    /// A copy of every file as a reader would see it, which is what survives the death of a process.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        self.0.lock().names.iter().map(|(name, content)| (name.clone(), content.lock().cached.clone())).collect()
    }

    /// Cuts the power and returns the disk as it comes back. The seed decides whether each unsynced write is kept,
    /// dropped or torn, and which unsynced names are kept. This disk then refuses every change.
    #[must_use]
    pub fn crash(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = self.0.lock();
        state.fuse = Some(0);
        let mut names = state.durable_names.clone();
        for (goes, comes) in state.unsynced_names.iter().filter(|_| random.bool()) {
            if let Some(name) = goes {
                names.remove(name);
            }
            names.extend(comes.clone());
        }
        Self::with_files(names.into_iter().map(|(name, file)| (name, file.lock().survivor(&mut random))).collect())
    }

    /// Lets `changes` more writes, syncs and changes of name succeed, and fails all that follow. A file whose sync
    /// fails behaves as on Linux: its writes stay readable but never reach the disk.
    pub fn fail_after(&self, changes: u64) {
        self.0.lock().fuse = Some(changes);
    }

    /// Stops failing.
    pub fn repair(&self) {
        self.0.lock().fuse = None;
    }

    /// Holds all files together to `bytes`. A write that would pass it is made in part, and fails as a full disk does.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// The size of all files together.
    pub fn bytes_used(&self) -> u64 {
        self.0.lock().bytes_used()
    }

    /// How often a file has been opened, or has turned up in a listing.
    pub fn opens(&self) -> u64 {
        self.0.lock().opens
    }

    /// The syncs so far, of files and of the folder.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// The bytes written so far.
    pub fn bytes_written(&self) -> u64 {
        self.0.lock().bytes_written
    }

    /// The bytes read so far.
    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    fn handle(&self, content: Arc<Mutex<Content>>) -> Arc<dyn File> {
        Arc::new(Handle { disk: self.clone(), content })
    }
}

impl State {
    fn bytes_used(&self) -> u64 {
        self.names.values().map(|content| content.lock().cached.len() as u64).sum()
    }

    fn change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.fuse {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk failed"))?;
        }
        Ok(())
    }
}

impl Content {
    fn edit(&mut self, edit: Edit) {
        edit.apply(&mut self.cached);
        self.unsynced.push(edit);
    }

    fn survivor(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = self.durable.clone();
        for edit in &self.unsynced {
            match (random.u8(..3), edit) {
                (0, _) => {}
                (1, Edit::Write(position, written)) => {
                    let mut torn = written.clone();
                    let at = random.usize(..=torn.len());
                    match random.u8(..3) {
                        0 => torn.truncate(at),
                        1 => torn[..at].fill(0),
                        _ => random.fill(&mut torn[at..]),
                    }
                    Edit::Write(*position, torn).apply(&mut bytes);
                }
                _ => edit.apply(&mut bytes),
            }
        }
        bytes
    }
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(position, written) => {
                let end = position + written.len();
                bytes.resize(bytes.len().max(end), 0);
                bytes[*position..end].copy_from_slice(written);
            }
            Self::Truncate(size) => bytes.resize(*size, 0),
        }
    }
}

impl Disk for Memory {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        state.opens += 1;
        let content = state.names.get(name).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(self.handle(content))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        state.change()?;
        if let Some(content) = state.names.get(name) {
            content.lock().edit(Edit::Truncate(0));
            return Ok(self.handle(content.clone()));
        }
        let content = Arc::<Mutex<Content>>::default();
        state.names.insert(name.to_owned(), content.clone());
        state.unsynced_names.push((None, Some((name.to_owned(), content.clone()))));
        Ok(self.handle(content))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change()?;
        let content = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), content.clone());
        state.unsynced_names.push((Some(from.to_owned()), Some((to.to_owned(), content))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change()?;
        state.names.remove(name).ok_or(ErrorKind::NotFound)?;
        state.unsynced_names.push((Some(name.to_owned()), None));
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut state = self.0.lock();
        state.opens += state.names.len() as u64;
        Ok(state.names.keys().cloned().collect())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change()?;
        state.syncs += 1;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        name.to_owned()
    }
}

/// Takes the disk's lock before the file's, and holds it, so that a crash falls between operations.
struct Handle {
    disk: Memory,
    content: Arc<Mutex<Content>>,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().cached.len() as u64)
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.disk.0.lock();
        let content = self.content.lock();
        let rest = content.cached.get(position as usize..).unwrap_or_default();
        let read = rest.len().min(buffer.len());
        buffer[..read].copy_from_slice(&rest[..read]);
        state.bytes_read += read as u64;
        Ok(read)
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.change()?;
        let mut bytes = parts.concat();
        let free = state.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(state.bytes_used()));
        let mut content = self.content.lock();
        let room = free.saturating_add(content.cached.len() as u64).saturating_sub(position);
        let fits = bytes.len() as u64 <= room;
        bytes.truncate(room.try_into().unwrap_or(usize::MAX));
        state.bytes_written += bytes.len() as u64;
        if fits || room > 0 {
            content.edit(Edit::Write(position as usize, bytes));
        }
        if fits { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.change()?;
        self.content.lock().edit(Edit::Truncate(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let Content { durable, unsynced, .. } = &mut *self.content.lock();
        if let Err(error) = state.change() {
            unsynced.retain(|edit| matches!(edit, Edit::Truncate(_)));
            return Err(error);
        }
        state.syncs += 1;
        unsynced.drain(..).for_each(|edit| edit.apply(durable));
        Ok(())
    }
}
