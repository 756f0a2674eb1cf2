//! The orders that are sent, and which of them a row of totals is the first to count. Pure.

use std::time::Duration;

use serde::Deserialize;

use super::super::START_MS;
use crate::Result;

/// The accounts take turns, so the number of an order follows from its account and its place among that account's.
#[derive(Clone, Copy)]
pub struct Ledger {
    pub events: u64,
    pub accounts: u64,
}

/// The newest row of each account.
pub struct Totals {
    ledger: Ledger,
    newest: Vec<Row>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Row {
    account: u64,
    orders: u64,
    cents: u64,
}

impl Ledger {
    pub fn event(self, number: u64, due: Duration) -> String {
        let (ts, account) = (u128::from(START_MS) + due.as_millis(), number % self.accounts);
        let (items, price) = order(number);
        format!(r#"{{"ts":{ts},"kind":"order","account":{account},"items":{items},"price":{price}}}"#)
    }

    pub fn totals(self) -> Totals {
        Totals { ledger: self, newest: vec![Row::default(); self.accounts as usize] }
    }
}

impl Totals {
    /// Checks a row, and returns the numbers of the events that it adds to the one before.
    pub fn accept(&mut self, text: &[u8]) -> Result<impl Iterator<Item = u64> + use<>> {
        let wrong = || format!("the row {} is wrong or repeated", String::from_utf8_lossy(text));
        let (row, Ledger { events, accounts }): (Row, _) = (serde_json::from_slice(text)?, self.ledger);
        let last = std::mem::replace(self.newest.get_mut(row.account as usize).ok_or_else(wrong)?, row);
        if row.orders <= last.orders || row.orders > events.saturating_sub(row.account).div_ceil(accounts) {
            return Err(wrong().into());
        }
        let added = (last.orders..row.orders).map(move |place| row.account + place * accounts);
        let cents: u64 = added.clone().map(order).map(|(items, price)| items * price).sum();
        if last.cents + cents == row.cents { Ok(added) } else { Err(wrong().into()) }
    }
}

/// The items and the price of an order.
fn order(number: u64) -> (u64, u64) {
    (1 + number % 7, 100 + number % 9_973)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events that the last of an account's rows adds, given each as its orders and cents.
    fn added(rows: &[(u64, u64)]) -> Option<Vec<u64>> {
        let (mut totals, mut added) = (Ledger { events: 6, accounts: 2 }.totals(), Vec::new());
        for (orders, cents) in rows {
            let row = format!(r#"{{"account":1,"orders":{orders},"cents":{cents}}}"#);
            added = totals.accept(row.as_bytes()).ok()?.collect();
        }
        Some(added)
    }

    #[test]
    fn a_row_adds_the_events_since_the_last() {
        assert_eq!(added(&[(1, 202), (3, 202 + 412 + 630)]), Some(vec![3, 5]));
    }

    #[test]
    fn a_wrong_repeated_or_unsent_order_is_found() {
        for rows in [&[(1, 203)][..], &[(1, 202), (1, 202)], &[(4, 202 + 412 + 630 + 107)]] {
            assert_eq!(added(rows), None, "{rows:?}");
        }
    }
}
