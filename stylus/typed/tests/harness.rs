//! The three traits, through the harness.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use stylus_typed::{
    Error, Harness, List, Map, Monoid, Out, Result, State, Stateful, Stateless, Time, Value, Window, check_laws,
};

const LAST: Value<i64> = Value::new("n");
const ALL: List<i64> = List::new("n");
const SEEN: Map<i64, bool> = Map::new("n");
const SECOND: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Event {
    key: String,
    n: i64,
}

fn at(seconds: i64) -> Time {
    Time::from_micros(seconds * 1_000_000)
}

fn push(node: &mut Harness, seconds: i64, key: &str, n: i64) {
    node.push(at(seconds), Event { key: key.into(), n }).unwrap();
}

fn details(node: &Harness) -> Vec<&str> {
    node.rejects().iter().map(|reject| reject.detail.as_str()).collect()
}

/// A stateful processor from a closure, which has no `n` for a timer.
struct Closure<F>(F);

fn stateful<F>(call: F) -> Harness
where
    F: Fn(Option<i64>, &mut State<'_>, &mut Out<'_, Json>) -> Result + Send + Sync + 'static,
{
    Harness::stateful(Closure(call))
}

impl<F> Stateful for Closure<F>
where
    F: Fn(Option<i64>, &mut State<'_>, &mut Out<'_, Json>) -> Result + Send + Sync + 'static,
{
    type Input = Event;
    type Key = String;
    type Output = Json;

    fn key(&self, event: &Event) -> String {
        event.key.clone()
    }

    fn process(&self, event: Event, state: &mut State<'_>, out: &mut Out<'_, Json>) -> Result {
        self.0(Some(event.n), state, out)
    }

    fn on_timer(&self, _: String, state: &mut State<'_>, out: &mut Out<'_, Json>) -> Result {
        self.0(None, state, out)
    }
}

/// Emits each call as [seconds, n]. A record sets a timer `n` seconds on.
fn tracer() -> Harness {
    stateful(|n, state, out| {
        out.emit(json!({ "call": [state.time().micros() / 1_000_000, n] }))?;
        n.map_or(Ok(()), |n| state.set_timer(state.time() + SECOND * n as u32))
    })
}

fn column(node: &Harness, name: &str) -> Json {
    node.results().iter().map(|result| result[name].clone()).collect()
}

#[test]
fn a_key_sees_records_and_timers_in_time_order_however_the_watermark_moves() {
    for watermarks in [vec![100], (1..=100).collect()] {
        let mut node = tracer();
        [(20, 5), (10, 10), (30, 1), (12, 8)].into_iter().for_each(|(time, n)| push(&mut node, time, "a", n));
        assert!(node.results().is_empty());
        for time in watermarks {
            node.restart().unwrap();
            node.watermark(at(time)).unwrap();
        }
        assert_eq!(
            column(&node, "call"),
            json!([[10, 10], [12, 8], [20, null], [20, 5], [25, null], [30, 1], [31, null]])
        );
    }
}

#[test]
fn a_record_below_the_watermark_is_late_unless_the_order_is_arrival() {
    let (mut ordered, mut unordered) = (tracer(), tracer().with_arrival_order());
    for node in [&mut ordered, &mut unordered] {
        node.watermark(at(10)).unwrap();
        [(50, 1), (9, 5), (10, 5)].into_iter().for_each(|(time, n)| push(node, time, "a", n));
    }
    assert_eq!(column(&ordered, "call"), json!([[10, 5]]));
    assert_eq!((ordered.rejects()[0].reason, &ordered.rejects()[0].record["n"]), ("late", &json!(5)));
    assert_eq!(column(&unordered, "call"), json!([[50, 1], [9, 5], [10, 5]]));
    assert!(unordered.rejects().is_empty());
}

#[test]
fn an_error_a_panic_or_an_outage_leaves_no_half_made_change() {
    let outages = AtomicU32::new(3);
    let mut node = stateful(move |n, state, out| {
        let Some(n) = n else {
            return out.emit(json!({ "saw": [LAST.get(state)?, ALL.items(state)?, SEEN.entries(state)?] }));
        };
        if n < 0 {
            state.clear();
            state.cancel_timer(at(50));
            state.set_timer(at(40))?;
        }
        LAST.set(state, &n)?;
        ALL.push(state, &n)?;
        SEEN.insert(state, &n, &true)?;
        out.emit(json!({ "saw": n }))?;
        match n {
            -1 => Err("x".parse::<i64>().unwrap_err().into()),
            -2 => panic!("boom {n}"),
            2 if outages.fetch_sub(1, Ordering::Relaxed) > 0 => Err(Error::outage("away")),
            _ => state.set_timer(at(50)),
        }
    });
    [1, -1, 2, -2].into_iter().for_each(|n| push(&mut node, 1, "a", n));
    node.drain().unwrap();
    assert_eq!(column(&node, "saw"), json!([1, 2, [2, [1, 2], { "1": true, "2": true }]]));
    assert_eq!(details(&node), ["invalid digit found in string", "the processor panicked: boom -2"]);
    assert_eq!(node.rejects()[1].record, json!({ "key": "a", "n": -2 }));
}

#[test]
fn an_outage_that_never_ends_fails_the_harness_and_rejects_nothing() {
    let mut node = stateful(|_, _, _| Err(Error::outage("no database")));
    push(&mut node, 1, "a", 1);
    assert!(node.drain().unwrap_err().to_string().contains("no database"));
    assert!(node.rejects().is_empty());
}

#[test]
fn a_timer_that_fails_is_rejected_once() {
    let mut node = stateful(|_, state, _| state.set_timer(at(5)));
    push(&mut node, 1, "a", 1);
    node.watermark(at(9)).unwrap();
    node.drain().unwrap();
    assert_eq!(details(&node), ["a timer for 1970-01-01T00:00:05Z would be in the past at 1970-01-01T00:00:05Z"]);
    assert_eq!(node.rejects()[0].record, json!({ "key": "a", "timer": at(5) }));
}

#[test]
fn state_expires_a_ttl_after_its_last_call_and_not_at_a_drain() {
    for is_stepwise in [false, true] {
        let mut node = stateful(|n, state, out| {
            n.iter().try_for_each(|n| ALL.push(state, n))?;
            if n == Some(4) {
                state.set_timer(at(70))?;
            }
            out.emit(json!({ "all": ALL.items(state)? }))
        })
        .with_ttl(10 * SECOND);
        for (time, n) in [(0, 1), (9, 2), (19, 3), (20, 4), (79, 5)] {
            push(&mut node, time, "a", n);
            if is_stepwise {
                node.watermark(at(time)).unwrap();
                node.restart().unwrap();
            }
        }
        node.drain().unwrap();
        push(&mut node, 80, "a", 6);
        push(&mut node, 90, "a", 7);
        node.drain().unwrap();
        assert_eq!(column(&node, "all"), json!([[1], [1, 2], [3], [3, 4], [3, 4], [3, 4, 5], [3, 4, 5, 6], [7]]));
    }
}

#[test]
fn a_drain_ends_though_timers_set_timers_and_the_next_run_goes_on() {
    let mut node = stateful(|_, state, out| {
        out.emit(json!({ "at": state.time().micros() / 1_000_000 }))?;
        state.set_timer(state.time().window(10 * SECOND).end)
    });
    push(&mut node, 5, "a", 0);
    push(&mut node, 25, "a", 0);
    node.drain().unwrap();
    assert_eq!(column(&node, "at"), json!([5, 10, 20, 25, 30]));
    node.restart().unwrap();
    push(&mut node, 24, "b", 0);
    node.watermark(at(50)).unwrap();
    assert_eq!(column(&node, "at"), json!([5, 10, 20, 25, 30, 40, 50]));
    assert_eq!(node.rejects()[0].reason, "late");
}

/// The harness restarts the shard between the steps of such work.
#[test]
fn work_that_outlasts_a_step_is_done_once_and_in_order() {
    let padding = "x".repeat(20_000);
    let mut node = stateful(move |n, state, out| {
        out.emit(json!({ "at": state.time().micros() / 1_000_000, "padding": padding }))?;
        match n {
            Some(n) => state.set_timer(state.time() + SECOND * n as u32),
            None if state.time() < at(300) => state.set_timer(state.time() + SECOND),
            None => Ok(()),
        }
    });
    push(&mut node, 0, "a", 1);
    (301..1_500).rev().for_each(|time| push(&mut node, time, "a", 1_199));
    node.restart().unwrap();
    node.drain().unwrap();
    assert_eq!(column(&node, "at"), (0..2_699).collect::<Json>());
}

#[test]
fn a_result_that_its_output_cannot_take_rejects_the_record() {
    let mut node = stateful(|n, state, out| match n {
        Some(0) => out.emit(json!([1])),
        Some(1) => out.emit_to("nowhere", json!({})),
        Some(2) => out.emit(json!({ "ts": true })),
        Some(3) => out.emit(json!({ "ts": state.time(), "big": "x".repeat(8 << 20) })),
        Some(4) => LAST.set(state, &1).and_then(|()| Value::new("big").set(state, &"x".repeat(32 << 20))),
        _ => out.emit(json!({ "ts": at(n.unwrap_or(0)), "last": LAST.get(state)? })),
    })
    .with_time("ts", 5 * SECOND);
    [0, 1, 2, 3, 4, 14, 15].into_iter().for_each(|n| push(&mut node, 20, "a", n));
    node.drain().unwrap();
    assert_eq!(node.results(), [json!({ "ts": at(15), "last": null })]);
    let words =
        ["not a JSON object", "no output `nowhere`", "no timestamp in `ts`", "a record may", "32 MiB", "least 6s"];
    assert_eq!(details(&node).len(), words.len());
    details(&node).iter().zip(words).for_each(|(detail, words)| assert!(detail.contains(words), "{detail}"));
}

#[derive(Deserialize)]
enum Either {
    Event(Event),
    Note { text: Option<String> },
}

struct Describe;

impl Stateless for Describe {
    type Input = Either;
    type Output = Event;

    fn process(&self, input: Either, out: &mut Out<'_, Event>) -> Result {
        match input {
            Either::Event(event) => out.emit(event),
            Either::Note { text } => out.emit_to("notes", json!({ "text": text })),
        }
    }
}

#[test]
fn inputs_are_variants_and_a_record_that_does_not_fit_names_its_field() {
    let mut node = Harness::stateless(Describe).with_output("notes");
    push(&mut node, 1, "a", 1);
    node.push_to(1, at(1), json!({ "text": null, "other": 1 })).unwrap();
    node.push(at(1), json!({ "key": "a", "n": "one" })).unwrap();
    node.push(at(1), json!({ "key": null, "n": 1 })).unwrap();
    assert_eq!(node.results(), [json!({ "key": "a", "n": 1 })]);
    assert_eq!(node.results_of("notes"), [json!({ "text": null })]);
    assert!(details(&node)[0].contains("`n`: invalid type: string"), "{:?}", details(&node));
    assert!(details(&node)[1].contains("missing field `key`"), "{:?}", details(&node));
}

#[test]
fn the_order_of_a_hash_set_is_not_deterministic() {
    let mut node = stateful(|_, _, out| out.emit(json!({ "set": (0..20).collect::<HashSet<_>>() })));
    assert!(node.check_determinism().is_err());
    push(&mut node, 1, "a", 1);
    node.drain().unwrap();
    assert!(node.check_determinism().unwrap_err().to_string().contains("not deterministic: result 0"));

    let mut node = tracer();
    push(&mut node, 1, "a", 1);
    node.drain().unwrap();
    node.check_determinism().unwrap();
}

/// Joins lists, which is associative and not commutative.
#[derive(Default)]
struct Join {
    merges: Arc<AtomicU32>,
}

impl Monoid for Join {
    type Input = Event;
    type Key = String;
    type Value = Vec<i64>;
    type Output = Json;

    fn identity(&self) -> Vec<i64> {
        Vec::new()
    }

    fn lift(&self, event: Event) -> Result<(String, Vec<i64>)> {
        Ok((event.key, vec![event.n]))
    }

    fn merge(&self, earlier: &Vec<i64>, later: &Vec<i64>) -> Result<Vec<i64>> {
        self.merges.fetch_add(1, Ordering::Relaxed);
        assert!(!later.contains(&-1), "boom");
        Ok([&earlier[..], later].concat())
    }

    fn finish(&self, key: String, window: Window, all: Vec<i64>, out: &mut Out<'_, Json>) -> Result {
        let padding = if key.starts_with("big") { "x".repeat(30_000) } else { String::new() };
        out.emit(json!({ "row": [window.start.micros() / 1_000_000, key, all], "padding": padding }))
    }
}

#[test]
fn a_monoid_reads_nothing_until_its_window_closes() {
    let monoid = Join::default();
    let merges = monoid.merges.clone();
    let mut node = Harness::monoid(monoid, 10 * SECOND);
    for n in 1..=3 {
        push(&mut node, 5, "a", n);
        node.restart().unwrap();
    }
    node.watermark(at(9)).unwrap();
    assert_eq!((merges.load(Ordering::Relaxed), node.results().len()), (0, 0));
    push(&mut node, 0, "a", 4);
    push(&mut node, 10, "a", 5);
    node.watermark(at(10)).unwrap();
    push(&mut node, 9, "a", 6);
    node.drain().unwrap();
    push(&mut node, 19, "a", 7);
    assert_eq!(column(&node, "row"), json!([[0, "a", [1, 2, 3, 4]], [10, "a", [5]]]));
    assert_eq!(node.rejects().iter().map(|reject| reject.reason).collect::<Vec<_>>(), ["late", "late"]);
}

#[test]
fn a_merge_that_panics_costs_the_record_in_memory_and_the_total_in_rocksdb() {
    let mut node = Harness::monoid(Join::default(), 10 * SECOND);
    [("a", 1), ("a", -1), ("a", 2), ("b", 1)].into_iter().for_each(|(key, n)| push(&mut node, 1, key, n));
    node.restart().unwrap();
    push(&mut node, 1, "b", -1);
    node.restart().unwrap();
    node.drain().unwrap();
    assert_eq!(column(&node, "row"), json!([[0, "a", [1, 2]]]));
    let records: Json = node.rejects().iter().map(|reject| reject.record.clone()).collect();
    assert_eq!(records, json!([{ "key": "a", "n": -1 }, { "key": "b", "window_start": at(0) }]));
}

#[test]
fn a_monoid_matches_a_model_through_restarts_while_windows_close() {
    let (mut node, mut model) = (Harness::monoid(Join::default(), 10 * SECOND), BTreeMap::<_, Vec<i64>>::new());
    for n in 0..3_000 {
        let (time, key) = (n * 7 % 30 - 10, format!("big {}", n * 13 % 211));
        push(&mut node, time, &key, n);
        model.entry((time.div_euclid(10) * 10, key)).or_default().push(n);
        if n % 700 == 699 {
            node.restart().unwrap();
        }
    }
    node.drain().unwrap();
    let mut rows: Vec<(i64, String, Vec<i64>)> = serde_json::from_value(column(&node, "row")).unwrap();
    assert!(rows.is_sorted_by_key(|row| row.0));
    rows.sort();
    assert_eq!(rows, model.into_iter().map(|((start, key), all)| (start, key, all)).collect::<Vec<_>>());
}

struct Arithmetic(i64, fn(i64, i64) -> i64);

impl Monoid for Arithmetic {
    type Input = Event;
    type Key = String;
    type Value = i64;
    type Output = Json;

    fn identity(&self) -> i64 {
        self.0
    }

    fn lift(&self, event: Event) -> Result<(String, i64)> {
        Ok((event.key, event.n))
    }

    fn merge(&self, earlier: &i64, later: &i64) -> Result<i64> {
        Ok(self.1(*earlier, *later))
    }

    fn finish(&self, _: String, _: Window, total: i64, out: &mut Out<'_, Json>) -> Result {
        out.emit(json!({ "total": total }))
    }
}

#[test]
fn each_broken_law_is_named() {
    let fault = |identity, merge| check_laws(&Arithmetic(identity, merge), &[1, 2, 5]).unwrap_err().to_string();
    check_laws(&Arithmetic(0, |a, b| a + b), &[1, 2, 5]).unwrap();
    assert!(fault(1, |a, b| a + b).contains("merging the identity with a value"));
    assert!(fault(0, |_, b| b).contains("merging a value with the identity"));
    assert!(fault(0, |a, b| (a - b).abs()).contains("not associative"));
    assert!(check_laws(&Arithmetic(0, |a, b| a + b), &[]).is_err());
}

#[test]
fn a_field_with_a_binary_form_of_its_own_reads_a_text_column() {
    #[derive(Serialize, Deserialize)]
    struct Request {
        client: std::net::IpAddr,
    }

    struct Echo;

    impl Stateless for Echo {
        type Input = Request;
        type Output = Request;

        fn process(&self, request: Request, out: &mut Out<'_, Request>) -> Result {
            out.emit(request)
        }
    }

    let (mut node, request) = (Harness::stateless(Echo), json!({ "client": "10.0.0.1" }));
    node.push(at(0), &request).unwrap();
    assert_eq!(node.results(), [request]);
}
