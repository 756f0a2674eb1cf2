//! The `stylus` command again, with the processors that the tests name. Cargo builds only a package's own binaries
//! for its tests, so this one is never stale.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stylus_typed::{Error, Monoid, Out, Result, State, Stateful, Stateless, Time, Value, Window};

const MINUTE: Duration = Duration::from_secs(60);
const SO_FAR: Value<(i64, i64)> = Value::new("so far");

fn main() {
    let registry = stylus_examples::registry()
        .stateless::<Sift>("sift")
        .stateful::<Totals>("timed totals")
        .monoid::<Totals>("merged totals")
        .monoid::<ShyCount>("shy count")
        .function("label", |name: String, n: Option<i64>| match n {
            Some(13) => Err(Error::reject("unlucky")),
            n => Ok(n.map(|n| format!("{name}/{n}"))),
        })
        .function("minute", |time: Time| Ok(time.window(MINUTE).start));
    stylus_ops::main_with(match std::env::var("TEST_RELEASE").as_deref() {
        Ok("new key") => registry.stateful::<Evolving<(String, i64), i64>>("evolving"),
        Ok("new state") => registry.stateful::<Evolving<String, String>>("evolving"),
        _ => registry.stateful::<Evolving<String, i64>>("evolving"),
    })
}

#[derive(Deserialize)]
struct Event {
    id: i64,
    ts: Time,
    name: String,
    n: i64,
}

/// Sends a negative `n` to the output `negative`, and passes on the rest.
#[derive(Deserialize)]
struct Sift {
    /// There is an outage until this file exists.
    needs: Option<PathBuf>,
    /// The `id` of a record on which it panics, after emitting.
    poison: Option<i64>,
}

impl Stateless for Sift {
    type Input = Event;
    type Output = serde_json::Value;

    fn process(&self, Event { id, ts, name, n }: Event, out: &mut Out<'_, Self::Output>) -> Result {
        out.emit_to(if n < 0 { "negative" } else { "" }, json!({ "id": id, "ts": ts, "name": name, "n": n }))?;
        assert!(Some(id) != self.poison, "poisoned");
        self.needs.iter().try_for_each(|path| std::fs::metadata(path).map(drop).map_err(Error::outage))
    }
}

/// Counts all records. Its first merge has an outage.
#[derive(Deserialize)]
struct ShyCount {
    #[serde(skip)]
    has_tried: AtomicBool,
}

impl Monoid for ShyCount {
    type Input = Event;
    type Key = ();
    type Value = i64;
    type Output = serde_json::Value;

    fn identity(&self) -> i64 {
        0
    }

    fn lift(&self, _: Event) -> Result<((), i64)> {
        Ok(((), 1))
    }

    fn merge(&self, earlier: &i64, later: &i64) -> Result<i64> {
        if self.has_tried.swap(true, Ordering::Relaxed) { Ok(earlier + later) } else { Err(Error::outage("not yet")) }
    }

    fn finish(&self, (): (), _: Window, hits: i64, out: &mut Out<'_, Self::Output>) -> Result {
        out.emit(json!({ "hits": hits }))
    }
}

/// Says whether its one key had state. Its types differ from one release to the next.
#[derive(Deserialize)]
#[serde(bound = "")]
struct Evolving<K, V> {
    #[serde(skip)]
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> Stateful for Evolving<K, V>
where
    K: Default + Serialize + DeserializeOwned + 'static,
    V: Default + Serialize + DeserializeOwned + 'static,
{
    type Input = Event;
    type Key = K;
    type Output = serde_json::Value;

    fn key(&self, _: &Event) -> K {
        K::default()
    }

    fn process(&self, _: Event, state: &mut State<'_>, out: &mut Out<'_, Self::Output>) -> Result {
        let last = Value::new("last");
        out.emit(json!({ "had": last.get(state)?.is_some() }))?;
        last.set(state, &V::default())
    }
}

/// The hits and the total of each name in each minute, in two ways.
#[derive(Deserialize)]
struct Totals;

impl Stateful for Totals {
    type Input = Event;
    type Key = String;
    type Output = serde_json::Value;

    fn key(&self, event: &Event) -> String {
        event.name.clone()
    }

    fn process(&self, event: Event, state: &mut State<'_>, _: &mut Out<'_, Self::Output>) -> Result {
        let (hits, total) = SO_FAR.get(state)?.unwrap_or_default();
        SO_FAR.set(state, &(hits + 1, total + event.n))?;
        state.set_timer(event.ts.window(MINUTE).end)
    }

    fn on_timer(&self, name: String, state: &mut State<'_>, out: &mut Out<'_, Self::Output>) -> Result {
        self.finish(name, (state.time() - MINUTE).window(MINUTE), SO_FAR.get(state)?.unwrap_or_default(), out)?;
        SO_FAR.clear(state);
        Ok(())
    }
}

impl Monoid for Totals {
    type Input = Event;
    type Key = String;
    type Value = (i64, i64);
    type Output = serde_json::Value;

    fn identity(&self) -> (i64, i64) {
        (0, 0)
    }

    fn lift(&self, event: Event) -> Result<(String, (i64, i64))> {
        Ok((event.name, (1, event.n)))
    }

    fn merge(&self, earlier: &(i64, i64), later: &(i64, i64)) -> Result<(i64, i64)> {
        Ok((earlier.0 + later.0, earlier.1 + later.1))
    }

    fn finish(&self, name: String, window: Window, sums: (i64, i64), out: &mut Out<'_, Self::Output>) -> Result {
        out.emit(json!({ "window_start": window.start, "name": name, "hits": sums.0, "total": sums.1 }))
    }
}
