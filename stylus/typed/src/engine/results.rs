//! Holds results back until the call that made them has succeeded, and checks each as it comes.

use std::ops::Range;

use stylus::Timestamp;
use stylus::reject::Reason;
use stylus_client::limits::RECORD_BYTES;

use super::{Arrival, CALL_FUEL, Host, attempt, json};
use crate::plan::{Outlet, Spec};
use crate::{Error, Result, Time};

/// The most that one call may emit.
pub(crate) const CALL_BYTES: usize = 32 << 20;

pub(crate) struct Results {
    outputs: Vec<Outlet>,
    cause: Cause,
    /// Where this call's results begin in `bytes`.
    start: usize,
    bytes: Vec<u8>,
    held: Vec<Held>,
}

/// The record, timer or window for which a call is made.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    time: Timestamp,
    /// For a record that is being processed, its row and the watermark there.
    row: Option<(usize, Timestamp)>,
}

struct Held {
    output: usize,
    place: Range<usize>,
    row: Option<usize>,
    behind: Option<Timestamp>,
}

impl Cause {
    pub(crate) fn at(time: Timestamp) -> Self {
        Self { time, row: None }
    }

    pub(crate) fn of(arrival: &Arrival<'_>) -> Self {
        Self { time: arrival.time, row: Some((arrival.row, arrival.watermark)) }
    }
}

impl Results {
    pub(crate) fn new(spec: &Spec) -> Self {
        let (outputs, cause) = (spec.outputs.clone(), Cause::at(Timestamp::MIN));
        Self { outputs, cause, start: 0, bytes: Vec::new(), held: Vec::new() }
    }

    /// Drops what is held.
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.held.clear();
    }

    /// The results that follow are of another call.
    pub(crate) fn begin(&mut self, cause: Cause) {
        (self.cause, self.start) = (cause, self.bytes.len());
    }

    /// Holds what `write` appends, for the output called `name`.
    pub(crate) fn add(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> Result) -> Result {
        let start = self.bytes.len();
        let held = write(&mut self.bytes).and_then(|()| self.check(name, start));
        self.held.push(held.inspect_err(|_| self.bytes.truncate(start))?);
        Ok(())
    }

    /// The same for text from another process, which may be anything.
    pub(crate) fn add_text(&mut self, name: &str, text: &[u8]) -> Result {
        json::field(text, "")?;
        self.add(name, |bytes| {
            bytes.extend_from_slice(text.trim_ascii());
            Ok(())
        })
    }

    fn check(&self, name: &str, start: usize) -> Result<Held> {
        let (result, Cause { time: cause, row }) = (&self.bytes[start..], self.cause);
        let Some(output) = self.outputs.iter().position(|output| output.name == name) else {
            return Err(Error::reject(format!("the node has no output `{name}`; declare it under `outputs`")));
        };
        if !result.starts_with(b"{") {
            return Err(json::not_an_object());
        } else if result.len() > RECORD_BYTES {
            let bytes = result.len();
            return Err(Error::reject(format!("a result has {bytes} bytes, and a record may have {RECORD_BYTES}")));
        } else if self.bytes.len() - self.start > CALL_BYTES {
            return Err(Error::reject(format!("the results of one call have passed {} MiB", CALL_BYTES >> 20)));
        }
        let mut behind = None;
        if let Outlet { time: Some(column), lateness, .. } = &self.outputs[output] {
            let time = json::time(result, column)?;
            // Whether readers found it late would depend on where the steps happened to end.
            if time < cause.minus(*lateness) {
                return Err(Error::reject(format!(
                    "a result made at {} has `{}` = {}; give the output a `lateness` of at least {}",
                    Time(cause),
                    column.name,
                    Time(time),
                    humantime::format_duration(cause.since(time))
                )));
            }
            behind = row.map(|(_, watermark)| watermark.minus(*lateness)).filter(|watermark| time < *watermark);
        }
        Ok(Held { output, place: start..self.bytes.len(), row: row.map(|(row, _)| row), behind })
    }

    /// Emits what is held.
    pub(crate) fn commit(&mut self, host: &mut dyn Host) -> stylus::Result<()> {
        for Held { output, place, row, behind } in self.held.drain(..) {
            host.emit(output, &self.bytes[place], row, behind)?;
        }
        self.bytes.clear();
        Ok(())
    }

    /// Makes a call, and emits its results unless it fails. Gives its cost in fuel, and the detail of a failure.
    pub(crate) fn call(
        &mut self,
        cause: Cause,
        host: &mut dyn Host,
        mut call: impl FnMut(&mut Self) -> Result,
    ) -> stylus::Result<(i64, Option<String>)> {
        let outcome = attempt(host, || {
            self.clear();
            self.begin(cause);
            call(self)
        })?;
        if outcome.is_err() {
            self.clear();
        }
        let cost = CALL_FUEL + self.bytes.len() as i64;
        self.commit(host)?;
        Ok((cost, outcome.err()))
    }

    /// Makes a stateless call for `arrival`, which is rejected if that fails.
    pub(crate) fn map(
        &mut self,
        arrival: &Arrival<'_>,
        host: &mut dyn Host,
        call: impl FnMut(&mut Self) -> Result,
    ) -> stylus::Result<()> {
        if let (_, Some(detail)) = self.call(Cause::of(arrival), host, call)? {
            host.reject(arrival.row, Reason::Error, detail);
        }
        Ok(())
    }
}
