//! Spools in transit. Spark sees pairs of a spool's name and a **chunk**, and may deliver them in any order.
//!
//! ```text
//! a pair    length of the name u32, length of the chunk u32, the name, the chunk
//! a chunk   version u8, place u64, the spool's length u64, the spool's hash u64, the bytes at that place
//! ```
//!
//! Numbers are big-endian. Every spool has a chunk, so a missing one is noticed. So is one from another attempt of its
//! task, should a node that is not deterministic have written other bytes then.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use stylus::versioned::Format;
use xxhash_rust::xxh3::Xxh3;

use crate::backfill::spool::{self, Spool};

const FORMAT: Format = Format { name: "chunk of a spool", version: 1 };
const CHUNK_BYTES: u64 = 1 << 20;

/// What has arrived of a spool.
#[derive(Default)]
struct Arrived {
    /// Its length and its hash.
    whole: Option<(u64, u64)>,
    bytes: u64,
}

/// The next name and chunk, unless the input has ended.
pub(super) fn read(input: &mut dyn BufRead) -> anyhow::Result<Option<(String, Vec<u8>)>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut lengths = [[0; 4]; 2];
    input.read_exact(lengths.as_flattened_mut()).map_err(|cause| FORMAT.damaged(cause))?;
    let mut part = |length| {
        // The buffer grows with what arrives, so a wrong length takes no memory.
        let (length, mut part) = (u64::from(u32::from_be_bytes(length)), Vec::new());
        ensure!((&mut *input).take(length).read_to_end(&mut part)? as u64 == length, FORMAT.damaged("it is cut short"));
        Ok(part)
    };
    Ok(Some((String::from_utf8(part(lengths[0])?)?, part(lengths[1])?)))
}

pub(super) fn send(spool: &Spool, job_folder: &Path, output: &mut dyn Write) -> anyhow::Result<()> {
    let (file, length, name) = (File::open(spool.path(job_folder))?, spool.bytes(job_folder)?, spool.name());
    let at = |place: u64| {
        let mut bytes = vec![0; CHUNK_BYTES.min(length - place) as usize];
        file.read_exact_at(&mut bytes, place).map(|()| bytes)
    };
    let (places, mut hash) = ((0..length.max(1)).step_by(CHUNK_BYTES as usize), Xxh3::new());
    places.clone().try_for_each(|place| at(place).map(|bytes| hash.update(&bytes)))?;
    for place in places {
        let numbers = [place, length, hash.digest()].map(u64::to_be_bytes);
        let chunk = [&[FORMAT.version][..], numbers.as_flattened(), &at(place)?].concat();
        let lengths = [name.len(), chunk.len()].map(|length| (length as u32).to_be_bytes());
        [lengths.as_flattened(), name.as_bytes(), &chunk].into_iter().try_for_each(|part| output.write_all(part))?;
    }
    Ok(())
}

/// Puts together `spools`, which must be all that `input` holds.
pub(super) fn receive<'a>(
    input: &mut dyn BufRead,
    job_folder: &Path,
    spools: impl IntoIterator<Item = &'a Spool>,
) -> anyhow::Result<()> {
    let folder = spool::folder(job_folder);
    fs::create_dir_all(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    let mut all: BTreeMap<_, _> = spools.into_iter().map(|spool| (spool.name(), Arrived::default())).collect();
    while let Some((name, chunk)) = read(input)? {
        let Some(arrived) = all.get_mut(&name) else { bail!("{name:?} was sent to the wrong task") };
        let Some((numbers, bytes)) = FORMAT.content(&chunk)?.split_first_chunk::<24>() else {
            bail!(FORMAT.damaged("it is cut short"))
        };
        let number = |index: usize| u64::from_be_bytes(numbers.as_chunks::<8>().0[index]);
        let whole = (number(1), number(2));
        ensure!(*arrived.whole.get_or_insert(whole) == whole, "two attempts of a task wrote {name} differently");
        let path = folder.join(&name);
        let file = File::options().create(true).write(true).truncate(false).open(&path);
        let written = file.and_then(|file| file.write_all_at(bytes, number(0)));
        written.with_context(|| format!("cannot write to {}", path.display()))?;
        arrived.bytes += bytes.len() as u64;
    }
    match all.into_iter().find(|(_, it)| it.whole.is_none_or(|(length, _)| length != it.bytes)) {
        Some((name, _)) => bail!("{name} did not arrive whole"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use stylus_client::protocol::PartitionId;

    use super::*;

    fn pairs(spool: &Spool, content: &[u8]) -> Vec<Vec<u8>> {
        let (folder, mut sent) = (tempfile::tempdir().unwrap(), Vec::new());
        fs::create_dir(spool::folder(folder.path())).unwrap();
        fs::write(spool.path(folder.path()), content).unwrap();
        send(spool, folder.path(), &mut sent).unwrap();
        sent.chunks(8 + spool.name().len() + 25 + CHUNK_BYTES as usize).map(Vec::from).collect()
    }

    #[test]
    fn chunks_come_together_in_any_order_but_only_all_of_one_attempt() {
        let spool = Spool { of: PartitionId::new("a", 0), round: 0 };
        let content: Vec<u8> = (0..CHUNK_BYTES + 9).map(|at| (at % 251) as u8).collect();
        let (first, other) = (pairs(&spool, &content), pairs(&spool, &vec![7; content.len()]));
        let received = |pairs: &[&[u8]]| {
            let folder = tempfile::tempdir().unwrap();
            let outcome = receive(&mut pairs.concat().as_slice(), folder.path(), [&spool]);
            outcome.map(|()| fs::read(spool.path(folder.path())).unwrap()).map_err(|error| error.to_string())
        };
        assert!(received(&[&first[1], &first[0]]) == Ok(content));
        assert_eq!(received(&[&pairs(&spool, &[])[0]]), Ok(Vec::new()));
        assert_eq!(received(&[&first[1]]).unwrap_err(), "a@0.0 did not arrive whole");
        assert_eq!(received(&[]).unwrap_err(), "a@0.0 did not arrive whole");
        assert_eq!(received(&[&first[0], &other[1]]).unwrap_err(), "two attempts of a task wrote a@0.0 differently");
    }
}
