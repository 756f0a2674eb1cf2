//! Compression and UTF-16, undone as the bytes pass. Both are told by the first bytes, whatever the name.

use std::any::Any;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::rc::Rc;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::limits::{UNPACKED_BYTES, UNPACKED_RATIO};
use crate::parquet::Rows;
use crate::{Arrival, Error};

const MAGIC_BYTES: usize = 4;
/// With the first byte of a page or a footer, since a table's header may begin with the other four.
const PARQUET: &[u8] = b"PAR1\x15";
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Bytes = Box<dyn Read>;
/// How many bytes have been taken from the input.
pub(crate) type Taken = Rc<Cell<u64>>;

pub(crate) enum Content {
    Bytes(Bytes),
    Parquet(Box<Rows>),
}

pub(crate) fn unpack(input: impl Read + 'static, taken: &Taken, arrival: Arrival) -> Result<Content, Error> {
    // Parquet is read from its end, so any other input has to be copied to a file first.
    let file = (&input as &dyn Any).downcast_ref::<File>().and_then(|file| file.try_clone().ok());
    let (mut magic, mut bytes) = peek(Counted { input, taken: taken.clone() })?;
    if let Some(file) = file.filter(|file| magic == PARQUET && file.metadata().is_ok_and(|kind| kind.is_file())) {
        return Ok(Content::Parquet(Box::new(Rows::open(file, Some(taken))?)));
    }
    let bounded = |unpacked: Bytes| Bounded { unpacked, given: 0, taken: taken.clone() };
    (magic, bytes) = match magic[..] {
        [0x1f, 0x8b, ..] => {
            let buffered = BufReader::with_capacity(BUFFER_BYTES, bytes);
            peek(bounded(Box::new(flate2::bufread::MultiGzDecoder::new(buffered))))?
        }
        // The second is a frame to be skipped, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            peek(bounded(Box::new(zstd::Decoder::new(bytes).map_err(|cause| Error::unreadable(0, &cause))?)))?
        }
        _ => (magic, bytes),
    };
    let encoding = match magic[..] {
        _ if magic == PARQUET && arrival == Arrival::Sent => {
            return Err(Error::refusal(0, "it is Parquet; load that with `stylus produce`"));
        }
        _ if magic == PARQUET => return Ok(Content::Parquet(Box::new(Rows::open(spool(bytes)?, None)?))),
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return Err(Error::refusal(0, "it is UTF-32; save it as UTF-8")),
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127] => UTF_16BE,
        _ => return Ok(Content::Bytes(bytes)),
    };
    let decoded = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes);
    Ok(Content::Bytes(Box::new(decoded)))
}

/// Whether `whole` begins with all that can be read of `part`, once both are unpacked.
pub fn is_start_of(part: impl Read + 'static, whole: impl Read + 'static) -> bool {
    let bytes = |input: Bytes| match unpack(input, &Taken::default(), Arrival::Whole).ok()? {
        Content::Bytes(bytes) => Some(bytes),
        Content::Parquet(rows) => Some(rows as Bytes),
    };
    let Some(mut part) = bytes(Box::new(part)) else { return true };
    let Some(mut whole) = bytes(Box::new(whole)) else { return false };
    let (mut one, mut other) = (vec![0; BUFFER_BYTES], vec![0; BUFFER_BYTES]);
    while let Ok(length @ 1..) = read(&mut part, &mut one) {
        if whole.read_exact(&mut other[..length]).is_err() || one[..length] != other[..length] {
            return false;
        }
    }
    true
}

fn spool(mut bytes: Bytes) -> Result<File, Error> {
    let copied = tempfile::tempfile().and_then(|mut file| io::copy(&mut bytes, &mut file).map(|_| file));
    let folder = std::env::temp_dir();
    copied.map_err(|cause| Error::failure(0, format!("cannot copy it to a file in {}: {cause}", folder.display())))
}

/// The first bytes, and all of them. The one record that is shorter than those does not wait for more.
fn peek(mut input: impl Read + 'static) -> Result<(Vec<u8>, Bytes), Error> {
    let mut magic = Vec::new();
    while magic.len() < MAGIC_BYTES && magic != b"{}\n" || magic == PARQUET[..MAGIC_BYTES] {
        let mut byte = [0];
        if read(&mut input, &mut byte).map_err(|cause| Error::unreadable(0, &cause))? == 0 {
            // A terminal would wait for more if it were asked again.
            return Ok((magic.clone(), Box::new(Cursor::new(magic))));
        }
        magic.extend(byte);
    }
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(input))))
}

/// One read, which a signal does not fail.
pub(crate) fn read(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match input.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

struct Counted<R> {
    input: R,
    taken: Taken,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read(&mut self.input, buffer).inspect(|&bytes| self.taken.set(self.taken.get() + bytes as u64))
    }
}

struct Bounded {
    unpacked: Bytes,
    given: u64,
    taken: Taken,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given > UNPACKED_BYTES.max(self.taken.get().saturating_mul(UNPACKED_RATIO)) {
            return Err(io::Error::other(format!(
                "it decompresses to over {} MiB, and to over {UNPACKED_RATIO} times its size. If that is right, \
                 decompress it first",
                UNPACKED_BYTES >> 20
            )));
        }
        let damaged = |cause| io::Error::other(format!("the compressed data is damaged or cut short: {cause}"));
        read(&mut self.unpacked, buffer).map_err(damaged).inspect(|&bytes| self.given += bytes as u64)
    }
}
