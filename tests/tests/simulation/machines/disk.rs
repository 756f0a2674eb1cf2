//! The disk as one broker process sees it, with a trap that springs on some later change.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use stylus_broker::disk::{Disk, File, Memory};
use tokio::sync::Notify;

use crate::fault::{Fault, Sabotage};
use crate::world::World;

#[derive(Clone)]
pub struct Mount(Arc<Shared>);

struct Shared {
    world: Arc<World>,
    memory: Memory,
    /// A fault, and the chances that it lets pass first.
    trap: Mutex<Option<(Fault, u64)>>,
    sprung: Mutex<Option<Fault>>,
    died: Notify,
}

impl Mount {
    pub fn new(world: &Arc<World>, memory: &Memory) -> Self {
        let (trap, sprung, died) = Default::default();
        Self(Arc::new(Shared { world: world.clone(), memory: memory.clone(), trap, sprung, died }))
    }

    pub fn set_trap(&self, fault: Fault) {
        *self.0.trap.lock() = Some((fault, self.0.world.draw(0..=20)));
    }

    pub fn sprung(&self) -> Option<Fault> {
        *self.0.sprung.lock()
    }

    /// The process is gone: whatever its code still does reaches neither the disk nor the network.
    pub fn is_dead(&self) -> bool {
        matches!(self.sprung(), Some(Fault::PowerCut | Fault::BrokerKill))
    }

    pub async fn died(&self) {
        self.0.died.notified().await;
    }

    /// Makes a change, unless the trap springs. If the fault is `failure`, `fail` happens in its place, and later
    /// changes succeed again: a broker that tried once more would be deceived.
    fn change<T>(
        &self,
        (action, name): (&str, &str),
        (failure, fail): (Fault, impl FnOnce()),
        make: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.is_dead() {
            return Err(io::Error::other("the process is gone"));
        }
        let world = &self.0.world;
        world.note(format_args!("disk: {action} {name}"));
        let is_due = |(fault, chances): &mut (Fault, u64)| {
            let applies = [failure, Fault::PowerCut, Fault::BrokerKill].contains(fault) && world.is_stormy();
            let is_due = applies && *chances == 0;
            *chances = chances.saturating_sub(applies.into());
            is_due
        };
        let Some((fault, _)) = self.0.trap.lock().take_if(is_due) else { return make() };
        *self.0.sprung.lock() = Some(fault);
        if fault == failure {
            fail();
        } else {
            self.0.died.notify_one();
        }
        Err(io::Error::other("a simulated fault"))
    }

    fn edit<T>(&self, what: (&str, &str), make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.change(what, (Fault::FailedWrite, || ()), make)
    }

    fn wrap(&self, name: &str, file: Arc<dyn File>, is_new: bool) -> Arc<dyn File> {
        Arc::new(Handle { mount: self.clone(), name: name.into(), file, is_new: is_new.into() })
    }
}

impl Disk for Mount {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(name, self.0.memory.open(name)?, false))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(name, self.edit(("create", name), || self.0.memory.create(name))?, true))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.edit(("rename", from), || self.0.memory.rename(from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.edit(("remove", name), || self.0.memory.remove(name))?;
        if is_segment(name) {
            self.0.world.fire(Fault::Trim, name);
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.memory.list()
    }

    fn sync(&self) -> io::Result<()> {
        if self.0.world.is_sabotaged(Sabotage::NoFolderSync) {
            return Ok(());
        }
        self.change(("sync", "the folder"), (Fault::FailedSync, || ()), || self.0.memory.sync())
    }

    fn path(&self, name: &str) -> String {
        name.into()
    }
}

fn is_segment(name: &str) -> bool {
    name.ends_with(".segment")
}

struct Handle {
    mount: Mount,
    name: String,
    file: Arc<dyn File>,
    /// Made through this handle, and not synced since.
    is_new: AtomicBool,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(position, buffer)
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let write_some = || {
            let bytes = parts.concat();
            let written = self.mount.0.world.draw(0..=bytes.len() as u64) as usize;
            self.file.write(position, &[&bytes[..written]]).unwrap();
        };
        self.mount.change(("write", &self.name), (Fault::FailedWrite, write_some), || self.file.write(position, parts))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.mount.edit(("truncate", &self.name), || self.file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        let Shared { world, memory, .. } = &*self.mount.0;
        let is_first = self.is_new.swap(false, Ordering::Relaxed);
        let is_skipped = if is_segment(&self.name) {
            world.is_sabotaged(Sabotage::NoSegmentSync)
        } else {
            world.is_sabotaged(Sabotage::NoWalSync) && !is_first
        };
        if is_skipped {
            return Ok(());
        }
        // The model then keeps the writes readable, and never makes them durable.
        let lose_writes = || {
            memory.fail_after(0);
            self.file.sync().unwrap_err();
            memory.repair();
        };
        self.mount.change(("sync", &self.name), (Fault::FailedSync, lose_writes), || self.file.sync())
    }
}
