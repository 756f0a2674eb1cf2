//! An open file that is being followed.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use stylus_formats::{Arrival, Error, Prefix, Reader, Target};

/// A file that was truncated and has grown again is told by this much, before the place reached.
const TAIL_BYTES: usize = 1024;
const HOLE_BYTES: usize = 64 << 10;

pub(super) struct Cursor {
    pub(super) reader: Reader,
    pub(super) window: Window,
}

/// A file's bytes up to a chosen end. It gives none that were written after a truncation.
#[derive(Clone)]
pub(super) struct Window(Rc<Shared>);

struct Shared {
    file: Rc<File>,
    offset: Cell<u64>,
    end: Cell<u64>,
    tail: RefCell<Vec<u8>>,
}

impl Cursor {
    /// A cursor after `prefix`, unless the file no longer begins with that. `name` is its log's.
    pub(super) fn open(
        window: Window,
        name: &str,
        target: &Target,
        arrival: Arrival,
        prefix: Prefix,
    ) -> Result<Option<Self>, Error> {
        let mut reader = Reader::open(window.clone(), name, target, arrival)?;
        Ok(reader.skip(prefix)?.then_some(Self { reader, window }))
    }
}

impl Window {
    /// From its start to the byte `end`.
    pub(super) fn new(file: Rc<File>, end: u64) -> Self {
        let offset = Cell::new(hole(&file));
        Self(Rc::new(Shared { file, offset, end: Cell::new(end), tail: RefCell::default() }))
    }

    pub(super) fn file(&self) -> &Rc<File> {
        &self.0.file
    }

    pub(super) fn extend_to(&self, end: u64) {
        self.0.end.set(end);
    }

    /// An end that a truncation has put behind it is not reached.
    pub(super) fn is_at_end(&self) -> bool {
        self.0.offset.get() >= self.0.end.get() && self.is_cut().is_ok_and(|is_cut| !is_cut)
    }

    /// Whether the bytes that were read last are gone.
    pub(super) fn is_cut(&self) -> io::Result<bool> {
        let tail = self.0.tail.borrow();
        let mut present = vec![0; tail.len()];
        match self.0.file.read_exact_at(&mut present, self.0.offset.get() - tail.len() as u64) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(true),
            read => read.map(|()| present != *tail),
        }
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = self.0.offset.get();
        let wanted = self.0.end.get().saturating_sub(offset).min(buffer.len() as u64) as usize;
        let length = self.0.file.read_at(&mut buffer[..wanted], offset)?;
        // Asked after the read, so that a truncation cannot come between the two.
        if length == 0 || self.is_cut()? {
            return Ok(0);
        }
        self.0.offset.set(offset + length as u64);
        let mut tail = self.0.tail.borrow_mut();
        tail.extend_from_slice(&buffer[length.saturating_sub(TAIL_BYTES)..length]);
        let surplus = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..surplus);
        Ok(length)
    }
}

/// The zeros at a file's start, which a writer leaves that goes on at its old offset after a truncation.
fn hole(file: &File) -> u64 {
    let (mut buffer, mut zeros) = (vec![0; HOLE_BYTES], 0);
    while let Ok(length @ 1..) = file.read_at(&mut buffer, zeros) {
        let found = buffer[..length].iter().position(|&byte| byte != 0);
        zeros += found.unwrap_or(length) as u64;
        if found.is_some() {
            break;
        }
    }
    // UTF-16 may begin with one.
    if zeros > 1 { zeros } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_truncated_file_is_not_reached() {
        let file = Rc::new(tempfile::tempfile().unwrap());
        file.write_all_at(b"one\ntwo\n", 0).unwrap();
        let mut window = Window::new(file.clone(), 8);
        assert_eq!((window.read(&mut [0; 16]).unwrap(), window.is_at_end()), (8, true));
        file.set_len(0).unwrap();
        window.extend_to(0);
        assert!(!window.is_at_end());
    }
}
