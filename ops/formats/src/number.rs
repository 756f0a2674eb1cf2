//! Numbers as spreadsheets write them: `1,234.5`, `1.234,5`, `1 234,5`.

/// Besides whichever of `.` and `,` is not the decimal mark.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The mark in a number such as `1.234`, which may be a decimal mark or stand between thousands.
#[inline]
pub(crate) fn unclear_mark(text: &str) -> Option<u8> {
    let digits = split_sign(text).1.as_bytes();
    let (whole, [mark @ (b'.' | b','), fraction @ ..]) = digits.split_at(digits.len().checked_sub(4)?) else {
        return None;
    };
    (is_first_group(whole) && is_digits(fraction)).then_some(*mark)
}

/// The decimal mark that `text` shows its writer to use, if it shows one.
pub(crate) fn evident_mark(text: &str) -> Option<u8> {
    match [b'.', b','].map(|mark| write(text, mark, &mut Vec::new())) {
        [true, false] => Some(b'.'),
        [false, true] => Some(b','),
        _ => None,
    }
}

/// Appends `text` as a JSON number with the same digits. False, with nothing appended, if it is not a number
/// under this decimal `mark`.
#[inline]
pub(crate) fn write(text: &str, mark: u8, out: &mut Vec<u8>) -> bool {
    let (is_negative, text) = split_sign(text);
    let (text, exponent) = split(text, |byte| byte | 0x20 == b'e');
    let (whole, fraction) = split(text, |byte| byte == mark);
    let is_exponent = |text: &str| is_digits(text.strip_prefix(['+', '-']).unwrap_or(text).as_bytes());
    let is_whole = is_digits(whole.as_bytes()) || whole.is_empty() && fraction.is_some() || is_grouped(whole, mark);
    if !is_whole || !fraction.is_none_or(|it| is_digits(it.as_bytes())) || !exponent.is_none_or(is_exponent) {
        return false;
    }
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    out.extend(whole.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0'));
    if out.len() == start {
        out.push(b'0');
    }
    for (before, digits) in [(b'.', fraction), (b'e', exponent)] {
        if let Some(digits) = digits {
            out.push(before);
            out.extend_from_slice(digits.as_bytes());
        }
    }
    true
}

/// Around the first ASCII byte that `is_it`.
#[inline]
fn split(text: &str, is_it: impl Fn(u8) -> bool) -> (&str, Option<&str>) {
    text.bytes().position(is_it).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

#[inline]
fn split_sign(text: &str) -> (bool, &str) {
    // Accounts write `(5)` and `5-`.
    let booked = || text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(text.strip_suffix('-'));
    text.strip_prefix(['-', '−'])
        .or_else(booked)
        .map_or((false, text.strip_prefix('+').unwrap_or(text)), |rest| (true, rest))
}

#[inline]
fn is_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn is_first_group(text: &[u8]) -> bool {
    is_digits(text) && text.len() <= 3 && text[0] != b'0'
}

fn is_grouped(whole: &str, mark: u8) -> bool {
    let other = if mark == b'.' { ',' } else { '.' };
    let Some(between) = whole.chars().find(|it| *it == other || GROUP_MARKS.contains(it)) else { return false };
    let mut groups = whole.split(between).map(str::as_bytes);
    groups.next().is_some_and(is_first_group) && groups.all(|group| group.len() == 3 && is_digits(group))
}
