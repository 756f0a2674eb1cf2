//! State and timers by key, for logic in any language.
//!
//! Records wait in a queue until the watermark reaches them, and a key with a deadline has a **wake** there. Items
//! leave it as **events**, a batch at a time. An event moves its key's time on, which fires the key's timers up to
//! there and may expire its state, and then delivers its record. So what a key sees does not depend on where
//! batches and steps end.

use std::time::Duration;

use bytes::Bytes;
use stylus::Timestamp;
use stylus::reject::Reason;

use super::entry::{Entries, Slot};
use super::queue::{Item, Place, Queue};
use super::results::{Cause, Results};
use super::{Arrival, Encoding, Host, Operator, Parcel, STEP_FUEL};
use crate::error::guard;
use crate::plan::Spec;
use crate::{Result, State, Time};

const BATCH_EVENTS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// A user's code for one call.
pub(crate) trait Logic: Send {
    fn encoding(&self) -> Encoding {
        Encoding::MessagePack
    }

    fn start(&mut self) -> stylus::Result<()> {
        Ok(())
    }

    fn key(&self, arrival: &Arrival<'_>) -> Result<Vec<u8>>;

    /// With no record, which comes with the index of its input, the call is for a timer.
    fn call(&mut self, key: &[u8], record: Option<(usize, &[u8])>, state: &mut State<'_>, to: &mut Results) -> Result;

    /// Does just what [`Batch::run`] would, but faster. None if it has not, and has changed nothing.
    fn run_together(&mut self, _batch: &mut Batch<'_>, _host: &mut dyn Host) -> stylus::Result<Option<usize>> {
        Ok(None)
    }
}

pub(crate) struct Keyed {
    logic: Box<dyn Logic>,
    repartitions: bool,
    is_in_time_order: bool,
    ttl: Option<Duration>,
    queue: Queue,
    entries: Entries,
    results: Results,
}

pub(crate) struct Event {
    pub(crate) slot: usize,
    /// The time that the key is moved on to.
    pub(crate) until: Timestamp,
    /// The record's event time.
    pub(crate) time: Timestamp,
    pub(crate) record: Option<(usize, Bytes)>,
}

pub(crate) struct Batch<'a> {
    pub(crate) events: &'a [Event],
    pub(crate) slots: &'a mut [Slot],
    pub(crate) ttl: Option<Duration>,
    /// No call begins once this is used up.
    pub(crate) fuel: &'a mut i64,
    pub(crate) results: &'a mut Results,
}

impl Batch<'_> {
    /// Makes the calls one by one, and returns the number of events that were finished.
    fn run(&mut self, logic: &mut dyn Logic, host: &mut dyn Host) -> stylus::Result<usize> {
        let events = self.events;
        for (done, Event { slot, until, time, record }) in events.iter().enumerate() {
            while let Some(timer) = self.slots[*slot].entry.timers.first().copied().filter(|timer| timer <= until) {
                if *self.fuel <= 0 {
                    return Ok(done);
                }
                // Before the call, so that a timer that fails is gone too.
                self.slots[*slot].entry.set_timer(timer, false);
                self.call(*slot, timer, None, logic, host)?;
            }
            self.slots[*slot].entry.expire(self.ttl, *until);
            if let Some((input, record)) = record {
                if *self.fuel <= 0 {
                    return Ok(done);
                }
                self.call(*slot, *time, Some((*input, record)), logic, host)?;
            }
        }
        Ok(events.len())
    }

    fn call(
        &mut self,
        slot: usize,
        time: Timestamp,
        record: Option<(usize, &[u8])>,
        logic: &mut dyn Logic,
        host: &mut dyn Host,
    ) -> stylus::Result<()> {
        let Slot { key, entry, .. } = &mut self.slots[slot];
        let (cost, failure) = self.results.call(Cause::at(time), host, |results| {
            let mut state = State::new(entry, time, record.is_none());
            logic.call(key, record, &mut state, results)?;
            state.commit()
        })?;
        *self.fuel -= cost;
        if let Some(detail) = failure {
            host.reject_held(&quote(logic.encoding(), key, time, record.map(|(_, record)| record)), &detail);
        }
        Ok(())
    }
}

/// What a reject shows of a record, or of a timer.
pub(crate) fn quote(encoding: Encoding, key: &[u8], time: Timestamp, record: Option<&[u8]>) -> String {
    match record {
        Some(record) => encoding.show(record),
        None => format!(r#"{{"key":{},"timer":"{}"}}"#, encoding.show(key), Time(time)),
    }
}

impl Keyed {
    pub(crate) fn new(logic: Box<dyn Logic>, spec: &Spec) -> Self {
        Self {
            logic,
            repartitions: spec.repartitions,
            is_in_time_order: spec.is_in_time_order,
            ttl: spec.ttl,
            queue: Queue::default(),
            entries: Entries::default(),
            results: Results::new(spec),
        }
    }

    fn next_batch(&mut self, clock: Timestamp, host: &mut dyn Host) -> stylus::Result<Vec<(Place, Item)>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < BATCH_EVENTS
            && bytes < BATCH_BYTES
            && let Some((place, item)) = self.queue.pop(clock, host.state())?
        {
            bytes += item.record.as_ref().map_or(0, |(_, record)| record.len());
            items.push((place, item));
        }
        Ok(items)
    }

    /// The events for `items`, each with its place. Stale wakes give none.
    fn events(&mut self, items: Vec<(Place, Item)>, host: &mut dyn Host) -> stylus::Result<(Vec<Place>, Vec<Event>)> {
        let slots = self.entries.load(items.iter().map(|(_, item)| &item.key), host.state())?;
        let event = |((place, Item { time, record, .. }), slot): ((Place, Item), usize)| {
            let entry = &self.entries.slots[slot].entry;
            let until = match time {
                _ if record.is_some() => place.time,
                _ if entry.wake != Some(place) => return None,
                Some(settled) => settled,
                // A drain goes as far as the key's last timer, and expires nothing.
                None if self.queue.is_closing() => entry.timers.last().copied().unwrap_or(Timestamp::MIN),
                None => place.time,
            };
            Some((place, Event { slot, until, time: time.unwrap_or(until), record }))
        };
        Ok(items.into_iter().zip(slots).filter_map(event).unzip())
    }

    fn run(&mut self, items: Vec<(Place, Item)>, fuel: &mut i64, host: &mut dyn Host) -> stylus::Result<()> {
        let (places, events) = self.events(items, host)?;
        let mut touched: Vec<_> = events.iter().map(|event| event.slot).collect();
        touched.sort_unstable();
        touched.dedup();
        let Entries { slots, bytes, .. } = &mut self.entries;
        *bytes -= touched.iter().map(|&slot| slots[slot].entry.bytes()).sum::<usize>();

        let mut batch = Batch { events: &events, slots, ttl: self.ttl, fuel, results: &mut self.results };
        let done = match self.logic.run_together(&mut batch, host)? {
            Some(done) => done,
            None => batch.run(self.logic.as_mut(), host)?,
        };

        for (index, (place, Event { slot, time, record, .. })) in places.into_iter().zip(events).enumerate() {
            if index >= done {
                self.queue.put_back(place, Item { key: slots[slot].key.clone(), time: Some(time), record });
            } else if record.is_none() {
                slots[slot].entry.wake = None;
            }
        }
        for slot in touched {
            let Slot { key, entry, is_changed, .. } = &mut slots[slot];
            *is_changed = true;
            *bytes += entry.bytes();
            if let Some(deadline) = entry.deadline(self.ttl)
                && entry.wake.is_none_or(|wake| deadline < wake.time)
            {
                entry.wake = Some(self.queue.push(deadline, Item { key: key.clone(), time: None, record: None }));
            }
        }
        Ok(())
    }
}

impl Operator for Keyed {
    fn take(&mut self, all: &[Arrival<'_>], outbound: &mut Vec<Parcel>, host: &mut dyn Host) -> stylus::Result<()> {
        for arrival @ &Arrival { row, input, time, record, .. } in all {
            let parcel = guard(|| self.logic.key(arrival)).map(|key| Parcel {
                key: Bytes::copy_from_slice(&key),
                time,
                input,
                content: Bytes::copy_from_slice(record),
            });
            match parcel {
                Ok(parcel) if self.repartitions => outbound.push(parcel),
                Ok(parcel) => self.receive(parcel, host),
                Err(error) => host.reject(row, Reason::Error, error.to_string()),
            }
        }
        Ok(())
    }

    fn receive(&mut self, Parcel { key, time, input, content }: Parcel, _: &mut dyn Host) {
        let due = if self.is_in_time_order { time } else { Timestamp::MIN };
        self.queue.push(due, Item { key, time: Some(time), record: Some((input, content)) });
    }

    fn work(&mut self, clock: Timestamp, draining: bool, host: &mut dyn Host) -> stylus::Result<bool> {
        let mut fuel = STEP_FUEL;
        while fuel > 0 {
            let (items, held) = (self.next_batch(clock, host)?, self.entries.bytes);
            if !items.is_empty() {
                // Wakes that make no call cost something too.
                let least = items.len() as i64;
                self.run(items, &mut fuel, host)?;
                fuel -= least + self.entries.bytes.saturating_sub(held) as i64;
            } else if draining && !self.queue.is_closing() {
                self.queue.set_closing(true);
            } else {
                self.queue.set_closing(false);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn restore(&mut self, state: &stylus::state::State) -> stylus::Result<()> {
        self.logic.start()?;
        self.queue.restore(state)
    }

    fn flush(&mut self, state: &mut stylus::state::State) -> stylus::Result<()> {
        self.entries.flush(state)?;
        self.queue.flush(state)
    }

    fn memory_bytes(&self) -> usize {
        self.entries.bytes + self.queue.memory_bytes()
    }
}
