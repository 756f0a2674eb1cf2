//! The parts of a value that is appended to. Each is a version, a length (4 bytes, little-endian) and its content.

use stylus::Result;
use stylus::versioned::Format;

const FORMAT: Format = Format { name: "monoid's state", version: 1 };

pub(super) fn write(content: &[u8], to: &mut Vec<u8>) {
    to.push(FORMAT.version);
    to.extend_from_slice(&(content.len() as u32).to_le_bytes());
    to.extend_from_slice(content);
}

pub(super) fn of(content: &[u8]) -> Vec<u8> {
    let mut piece = Vec::new();
    write(content, &mut piece);
    piece
}

pub(super) fn read(mut rest: &[u8]) -> Result<Vec<&[u8]>> {
    let mut contents = Vec::new();
    while !rest.is_empty() {
        let split = FORMAT.content(rest)?.split_first_chunk();
        let split = split.and_then(|(length, after)| after.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (content, after) = split.ok_or_else(|| FORMAT.damaged("it is cut short"))?;
        contents.push(content);
        rest = after;
    }
    Ok(contents)
}
