//! Finds where strings and numbers end in JSON, sixteen bytes at a time.

use wide::u8x16;

/// How many bytes are looked at together.
pub(super) const WINDOW: usize = 16;

/// The bytes from `at` on, filled up with zeros.
#[inline(always)]
pub(super) fn window(bytes: &[u8], at: usize) -> u8x16 {
    let rest = bytes.get(at..).unwrap_or_default();
    match (rest.first_chunk(), bytes.last_chunk()) {
        (Some(whole), _) => u8x16::from_array(*whole),
        (None, Some(last)) => {
            let before = 8 * (WINDOW - rest.len()) as u32;
            u8x16::from_array(u128::from_le_bytes(*last).unbounded_shr(before).to_le_bytes())
        }
        (None, None) => padded(rest),
    }
}

fn padded(bytes: &[u8]) -> u8x16 {
    let word = bytes.iter().rev().fold(0, |word: u128, byte| word << 8 | u128::from(*byte));
    u8x16::from_array(word.to_le_bytes())
}

/// A bit for each byte of `window` that is from `first` up to and with `last`.
#[inline(always)]
fn among(window: u8x16, first: u8, last: u8) -> u32 {
    (window - u8x16::splat(first)).simd_le(u8x16::splat(last - first)).to_bitmask()
}

/// The first byte from `at` on that is a quote, a backslash, a control character or not ASCII; or else the end.
#[inline(always)]
pub(super) fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        let window = window(bytes, at);
        let special = (window.simd_eq(u8x16::splat(b'"')) | window.simd_eq(u8x16::splat(b'\\'))).to_bitmask();
        let plain = (among(window, b' ', 0x7f) & !special).trailing_ones() as usize;
        if plain < WINDOW {
            return at + plain;
        }
        at += WINDOW;
    }
}

/// A whole number that is up to sixteen digits and nothing else.
#[derive(Clone, Copy)]
pub(super) struct Natural {
    window: u8x16,
    pub(super) digits: usize,
}

impl Natural {
    #[inline(always)]
    pub(super) fn at(bytes: &[u8], at: usize) -> Option<Self> {
        let window = window(bytes, at);
        let digits = among(window, b'0', b'9').trailing_ones() as usize;
        let goes_on = matches!(bytes.get(at + digits)?, b'.' | b'e' | b'E' | b'0'..=b'9');
        let has_leading_zero = digits > 1 && bytes[at] == b'0';
        (digits > 0 && !goes_on && !has_leading_zero).then_some(Self { window, digits })
    }

    #[inline(always)]
    pub(super) fn value(self) -> i64 {
        // Each step joins neighbours: digits into pairs, pairs into fours, and fours into eight.
        let eight = |word: u64| {
            let pairs = (word & 0x0f0f_0f0f_0f0f_0f0f).wrapping_mul(10 << 8 | 1) >> 8;
            let fours = (pairs & 0x00ff_00ff_00ff_00ff).wrapping_mul(100 << 16 | 1) >> 16;
            (fours & 0x0000_ffff_0000_ffff).wrapping_mul(10_000 << 32 | 1) >> 32
        };
        let word = u128::from_le_bytes(self.window.to_array()) << (8 * (WINDOW - self.digits));
        (eight(word as u64) * 100_000_000 + eight((word >> 64) as u64)) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_ends_at_the_first_special_byte_wherever_it_stands() {
        for (length, special) in (0..50).flat_map(|length| b"\"\\\x00\x1f\x80\xff".map(|byte| (length, byte))) {
            let plain: Vec<_> = b" ~\x7f!".iter().copied().cycle().take(length).collect();
            assert_eq!(plain_end(&plain, 0), length);
            assert_eq!(plain_end(&[b"\"", &plain[..], &[special], b"ab"].concat(), 1), length + 1);
        }
    }

    #[test]
    fn a_number_of_any_length_is_read_or_left_alone() {
        for (digits, before) in (1..=19).flat_map(|digits| [0, 20].map(|before| (digits, before))) {
            let text = &"9081726354091827364"[..digits];
            let read = |after: &str| Natural::at((" ".repeat(before) + text + after).as_bytes(), before);
            assert_eq!(read("}").map(Natural::value), text.parse().ok().filter(|_| digits <= WINDOW));
            assert!(["", ".5}", "e1}"].map(read).iter().all(Option::is_none));
        }
    }
}
