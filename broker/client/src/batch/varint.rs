//! Zigzag variable-length integers, seven bits to a byte, lowest first.

/// The encoding of -1, which stands for null.
pub const NULL: u8 = 1;

/// The encoded size of a length or a count.
#[inline]
pub fn size(number: usize) -> usize {
    (((number as u64) << 1 | 1).ilog2() / 7 + 1) as usize
}

/// Appends a length or a count.
#[inline]
pub fn put(out: &mut Vec<u8>, number: usize) {
    let mut rest = (number as u64) << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Takes a number off the front of `bytes`.
#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<i64> {
    let (zigzag, rest) = match **bytes {
        [low, ref rest @ ..] if low < 0x80 => (u64::from(low), rest),
        [low, high, ref rest @ ..] if high < 0x80 => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => take_long(bytes)?,
    };
    *bytes = rest;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_long(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((zigzag, bytes.get(index + 1..)?));
        }
    }
    None
}

/// Takes a length and that many bytes. The inner `None` is null; the outer is malformed.
#[inline]
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = take(bytes)?;
    if length == -1 {
        return Some(None);
    }
    let (taken, rest) = bytes.split_at_checked(usize::try_from(length).ok()?)?;
    *bytes = rest;
    Some(Some(taken))
}
