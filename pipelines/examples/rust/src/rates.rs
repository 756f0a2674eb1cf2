//! A monoid: the queries and clicks of each market.

use serde::{Deserialize, Serialize};
use stylus_typed::{Monoid, Out, Result, Time, Window};

#[derive(Deserialize)]
pub(crate) struct Rates;

/// A query, once its clicks are all known.
#[derive(Serialize, Deserialize)]
pub(crate) struct Search {
    pub(crate) ts: Time,
    pub(crate) market: String,
    pub(crate) clicks: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    queries: u64,
    clicks: u64,
}

#[derive(Serialize)]
pub(crate) struct Rate {
    window_start: Time,
    market: String,
    #[serde(flatten)]
    counts: Counts,
    click_through_rate: f64,
}

impl Monoid for Rates {
    type Input = Search;
    type Key = String;
    type Value = Counts;
    type Output = Rate;

    fn identity(&self) -> Counts {
        Counts { queries: 0, clicks: 0 }
    }

    fn lift(&self, search: Search) -> Result<(String, Counts)> {
        Ok((search.market, Counts { queries: 1, clicks: search.clicks }))
    }

    fn merge(&self, earlier: &Counts, later: &Counts) -> Result<Counts> {
        Ok(Counts { queries: earlier.queries + later.queries, clicks: earlier.clicks + later.clicks })
    }

    fn finish(&self, market: String, window: Window, counts: Counts, out: &mut Out<'_, Rate>) -> Result {
        let click_through_rate = counts.clicks as f64 / counts.queries as f64;
        out.emit(Rate { window_start: window.start, market, counts, click_through_rate })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_a_monoid() -> Result {
        stylus_typed::check_laws(&Rates, &[(1, 0), (1, 2), (5, 3)].map(|(queries, clicks)| Counts { queries, clicks }))
    }
}
