//! The Rust processors that pipelines here can name. Both count each key's records, and add up their ids, in windows.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use stylus_typed::{Monoid, Out, Registry, Result, State, Stateful, Time, Value, Window};

const WINDOW: Duration = Duration::from_secs(10);
const SO_FAR: Value<(i64, i64)> = Value::new("so far");

pub fn registry() -> Registry {
    Registry::new().stateful::<Sums>("timed sums").monoid::<Sums>("merged sums")
}

#[derive(Deserialize)]
struct Sums;

#[derive(Deserialize)]
struct Record {
    id: i64,
    ts: Time,
    k: Option<String>,
}

impl Stateful for Sums {
    type Input = Record;
    type Key = String;
    type Output = serde_json::Value;

    fn key(&self, record: &Record) -> String {
        record.k.clone().unwrap_or_default()
    }

    fn process(&self, record: Record, state: &mut State<'_>, _: &mut Out<'_, Self::Output>) -> Result {
        SO_FAR.set(state, &self.merge(&SO_FAR.get(state)?.unwrap_or_default(), &(1, record.id))?)?;
        state.set_timer(record.ts.window(WINDOW).end)
    }

    fn on_timer(&self, k: String, state: &mut State<'_>, out: &mut Out<'_, Self::Output>) -> Result {
        let sums = SO_FAR.get(state)?.unwrap_or_default();
        SO_FAR.clear(state);
        self.finish(k, (state.time() - WINDOW).window(WINDOW), sums, out)
    }
}

impl Monoid for Sums {
    type Input = Record;
    type Key = String;
    type Value = (i64, i64);
    type Output = serde_json::Value;

    fn identity(&self) -> (i64, i64) {
        (0, 0)
    }

    fn lift(&self, record: Record) -> Result<(String, (i64, i64))> {
        Ok((self.key(&record), (1, record.id)))
    }

    fn merge(&self, one: &(i64, i64), other: &(i64, i64)) -> Result<(i64, i64)> {
        Ok((one.0 + other.0, one.1 + other.1))
    }

    fn finish(&self, k: String, window: Window, (n, ids): (i64, i64), out: &mut Out<'_, Self::Output>) -> Result {
        out.emit(json!({ "end": window.end, "k": k, "n": n, "ids": ids }))
    }
}
