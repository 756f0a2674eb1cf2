//! The quick way through a JSON object. The records of a stream mostly spell the same names in the same
//! order, so what stands between two values is compared with the last record's, and not parsed again.
//!
//! It takes only what is plainly right. For anything else it gives up, and the full parser has the say.

use jiter::Jiter;

use super::field::Field;

/// Bounds what a record with very many members leaves behind.
const MOST_MEMBERS: usize = 256;
const WORD: usize = size_of::<u128>();
/// A whole number of more digits may not fit in 64 bits.
const MOST_DIGITS: usize = 18;

/// The members of the last record, in order.
#[derive(Default)]
pub(super) struct Shape<'a>(Vec<Lead<'a>>);

/// All from the end of one value to the start of the next, such as `, "name": `.
struct Lead<'a> {
    bytes: &'a [u8],
    /// Its first bytes as one number, and which of that number's bits they fill.
    word: u128,
    mask: u128,
    /// The field that the value is for.
    field: Option<usize>,
}

impl<'a> Shape<'a> {
    /// Reads `record` into the fields other than `ignored`. After giving up, some of them may be set.
    #[inline]
    pub(super) fn read(&mut self, record: &'a str, fields: &mut [Field<'_>], ignored: Option<usize>) -> Option<()> {
        let (bytes, mut at) = (record.as_bytes(), 0);
        for member in 0..MOST_MEMBERS {
            if !self.0.get(member).is_some_and(|lead| lead.begins(&bytes[at..])) {
                if member > 0 && after_spaces(bytes, at).is_some_and(|end| bytes[end] == b'}') {
                    return after_spaces(bytes, after_spaces(bytes, at)? + 1).is_none().then_some(());
                }
                let lead = Lead::parse(record.get(at..)?, if member == 0 { b'{' } else { b',' }, fields, ignored)?;
                match self.0.get_mut(member) {
                    Some(known) => *known = lead,
                    None => self.0.push(lead),
                }
            }
            let lead = &self.0[member];
            at = value(record, at + lead.bytes.len(), lead.field.map(|index| &mut fields[index]))?;
        }
        None
    }
}

impl<'a> Lead<'a> {
    #[inline(never)]
    fn parse(text: &'a str, opener: u8, fields: &[Field<'_>], ignored: Option<usize>) -> Option<Self> {
        let bytes = text.as_bytes();
        let past = |from, byte| after_spaces(bytes, from).filter(|&at| bytes[at] == byte).map(|at| at + 1);
        let start = past(past(0, opener)?, b'"')?;
        let end = plain_text_end(bytes, start)?;
        let bytes = &bytes[..after_spaces(bytes, past(end + 1, b':')?)?];
        let name = text.get(start..end)?;
        let field = fields.iter().position(|field| field.column.name == name).filter(|&index| Some(index) != ignored);
        let (mut word, length) = ([0; WORD], bytes.len().min(WORD));
        word[..length].copy_from_slice(&bytes[..length]);
        Some(Self { bytes, word: u128::from_le_bytes(word), mask: u128::MAX >> (8 * (WORD - length)), field })
    }

    #[inline]
    fn begins(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(word) if self.bytes.len() <= WORD => u128::from_le_bytes(*word) & self.mask == self.word,
            _ => rest.first() == self.bytes.first() && rest.starts_with(self.bytes),
        }
    }
}

/// Reads the value at `start` into `field`, or only checks it, and returns where it ends.
#[inline]
fn value(record: &str, start: usize, field: Option<&mut Field<'_>>) -> Option<usize> {
    let bytes = record.as_bytes();
    let is_plain = field.as_ref().is_none_or(|field| field.takes_plain_values());
    if is_plain && *bytes.get(start)? == b'"' {
        if let Some(end) = plain_text_end(bytes, start + 1) {
            return field.map_or(Some(()), |field| field.read_text(record.get(start + 1..end)?)).map(|()| end + 1);
        }
    } else if is_plain && let Some((number, end)) = natural(bytes, start) {
        return field.map_or(Some(()), |field| field.read_natural(number, record.get(start..end)?)).map(|()| end);
    }
    let mut json = Jiter::new(&bytes[start..]);
    let fits = match field {
        Some(field) => field.read(&mut json).ok()?,
        None => json.next_skip().is_ok(),
    };
    fits.then(|| start + json.current_index())
}

/// The closing quote of a string whose text begins at `at`, unless that has an escape or a control character.
#[inline]
fn plain_text_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The top bit of the first byte that is below `limit` is set. Those of later bytes may be too.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    while let Some(word) = bytes.get(at..)?.first_chunk() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = equal(b'"') | equal(b'\\') | below(word, b' ');
        if stops != 0 {
            at += stops.trailing_zeros() as usize / 8;
            return (bytes[at] == b'"').then_some(at);
        }
        at += size_of::<u64>();
    }
    at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (bytes[at] == b'"').then_some(at)
}

/// A number that is digits alone, and where it ends.
#[inline]
fn natural(bytes: &[u8], start: usize) -> Option<(i64, usize)> {
    let (mut number, mut end) = (0_i64, start);
    while let digit @ b'0'..=b'9' = *bytes.get(end)? {
        number = number.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
        end += 1;
    }
    let has_no_leading_zero = end == start + 1 || bytes[start] != b'0';
    let is_whole = (1..=MOST_DIGITS).contains(&(end - start)) && !matches!(bytes[end], b'.' | b'e' | b'E');
    (has_no_leading_zero && is_whole).then_some((number, end))
}

/// The first byte from `at` on that is not JSON's white space.
#[inline]
fn after_spaces(bytes: &[u8], at: usize) -> Option<usize> {
    Some(at + bytes.get(at..)?.iter().position(|byte| !matches!(byte, b' ' | b'\t' | b'\n' | b'\r'))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::decode::read_fully;
    use crate::schema::{Column, Kind};

    const VALUES: &str = r#""" "plain" "élan-vital-and-more" "a\"b" "\u00e9" "12" "true" "2024-03-01T10:00:00Z" 0 7 007 -3 1.5
        2e3 1709251200 999999999999999999 9223372036854775808 true null [1,{"a":"}"}] {} nul"#;

    /// Sound records, and some with a byte added, dropped or changed.
    fn record(rng: &mut fastrand::Rng, columns: &[Column]) -> String {
        let values: Vec<_> = VALUES.split_whitespace().collect();
        let (space, first) = (["", "", " ", "\t\n"][rng.usize(..4)], rng.usize(..columns.len()));
        let member = |index: usize| {
            let other = ["other", "a name longer than one word", "t\\u0065xt"][rng.usize(..3)];
            let name = if rng.bool() { other } else { &columns[(first + index / 2) % columns.len()].name };
            format!("{space}\"{name}\"{space}:{space}{}", values[rng.usize(..values.len())])
        };
        let members: Vec<_> = (0..first % 4 + 1).map(member).collect();
        let mut bytes = format!("{space}{{{}{space}}}{space}", members.join(",")).into_bytes();
        let (at, noise) = (rng.usize(..bytes.len()), b"{}\",:\\ 0e\x01\x0c");
        match rng.u8(..8) {
            0 => bytes.insert(at + 1, noise[rng.usize(..noise.len())]),
            1 => bytes[at] = noise[rng.usize(..noise.len())],
            2 => drop(bytes.remove(at)),
            _ => {}
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[test]
    fn whatever_it_takes_the_full_parser_reads_alike() {
        let (mut rng, columns) = (fastrand::Rng::with_seed(1), Kind::ALL.map(|kind| Column::new(kind.name(), kind)));
        let records: Vec<_> = (0..50_000).map(|_| record(&mut rng, &columns)).collect();
        let (mut shape, mut taken) = (Shape::default(), 0);
        for record in &records {
            let [mut quick, mut full] = [(); 2].map(|()| columns.each_ref().map(|column| Field::new(column, 1)));
            quick.iter_mut().chain(&mut full).for_each(Field::start_row);
            if shape.read(record, &mut quick, None).is_some() {
                taken += 1;
                assert!(read_fully(record, &mut full, None).is_ok(), "{record:?}");
                assert_eq!(quick.map(|it| it.finish().ok()), full.map(|it| it.finish().ok()), "{record:?}");
            }
        }
        assert!(taken > 5_000, "it took only {taken} records");
    }
}
