//! Times such as `2024-03-01T10:00:01.5Z`, which nearly all records use. Neighbouring records mostly fall in the same
//! minute, so the calendar is consulted only when that changes.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, NaiveDate, Timelike};

use crate::Timestamp;

/// The years 1 to 9999, which RFC 3339 can write.
pub(super) const RANGE: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;
const SECOND_MICROS: u32 = 1_000_000;
const MINUTE_MICROS: i64 = 60_000_000;

/// The minute of the last time that was read or written.
#[derive(Clone, Copy)]
pub(super) struct Minute {
    text: [u8; 16],
    micros: i64,
}

impl Minute {
    pub(super) fn new() -> Self {
        Self { text: *b"1970-01-01T00:00", micros: 0 }
    }

    /// None for any other spelling.
    #[inline]
    pub(super) fn read(&mut self, text: &[u8]) -> Option<Timestamp> {
        let (minute, &[b':', s0 @ b'0'..=b'5', s1, ref fraction @ .., b'Z']) = text.split_first_chunk()? else {
            return None;
        };
        let micros = match fraction {
            [] => 0,
            [b'.', a, b, c] => number(&[*a, *b, *c])? * 1_000,
            [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                number(digits)? * 10_u32.pow(6 - digits.len() as u32)
            }
            _ => return None,
        };
        if self.text != *minute {
            *self = Self::of_text(*minute)?;
        }
        Some(Timestamp(self.micros + i64::from(number(&[s0, s1])? * SECOND_MICROS + micros)))
    }

    /// Appends `time`, with no, three or six decimals. None if it is out of range.
    #[inline]
    pub(super) fn write(&mut self, time: Timestamp, out: &mut Vec<u8>) -> Option<()> {
        if !(self.micros..self.micros + MINUTE_MICROS).contains(&time.0) {
            *self = Self::of_time(time)?;
        }
        let micros = (time.0 - self.micros) as u32;
        let ([s0, s1], [a, b, c, d, e, f]) = (digits(micros / SECOND_MICROS), digits(micros));
        out.extend_from_slice(&self.text);
        match (micros % SECOND_MICROS, micros % 1_000) {
            (0, _) => out.extend_from_slice(&[b':', s0, s1, b'Z']),
            (_, 0) => out.extend_from_slice(&[b':', s0, s1, b'.', a, b, c, b'Z']),
            _ => out.extend_from_slice(&[b':', s0, s1, b'.', a, b, c, d, e, f, b'Z']),
        }
        Some(())
    }

    fn of_text(text: [u8; 16]) -> Option<Self> {
        let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, b'T', h0, h1, b':', n0, n1] = text else { return None };
        let year = number(&[y0, y1, y2, y3])?.cast_signed();
        let date = NaiveDate::from_ymd_opt(year, number(&[m0, m1])?, number(&[d0, d1])?)?;
        let micros = date.and_hms_opt(number(&[h0, h1])?, number(&[n0, n1])?, 0)?.and_utc().timestamp_micros();
        RANGE.contains(&micros).then_some(Self { text, micros })
    }

    fn of_time(time: Timestamp) -> Option<Self> {
        let at = DateTime::from_timestamp_micros(time.0).filter(|_| RANGE.contains(&time.0))?.naive_utc();
        let [y0, y1, y2, y3] = digits(at.year().unsigned_abs());
        let [[m0, m1], [d0, d1], [h0, h1], [n0, n1]] = [at.month(), at.day(), at.hour(), at.minute()].map(digits);
        let text = [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, b'T', h0, h1, b':', n0, n1];
        Some(Self { text, micros: time.0 - time.0.rem_euclid(MINUTE_MICROS) })
    }
}

#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum: u32, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
}

/// The last `N` digits of `number`.
#[inline]
fn digits<const N: usize>(mut number: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    digits
}

#[cfg(test)]
mod tests {
    use chrono::SecondsFormat;

    use super::*;

    #[test]
    fn it_reads_and_writes_as_the_calendar_does() {
        let (mut rng, mut reader, mut writer) = (fastrand::Rng::with_seed(1), Minute::new(), Minute::new());
        for near in [*RANGE.start(), -1, 0, 1_709_251_200_000_000, *RANGE.end()] {
            for _ in 0..2_000 {
                let unit = [1, 1_000, 1_000_000, MINUTE_MICROS][rng.usize(..4)];
                let micros = (near + rng.i64(-2 * MINUTE_MICROS..2 * MINUTE_MICROS)) / unit * unit;
                let text =
                    DateTime::from_timestamp_micros(micros).unwrap().to_rfc3339_opts(SecondsFormat::AutoSi, true);
                let (mut written, fits) = (Vec::new(), RANGE.contains(&micros));
                assert_eq!(writer.write(Timestamp(micros), &mut written).is_some(), fits, "{text}");
                assert_eq!(String::from_utf8(written).unwrap(), if fits { &text } else { "" });
                assert_eq!(reader.read(text.as_bytes()), fits.then_some(Timestamp(micros)), "{text}");
            }
        }
    }
}
