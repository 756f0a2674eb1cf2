//! The quick way through a JSON object. The records of a stream mostly spell the same names in the same
//! order, so what stands between two values is compared with the last record's, and not parsed again.
//!
//! It takes only what is plainly right. For anything else it gives up, and the full parser has the say.

use jiter::Jiter;
use wide::u8x16;

use super::field::Field;
use super::scan::{self, Natural, WINDOW};

/// Bounds what a record with very many members leaves behind.
const MOST_MEMBERS: usize = 256;

/// The members of the last record, in order.
#[derive(Default)]
pub(super) struct Shape<'a>(Vec<Lead<'a>>);

/// All from the end of one value to the start of the next, such as `, "name": `.
struct Lead<'a> {
    bytes: &'a [u8],
    /// Its first bytes, and a bit for each of them.
    window: u8x16,
    mask: u32,
    /// The field that the value is for.
    field: Option<usize>,
}

impl<'a> Shape<'a> {
    /// Reads `record` into the fields other than `ignored`. After giving up, some of them may be set.
    #[inline]
    pub(super) fn read(&mut self, record: &'a [u8], fields: &mut [Field<'_>], ignored: Option<usize>) -> Option<()> {
        let mut at = 0;
        for member in 0..MOST_MEMBERS {
            let lead = match self.0.get(member) {
                Some(lead) if lead.begins(record, at) => lead,
                _ if member > 0 && is_the_end(record.get(at..)?) => return Some(()),
                _ => self.learn(member, record.get(at..)?, fields, ignored)?,
            };
            at = value(record, at + lead.bytes.len(), lead.field.map(|index| &mut fields[index]))?;
        }
        None
    }

    #[inline(never)]
    fn learn(
        &mut self,
        member: usize,
        rest: &'a [u8],
        fields: &[Field<'_>],
        ignored: Option<usize>,
    ) -> Option<&Lead<'a>> {
        let past = |from, byte| after_spaces(rest, from).filter(|&at| rest[at] == byte).map(|at| at + 1);
        let start = past(past(0, if member == 0 { b'{' } else { b',' })?, b'"')?;
        let end = start + rest[start..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        let name = str::from_utf8(&rest[start..end]).ok().filter(|_| rest[end] == b'"')?;
        let bytes = &rest[..after_spaces(rest, past(end + 1, b':')?)?];
        let field = fields.iter().position(|field| field.column.name == name).filter(|&index| Some(index) != ignored);
        let lead = Lead { bytes, window: scan::window(rest, 0), mask: (1 << bytes.len().min(WINDOW)) - 1, field };
        match self.0.get_mut(member) {
            Some(known) => *known = lead,
            None => self.0.push(lead),
        }
        self.0.get(member)
    }
}

impl Lead<'_> {
    #[inline(always)]
    fn begins(&self, record: &[u8], at: usize) -> bool {
        scan::window(record, at).simd_eq(self.window).to_bitmask() & self.mask == self.mask
            && (self.bytes.len() <= WINDOW || record[at..].starts_with(self.bytes))
    }
}

#[inline(always)]
fn is_the_end(rest: &[u8]) -> bool {
    let closes = |end: usize| rest[end] == b'}' && after_spaces(rest, end + 1).is_none();
    matches!(rest, b"}") || after_spaces(rest, 0).is_some_and(closes)
}

/// Reads the value at `start` into `field`, or only checks it, and returns where it ends.
#[inline(always)]
fn value(record: &[u8], start: usize, field: Option<&mut Field<'_>>) -> Option<usize> {
    let is_plain = field.as_ref().is_none_or(|field| field.takes_plain_values());
    if is_plain && *record.get(start)? == b'"' {
        let end = scan::plain_end(record, start + 1);
        if *record.get(end)? == b'"' {
            return field.map_or(Some(()), |field| field.read_text(&record[start + 1..end])).map(|()| end + 1);
        }
    } else if is_plain && let Some(number) = Natural::at(record, start) {
        let end = start + number.digits;
        return field.map_or(Some(()), |field| field.read_natural(number.value(), &record[start..end])).map(|()| end);
    }
    any_value(record.get(start..)?, field).map(|length| start + length)
}

#[inline(never)]
fn any_value(rest: &[u8], field: Option<&mut Field<'_>>) -> Option<usize> {
    let mut json = Jiter::new(rest);
    let fits = match field {
        Some(field) => field.read(&mut json).ok()?,
        None => json.next_skip().is_ok(),
    };
    // Skipping does not check that.
    let is_utf8 = |value: &[u8]| value.is_ascii() || simdutf8::basic::from_utf8(value).is_ok();
    Some(json.current_index()).filter(|&end| fits && rest.get(..end).is_some_and(is_utf8))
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
    fn record(rng: &mut fastrand::Rng, columns: &[Column]) -> Vec<u8> {
        let values: Vec<_> = VALUES.split_whitespace().collect();
        let (space, first) = (["", "", " ", "\t\n"][rng.usize(..4)], rng.usize(..columns.len()));
        let member = |index: usize| {
            let other = ["other", "a name longer than one word", "t\\u0065xt", "größe"][rng.usize(..4)];
            let name = if rng.bool() { other } else { &columns[(first + index / 2) % columns.len()].name };
            format!("{space}\"{name}\"{space}:{space}{}", values[rng.usize(..values.len())])
        };
        let members: Vec<_> = (0..first % 4 + 1).map(member).collect();
        let mut bytes = format!("{space}{{{}{space}}}{space}", members.join(",")).into_bytes();
        let (at, noise) = (rng.usize(..bytes.len()), b"{}\",:\\ 0e\x01\x0c\xc3");
        match rng.u8(..8) {
            0 => bytes.insert(at + 1, noise[rng.usize(..noise.len())]),
            1 => bytes[at] = noise[rng.usize(..noise.len())],
            2 => drop(bytes.remove(at)),
            _ => {}
        }
        bytes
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
