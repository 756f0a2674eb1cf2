//! Runs a Python script. State stays here: a request lends the worker that of its keys, and the reply returns it.
//!
//! Calls go a batch at a time. If anything is amiss with a batch, none of it counts and its calls are made again one
//! by one, which finds the record at fault. Both ways must give the same, as a repeat may take the other.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use stylus::Timestamp;
use stylus::reject::Reason;

use super::worker::{KeyState, Reply, Worker};
use super::{Batch, DEATHS};
use crate::engine::entry::Entry;
use crate::engine::keyed::{self, Keyed, Logic};
use crate::engine::results::{Cause, Results};
use crate::engine::{Arrival, Encoding, Host, Operator, Parcel, input, json};
use crate::plan::Spec;
use crate::{Error, Result, State};

/// The one cell of a key's entry, which holds `context.state` as JSON.
const CELL: &[u8] = b"p";
/// A stateless worker answers once it has this much in results, and is sent the rest of its batch again.
const ANSWER_FUEL: i64 = 8 << 20;
/// Keys that together have more state than this are lent one at a time.
const LENT_BYTES: usize = 16 << 20;

/// A node's `python`.
#[derive(Clone, Debug)]
pub struct Python {
    /// The script's file.
    pub path: PathBuf,
    /// Its text when the pipeline file was read. A worker that is restarted must not run a later edit.
    pub source: String,
    /// A path, or a name on the `PATH`.
    pub interpreter: PathBuf,
    /// Where it runs.
    pub folder: PathBuf,
    /// A JSON object.
    pub params: serde_json::Value,
    /// For each input, the columns of its key. Empty for a stateless script.
    pub key_by: Vec<Vec<String>>,
    /// The longest that one call may take.
    pub timeout: Duration,
    /// What a stateless script is sent at once.
    pub batch: Batch,
}

struct Mapper {
    worker: Worker,
    batch: Batch,
    results: Results,
}

struct Script {
    worker: Worker,
    key_by: Vec<Vec<String>>,
}

/// A request being written.
#[derive(Default)]
struct Request {
    keys: Vec<u8>,
    events: Vec<u8>,
}

pub(crate) fn operator(script: Python, spec: &Spec) -> Box<dyn Operator> {
    let (batch, key_by) = (script.batch, script.key_by.clone());
    let worker = Worker::new(script, spec);
    if key_by.is_empty() {
        return Box::new(Mapper { worker, batch, results: Results::new(spec) });
    }
    Box::new(Keyed::new(Box::new(Script { worker, key_by }), spec))
}

// Writing to memory cannot fail.
impl Request {
    fn key(&mut self, key: &[u8], entry: &Entry, firing: Option<Timestamp>) {
        let timers: Vec<_> = firing.iter().chain(&entry.timers).collect();
        let state = (entry.get(CELL).map(String::from_utf8_lossy), timers, entry.touched);
        [b",[", key].into_iter().for_each(|part| self.keys.extend_from_slice(part));
        // The list goes on from the key.
        let bracket = self.keys.len();
        let _ = serde_json::to_writer(&mut self.keys, &state);
        self.keys[bracket] = b',';
    }

    fn event(&mut self, key: usize, until: Timestamp, time: Timestamp, record: Option<(usize, &[u8])>) {
        let (input, record) = record.unwrap_or((0, b"null"));
        self.events.push(b',');
        let _ = serde_json::to_writer(&mut self.events, &(key, until, time, input));
        // The list goes on with the record.
        self.events.pop();
        self.events.push(b',');
        self.events.extend_from_slice(record);
        self.events.push(b']');
    }

    fn finish(self, fuel: i64, ttl: Option<Duration>) -> Vec<u8> {
        let head = format!("[{fuel},{},[", ttl.map_or("null".into(), |ttl| ttl.as_micros().to_string()));
        let (keys, events) = (self.keys.get(1..).unwrap_or_default(), self.events.get(1..).unwrap_or_default());
        [head.as_bytes(), keys, b"],[", events, b"]]\n"].concat()
    }

    fn of(arrivals: &[Arrival<'_>]) -> Vec<u8> {
        let mut request = Self::default();
        arrivals.iter().for_each(|it| request.event(0, Timestamp::MIN, it.time, Some((it.input, it.record))));
        request.finish(ANSWER_FUEL, None)
    }
}

/// Holds the results of one call, each of which follows the name of its output.
fn hold(emitted: &[String], results: &mut Results) -> Result {
    emitted.as_chunks().0.iter().try_for_each(|[output, text]| results.add_text(output, text.as_bytes()))
}

/// Sends a request for one call, and holds its results. Gives the state of its key, if it has one.
fn call_alone(worker: &mut Worker, request: &[u8], results: &mut Results) -> Result<Option<KeyState>> {
    let mut reply = worker.ask(request)?;
    for _ in 1..DEATHS {
        if reply.is_err() {
            reply = worker.ask(request)?;
        }
    }
    let Reply { abandoned, calls, mut keys, .. } = reply.map_err(Error::reject)?;
    abandoned.map_or(Ok(()), |detail| Err(Error::outage(detail)))?;
    for (_, _, error, emitted) in calls {
        error.map_or(Ok(()), |detail| Err(Error::reject(detail)))?;
        hold(&emitted, results)?;
    }
    Ok(keys.pop())
}

/// Sends a request for many calls, and holds their results. None if they must be made one by one. `cause` is given
/// the index of an event, and any timer.
fn call_together(
    worker: &mut Worker,
    request: &[u8],
    results: &mut Results,
    cause: impl Fn(usize, Option<Timestamp>) -> Option<Cause>,
) -> stylus::Result<Option<Reply>> {
    let reply = worker.ask(request).map_err(|fatal| stylus::Error::Failed(fatal.to_string()))?;
    results.clear();
    let hold_all = |reply: Reply| {
        for (event, timer, _, emitted) in &reply.calls {
            results.begin(cause(*event, *timer)?);
            hold(emitted, results).ok()?;
        }
        Some(reply)
    };
    Ok(reply.ok().filter(|reply| reply.abandoned.is_none()).and_then(hold_all))
}

impl Mapper {
    /// Makes the calls for at least the first of `batch`, and returns for how many.
    fn map(&mut self, batch: &[Arrival<'_>], host: &mut dyn Host) -> stylus::Result<usize> {
        let Self { worker, results, .. } = self;
        let cause = |event, _| batch.get(event).map(Cause::of);
        let reply = call_together(worker, &Request::of(batch), results, cause)?;
        let Some(reply) = reply.filter(|reply| (1..=batch.len()).contains(&reply.done)) else {
            for arrival in batch {
                let request = Request::of(&[*arrival]);
                results.map(arrival, host, |results| call_alone(worker, &request, results).map(drop))?;
            }
            return Ok(batch.len());
        };
        results.commit(host)?;
        for (event, _, error, _) in reply.calls {
            error.into_iter().for_each(|detail| host.reject(batch[event].row, Reason::Error, detail));
        }
        Ok(reply.done)
    }
}

impl Operator for Mapper {
    fn take(&mut self, all: &[Arrival<'_>], _: &mut Vec<Parcel>, host: &mut dyn Host) -> stylus::Result<()> {
        for mut batch in self.batch.cut(all) {
            while !batch.is_empty() {
                batch = &batch[self.map(batch, host)?..];
            }
        }
        Ok(())
    }

    fn restore(&mut self, _: &stylus::state::State) -> stylus::Result<()> {
        self.worker.start().map_err(stylus::Error::Refused)
    }
}

impl Logic for Script {
    fn encoding(&self) -> Encoding {
        Encoding::Json
    }

    fn start(&mut self) -> stylus::Result<()> {
        self.worker.start().map_err(stylus::Error::Refused)
    }

    /// One column's value, or a list of those of several.
    fn key(&self, arrival: &Arrival<'_>) -> Result<Vec<u8>> {
        let value = |column: &String| {
            let written = json::field(arrival.record, column)?.unwrap_or(b"null");
            // Python takes the two zeros for one key, as SQL does.
            Ok(if written == b"-0.0" { &written[1..] } else { written })
        };
        let values = self.key_by[arrival.input].iter().map(value).collect::<Result<Vec<_>>>()?;
        input::check_key(match values[..] {
            [only] => only.to_vec(),
            _ => [&b"["[..], &values.join(&b','), b"]"].concat(),
        })
    }

    fn call(&mut self, key: &[u8], record: Option<(usize, &[u8])>, state: &mut State<'_>, to: &mut Results) -> Result {
        let (mut request, time) = (Request::default(), state.time().0);
        let firing = record.is_none().then_some(time);
        request.key(key, state.entry, firing);
        request.event(0, firing.unwrap_or(Timestamp::MIN), time, record);
        let after = call_alone(&mut self.worker, &request.finish(i64::MAX, None), to)?;
        let (text, timers, _) = after.ok_or_else(|| Error::fatal("Python did not return a key's state"))?;
        state.change(CELL.into(), text.map(Bytes::from));
        // From the last, so that the others need not move.
        while let Some(&timer) = state.entry.timers.last() {
            state.change_timer(timer, false);
        }
        timers.into_iter().for_each(|timer| state.change_timer(timer, true));
        Ok(())
    }

    fn run_together(&mut self, batch: &mut keyed::Batch<'_>, host: &mut dyn Host) -> stylus::Result<Option<usize>> {
        let (events, mut request) = (batch.events, Request::default());
        let (mut numbers, mut lent) = (HashMap::default(), Vec::new());
        for event in events {
            let number = *numbers.entry(event.slot).or_insert_with(|| {
                request.key(&batch.slots[event.slot].key, &batch.slots[event.slot].entry, None);
                lent.push(event.slot);
                lent.len() - 1
            });
            if request.keys.len() > LENT_BYTES {
                return Ok(None);
            }
            request.event(number, event.until, event.time, event.record.as_ref().map(|(from, it)| (*from, &it[..])));
        }
        let cause =
            |event, timer: Option<_>| events.get(event).map(|it: &keyed::Event| Cause::at(timer.unwrap_or(it.time)));
        let reply = call_together(&mut self.worker, &request.finish(*batch.fuel, batch.ttl), batch.results, cause)?;
        let Some(reply) = reply.filter(|reply| reply.keys.len() == lent.len()) else { return Ok(None) };

        batch.results.commit(host)?;
        for (event, timer, error, _) in reply.calls {
            let (Some(detail), event) = (error, &events[event]) else { continue };
            event.reject(timer, &batch.slots[event.slot].key, Encoding::Json, &detail, host);
        }
        for (slot, (text, timers, touched)) in lent.into_iter().zip(reply.keys) {
            let entry = &mut batch.slots[slot].entry;
            entry.set(CELL.into(), text.map(Bytes::from));
            (entry.timers, entry.touched) = (timers, touched);
        }
        *batch.fuel = reply.fuel;
        Ok(Some(reply.done))
    }
}
