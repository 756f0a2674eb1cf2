//! Decompression that stops at a limit.

use std::io::{self, Read};

use crate::wire::invalid;

/// How the framing of the Java library for snappy begins. Two versions, of four bytes each, follow.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Snappy's best is a copy of 64 bytes in 3.
const SNAPPY_RATIO: usize = 22;

/// Appends what `compressed` holds to `out`. Fails before `out` is longer than `limit`.
pub fn inflate(codec: u16, compressed: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    match codec {
        1 => drain(flate2::bufread::MultiGzDecoder::new(compressed), out, limit),
        2 => snappy(compressed, out, limit),
        3 => {
            let mut decoder = lz4::Decoder::new(compressed)?;
            drain(&mut decoder, out, limit)?;
            decoder.finish().1
        }
        4 => drain(zstd::Decoder::with_buffer(compressed)?, out, limit),
        _ => Err(invalid(format!("there is no codec {codec}"))),
    }
}

fn drain(mut decoder: impl Read, out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    // Grown by hand, since a vector that doubles by itself would pass the limit.
    while out.len() < limit {
        let step = out.len().max(16 << 10).min(limit - out.len());
        out.reserve_exact(step);
        if decoder.by_ref().take(step as u64).read_to_end(out)? < step {
            return Ok(());
        }
    }
    if decoder.read(&mut [0])? == 0 { Ok(()) } else { Err(too_large(limit)) }
}

fn snappy(compressed: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let Some(framed) = compressed.strip_prefix(XERIAL_MAGIC) else { return snappy_block(compressed, out, limit) };
    let cut_short = || invalid("a block is cut short");
    let mut blocks = framed.get(8..).ok_or_else(cut_short)?;
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or_else(cut_short)?;
        let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        snappy_block(block, out, limit)?;
        blocks = rest;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let (start, bytes) = (out.len(), snap::raw::decompress_len(block)?);
    if bytes > limit.saturating_sub(start) {
        return Err(too_large(limit));
    }
    if bytes > block.len().saturating_mul(SNAPPY_RATIO) {
        return Err(invalid("a block claims more than it can hold"));
    }
    if out.capacity() < start + bytes {
        out.reserve_exact(bytes.max(start).min(limit - start));
    }
    out.resize(start + bytes, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

fn too_large(limit: usize) -> io::Error {
    invalid(format!("it holds more than {limit} bytes"))
}
