//! Which syntax an input has. The stream's `format` decides for text logs; otherwise the name and the first bytes do.

use jiter::{Jiter, JiterErrorType, JsonErrorType};
use stylus_pipelines::file::Format;

use crate::limits::HEAD_ROWS;
use crate::syntax::header::{self, Header};
use crate::syntax::{self, Kind, Syntax, strip_mark};
use crate::{Error, Target};

/// The first bytes of an input.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub(crate) bytes: &'a [u8],
    /// No more will be added, so a decision is due.
    pub(crate) is_all: bool,
    /// They are the whole input.
    pub(crate) has_ended: bool,
}

pub(crate) type Found = (Kind, Box<dyn Syntax>);

/// None if it takes more bytes to tell.
pub(crate) fn detect(head: Head<'_>, name: &str, target: &Target) -> Result<Option<Found>, Error> {
    if is_message_pack(head, name, target) {
        return Ok(Some((Kind::MessagePack, Box::new(syntax::MessagePack::default()))));
    }
    if let Some(other) = unsupported(head.bytes) {
        return Err(Error::refusal(0, format!("it is {other}")));
    }
    if !head.is_all && !head.bytes.contains(&b'\n') {
        return Ok(None);
    }
    match &target.reading.format {
        Format::Lines => return Ok(Some((Kind::Lines, Box::new(syntax::Lines)))),
        Format::Pattern(pattern) => return Ok(Some((Kind::Lines, Box::new(syntax::Pattern::new(pattern, target))))),
        Format::Json | Format::Csv | Format::MessagePack => {}
    }
    let (text, extension) = (content(head.bytes), extension(name));
    let is_json = matches!(extension.as_str(), "json" | "jsonl" | "ndjson");
    let is_table =
        matches!(extension.as_str(), "csv" | "tsv" | "tab") || !is_json && matches!(target.reading.format, Format::Csv);
    let second = text.get(1..).unwrap_or_default().trim_ascii_start().first();
    let json_lines = || Some((Kind::Json, Box::new(syntax::JsonLines) as Box<dyn Syntax>));
    Ok(match (text.first(), second) {
        (None, _) | (Some(b'{' | b'['), None) if !head.is_all => None,
        (None, _) if !is_table || strip_mark(head.bytes).trim_ascii().is_empty() => json_lines(),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']') | None) => json(text, head.is_all),
        (Some(b'['), _) if extension == "json" => json(text, head.is_all),
        _ if is_table => header::find(head, target)?.map(|header| table(header, head, target)).transpose()?,
        _ if is_json => json_lines(),
        // Perhaps JSON Lines whose first are bad.
        _ if text.split(|&byte| byte == b'\n').take(HEAD_ROWS).any(|line| line.starts_with(b"{")) => json_lines(),
        _ => match header::find(head, target) {
            Ok(None) => None,
            Ok(Some(header)) if header.is_convincing => Some(table(header, head, target)?),
            _ => json_lines(),
        },
    })
}

/// Whether lines end in a carriage return alone, as Excel for the Mac long wrote them.
pub(crate) fn has_returns(head: Head<'_>, name: &str, target: &Target) -> bool {
    let is_inside = || head.bytes.trim_ascii_end().contains(&b'\r');
    !head.bytes.contains(&b'\n') && is_inside() && !is_message_pack(head, name, target)
}

/// In lower case, and without that of a compression.
fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    let name = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    name.rsplit_once('.').map_or("", |(_, extension)| extension).into()
}

fn is_message_pack(head: Head<'_>, name: &str, target: &Target) -> bool {
    let (format, extension) = (&target.reading.format, extension(name));
    let is_text = matches!(format, Format::Lines | Format::Pattern(_) | Format::Csv)
        || matches!(extension.as_str(), "csv" | "tsv" | "tab" | "json" | "jsonl" | "ndjson");
    let is_named = matches!(format, Format::MessagePack) || matches!(extension.as_str(), "msgpack" | "mpk");
    match head.bytes {
        _ if is_text => false,
        [0x80..=0x9f | 0xdc..=0xdf, ..] if is_named => true,
        // A map whose first key is text, alone or in an array; or one too large for a single byte to count.
        [0x81..=0x8f, 0xa1..=0xbf, ..] | [0x91..=0x9f, 0x81..=0x8f | 0xde, ..] | [0xde | 0xdd, 0, ..] => true,
        [0xdc, _, _, 0x81..=0x8f | 0xde, ..] => true,
        _ => false,
    }
}

/// What a file is that cannot be read, and what to do with it.
fn unsupported(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'K', 3, 4, ..] => "a zip archive or a workbook; unpack it, or save the sheet as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook; save the sheet as CSV",
        [b'B', b'Z', b'h', _, 0x31, 0x41, ..] => "compressed with bzip2; pipe it through `bzip2 -dc`",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz; pipe it through `xz -dc`",
        [0x04, 0x22, 0x4d, 0x18, ..] => "compressed with lz4; pipe it through `lz4 -dc`",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed twice; decompress it once",
        _ if head.get(257..262) == Some(b"ustar") && head.contains(&0) => "a tar archive; unpack it",
        _ => return None,
    })
}

/// From the first line that is not blank, a comment or a code fence.
fn content(head: &[u8]) -> &[u8] {
    let mut text = strip_mark(head).trim_ascii_start();
    while text.starts_with(b"//") || text.starts_with(b"```") {
        text = text[memchr::memchr(b'\n', text).unwrap_or(text.len())..].trim_ascii_start();
    }
    text
}

/// JSON Lines are preferred, as a bad line there cannot harm the next.
fn json(text: &[u8], is_all: bool) -> Option<Found> {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    let first_line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    let is_one_line = is_all && first_line.len() == text.len();
    let (is_array, mut json) = (text.starts_with(b"["), Jiter::new(text));
    let is_lines = match json.next_skip().map_err(|error| error.error_type) {
        Ok(()) if json.current_index() > first_line.len() => false,
        // Objects that have lost the newlines between them, as `curl -d` sends them.
        Ok(()) if is_one_line && text[json.current_index()..].trim_ascii_start().starts_with(b"{") => is_array,
        Ok(()) => !is_array || text[json.current_index()..].trim_ascii_start().starts_with(b"{"),
        Err(_) if is_array || first_line.trim_ascii() == b"{" => false,
        Err(JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        )) if !is_all => return None,
        Err(_) => true,
    };
    Some((Kind::Json, if is_lines { Box::new(syntax::JsonLines) } else { Box::new(syntax::JsonValues::default()) }))
}

fn table(header: Header, head: Head<'_>, target: &Target) -> Result<Found, Error> {
    Ok((Kind::Table, Box::new(syntax::Table::new(header, head, target)?)))
}
