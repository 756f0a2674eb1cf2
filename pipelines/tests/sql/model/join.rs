//! Joins by nested loops.

use fastrand::Rng;

use super::{Record, SECOND};
use crate::harness::case::interval;
use crate::harness::pick;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Inner,
    Left,
    Right,
    Full,
}

/// The range of `r.ts - l.ts` in which rows match.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub lower: i64,
    pub upper: i64,
    lower_is_strict: bool,
    upper_is_strict: bool,
}

/// A match, or a row that has none.
pub type Pair<'a, T> = (Option<&'a T>, Option<&'a T>);

impl Kind {
    pub fn any(rng: &mut Rng) -> Self {
        pick(rng, &[Self::Inner, Self::Left, Self::Right, Self::Full])
    }

    pub fn sql(self) -> &'static str {
        match self {
            Self::Inner => "JOIN",
            Self::Left => "LEFT JOIN",
            Self::Right => "RIGHT JOIN",
            Self::Full => "FULL JOIN",
        }
    }

    pub fn keeps_left(self) -> bool {
        matches!(self, Self::Left | Self::Full)
    }

    pub fn keeps_right(self) -> bool {
        matches!(self, Self::Right | Self::Full)
    }

    pub fn join<'a, T>(self, left: &'a [T], right: &'a [T], on: impl Fn(&T, &T) -> bool) -> Vec<Pair<'a, T>> {
        let mut pairs = Vec::new();
        for l in left {
            pairs.extend(right.iter().filter(|r| on(l, r)).map(|r| (Some(l), Some(r))));
            if self.keeps_left() && !right.iter().any(|r| on(l, r)) {
                pairs.push((Some(l), None));
            }
        }
        for r in right {
            if self.keeps_right() && !left.iter().any(|l| on(l, r)) {
                pairs.push((None, Some(r)));
            }
        }
        pairs
    }
}

impl Bounds {
    /// Around zero, or wholly on either side of it.
    pub fn any(rng: &mut Rng) -> Self {
        let (lower, width) = (pick(rng, &[-20, -6, -2, 0, 0, 4]), pick(rng, &[0, 2, 6, 12, 25]));
        let mut is_strict = || width > 0 && rng.u8(..3) == 0;
        let (lower_is_strict, upper_is_strict) = (is_strict(), is_strict());
        Self { lower: lower * SECOND, upper: (lower + width) * SECOND, lower_is_strict, upper_is_strict }
    }

    /// In one of its spellings.
    pub fn sql(self, rng: &mut Rng) -> String {
        let shifted = |column: &str, by: i64| match by {
            0 => column.to_owned(),
            ..0 => format!("{column} - {}", interval(-by)),
            _ => format!("{column} + {}", interval(by)),
        };
        let (lower, upper) = (shifted("l.ts", self.lower), shifted("l.ts", self.upper));
        let or_equal = |is_strict| if is_strict { "" } else { "=" };
        let (low, up) = (or_equal(self.lower_is_strict), or_equal(self.upper_is_strict));
        match rng.u8(..4) {
            0 | 1 if !self.lower_is_strict && !self.upper_is_strict => format!("r.ts BETWEEN {lower} AND {upper}"),
            0 => format!("{lower} <{low} r.ts AND {upper} >{up} r.ts"),
            2 => {
                format!("l.ts <{low} {} AND l.ts >{up} {}", shifted("r.ts", -self.lower), shifted("r.ts", -self.upper))
            }
            _ => format!("r.ts >{low} {lower} AND r.ts <{up} {upper}"),
        }
    }

    /// Rows match only with the same key, which is not null, and with no drain between them.
    pub fn admit(self, l: &Record, r: &Record) -> bool {
        let lead = r.ts - l.ts;
        (lead > self.lower || (lead == self.lower && !self.lower_is_strict))
            && (lead < self.upper || (lead == self.upper && !self.upper_is_strict))
            && l.round == r.round
            && l.k.is_some()
            && l.k == r.k
    }

    /// The watermark that has passed the rows, and for a row with no match, all that could have been one.
    pub fn due(self, pair: Pair<'_, Record>) -> i64 {
        1 + match pair {
            (Some(l), Some(r)) => l.ts.max(r.ts),
            (Some(l), None) => l.ts + self.upper.max(0),
            (None, Some(r)) => r.ts - self.lower.min(0),
            (None, None) => unreachable!(),
        }
    }
}
