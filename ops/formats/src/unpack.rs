//! Compression and UTF-16, undone as the bytes pass. Both are told by the first bytes, whatever the name.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};
use std::rc::Rc;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;
use crate::limits::{UNPACKED_BYTES, UNPACKED_RATIO};

const MAGIC_BYTES: usize = 4;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Bytes = Box<dyn Read>;
/// How many bytes have been taken from the input.
pub(crate) type Taken = Rc<Cell<u64>>;

pub(crate) fn unpack(input: impl Read + 'static, taken: &Taken) -> Result<Bytes, Error> {
    let (mut magic, mut bytes) = peek(Counted { input, taken: taken.clone() })?;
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
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return Err(Error::refusal(0, "it is UTF-32; save it as UTF-8")),
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127] => UTF_16BE,
        _ => return Ok(bytes),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes)))
}

/// The first bytes, and all of them. The one record that is shorter than those does not wait for more.
fn peek(mut input: impl Read + 'static) -> Result<(Vec<u8>, Bytes), Error> {
    let mut magic = Vec::new();
    while magic.len() < MAGIC_BYTES && magic != b"{}\n" {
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
