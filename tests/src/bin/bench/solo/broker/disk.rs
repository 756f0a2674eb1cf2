//! What the disk takes durably from a program that does nothing else.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use crate::{Result, usage};

const BYTES_PER_SYNC: usize = 8 << 20;
/// One fills the page cache while the other waits for the disk.
const WRITERS: u64 = 2;

/// Appends about `bytes` to files in `folder`, and removes them.
pub fn mb_per_second(folder: &Path, bytes: u64) -> Result<f64> {
    let mut block = vec![0; BYTES_PER_SYNC];
    fastrand::fill(&mut block);
    let blocks = bytes.div_ceil(WRITERS * BYTES_PER_SYNC as u64);
    let paths: Vec<_> = (0..WRITERS).map(|writer| folder.join(format!("disk-{writer}"))).collect();
    let append = |path: &PathBuf| -> io::Result<()> {
        let mut file = File::create(path)?;
        (0..blocks).try_for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()))
    };
    usage::flush_disk(folder)?;
    let start = Instant::now();
    thread::scope(|scope| {
        let writers: Vec<_> = paths.iter().map(|path| scope.spawn(|| append(path))).collect();
        writers.into_iter().try_for_each(|it| it.join().map_err(|_| io::Error::other("a writer panicked"))?)
    })?;
    let seconds = start.elapsed().as_secs_f64();
    paths.iter().try_for_each(fs::remove_file)?;
    Ok((WRITERS * blocks) as f64 * BYTES_PER_SYNC as f64 / 1e6 / seconds)
}
