//! State and timers by key, for logic in any language.
//!
//! Records wait in a queue until the watermark reaches them, and a key with a deadline has a **wake** there. Items
//! leave it as **events**, a batch at a time. An event moves its key's time on, which fires the key's timers up to
//! there and may expire its state, and then delivers its record. So what a key sees does not depend on where
//! batches and steps end.

use std::time::Duration;

use bytes::Bytes;
use stylus::Timestamp;
use stylus::processor::Estate;
use stylus::reject::Reason;

use super::entry::{Entries, Slot};
use super::queue::{Item, Place, Queue};
use super::results::{Cause, Results};
use super::{Arrival, Encoding, Host, Operator, Parcel, ReadAt, STEP_FUEL};
use crate::error::guard;
use crate::plan::Spec;
use crate::{Result, State, Time};

const BATCH_EVENTS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// The state of a batch's keys is loaded at once, and its size is known only then. So a step's first batch is
/// small, and each is sized by the one before to have about this much.
const BATCH_STATE_BYTES: usize = 4 << 20;
const FIRST_BATCH_EVENTS: usize = 16;
const BATCH_GROWTH: usize = 8;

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
    read_at: Option<ReadAt>,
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
        for (done, event @ Event { slot, until, record, .. }) in events.iter().enumerate() {
            while let Some(timer) = self.slots[*slot].entry.timers.first().copied().filter(|timer| timer <= until) {
                if *self.fuel <= 0 {
                    return Ok(done);
                }
                // Before the call, so that a timer that fails is gone too.
                self.slots[*slot].entry.set_timer(timer, false);
                self.call(event, Some(timer), logic, host)?;
            }
            self.slots[*slot].entry.expire(self.ttl, *until);
            if record.is_some() {
                if *self.fuel <= 0 {
                    return Ok(done);
                }
                self.call(event, None, logic, host)?;
            }
        }
        Ok(events.len())
    }

    /// With no `timer`, the call is for the event's record.
    fn call(
        &mut self,
        event: &Event,
        timer: Option<Timestamp>,
        logic: &mut dyn Logic,
        host: &mut dyn Host,
    ) -> stylus::Result<()> {
        let Slot { key, entry, .. } = &mut self.slots[event.slot];
        let (time, record) = (timer.unwrap_or(event.time), event.record_unless(timer));
        let (cost, failure) = self.results.call(Cause::at(time), host, |results| {
            let mut state = State::new(entry, time, record.is_none());
            logic.call(key, record, &mut state, results)?;
            state.commit()
        })?;
        *self.fuel -= cost;
        failure.into_iter().for_each(|detail| event.reject(timer, key, logic.encoding(), &detail, host));
        Ok(())
    }
}

impl Event {
    fn record_unless(&self, timer: Option<Timestamp>) -> Option<(usize, &[u8])> {
        self.record.as_ref().filter(|_| timer.is_none()).map(|(input, record)| (*input, &record[..]))
    }

    /// Rejects a `timer` that it fired, or else its record.
    pub(crate) fn reject(&self, timer: Option<Timestamp>, key: &[u8], of: Encoding, detail: &str, host: &mut dyn Host) {
        match self.record_unless(timer) {
            Some((input, record)) => host.reject_read(input, self.read_at, &of.show(record), detail),
            None => {
                let time = Time(timer.unwrap_or(self.time));
                host.reject_held(&format!(r#"{{"key":{},"timer":"{time}"}}"#, of.show(key)), detail);
            }
        }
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

    fn next_batch(&mut self, clock: Timestamp, most: usize, host: &mut dyn Host) -> stylus::Result<Vec<(Place, Item)>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < most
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
        let event = |((place, Item { time, record, read_at, .. }), slot): ((Place, Item), usize)| {
            let entry = &self.entries.slots[slot].entry;
            let until = match time {
                _ if record.is_some() => place.time,
                _ if entry.wake != Some(place) => return None,
                Some(settled) => settled,
                // A drain goes as far as the key's last timer, and expires nothing.
                None if self.queue.is_closing() => entry.timers.last().copied().unwrap_or(Timestamp::MIN),
                None => place.time,
            };
            Some((place, Event { slot, until, time: time.unwrap_or(until), record, read_at }))
        };
        Ok(items.into_iter().zip(slots).filter_map(event).unzip())
    }

    /// Returns the size of the state that the items' keys have, before or after.
    fn run(&mut self, items: Vec<(Place, Item)>, fuel: &mut i64, host: &mut dyn Host) -> stylus::Result<usize> {
        let (places, events) = self.events(items, host)?;
        let mut touched: Vec<_> = events.iter().map(|event| event.slot).collect();
        touched.sort_unstable();
        touched.dedup();
        let Entries { slots, bytes, .. } = &mut self.entries;
        let before = touched.iter().map(|&slot| slots[slot].entry.bytes()).sum::<usize>();
        *bytes -= before;
        let others = *bytes;

        let mut batch = Batch { events: &events, slots, ttl: self.ttl, fuel, results: &mut self.results };
        let done = match self.logic.run_together(&mut batch, host)? {
            Some(done) => done,
            None => batch.run(self.logic.as_mut(), host)?,
        };

        for (index, (place, Event { slot, time, record, read_at, .. })) in places.into_iter().zip(events).enumerate() {
            if index >= done {
                self.queue.put_back(place, Item { key: slots[slot].key.clone(), time: Some(time), record, read_at });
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
                entry.wake = Some(self.queue.push(deadline, Item::wake(key.clone())));
            }
        }
        Ok(before.max(*bytes - others))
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
                read_at: host.read_at(row),
            });
            match parcel {
                Ok(parcel) if self.repartitions => outbound.push(parcel),
                Ok(parcel) => self.receive(parcel, host)?,
                Err(error) => host.reject(row, Reason::Error, error.to_string()),
            }
        }
        Ok(())
    }

    fn receive(
        &mut self,
        Parcel { key, time, input, content, read_at }: Parcel,
        _: &mut dyn Host,
    ) -> stylus::Result<()> {
        let due = if self.is_in_time_order { time } else { Timestamp::MIN };
        self.queue.push(due, Item { key, time: Some(time), record: Some((input, content)), read_at });
        Ok(())
    }

    fn work(&mut self, clock: Timestamp, draining: bool, host: &mut dyn Host) -> stylus::Result<bool> {
        let (mut fuel, mut most) = (STEP_FUEL, FIRST_BATCH_EVENTS);
        while fuel > 0 {
            let (items, held) = (self.next_batch(clock, most, host)?, self.entries.bytes);
            if !items.is_empty() {
                // Wakes that make no call cost something too.
                let least = items.len();
                let fitting = least * BATCH_STATE_BYTES / self.run(items, &mut fuel, host)?.max(1);
                most = fitting.clamp(1, BATCH_EVENTS.min(most * BATCH_GROWTH));
                fuel -= least as i64 + self.entries.bytes.saturating_sub(held) as i64;
            } else if draining && !self.queue.is_closing() {
                self.queue.set_closing(true);
            } else {
                self.queue.set_closing(false);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn show(&self, state: &stylus::state::State, see: &mut stylus::processor::See<'_>) -> stylus::Result<()> {
        super::show::keyed(self.logic.encoding(), state, see)
    }

    fn restore(&mut self, state: &stylus::state::State) -> stylus::Result<()> {
        self.logic.start()?;
        self.queue.restore(state)
    }

    fn flush(&mut self, state: &mut stylus::state::State) -> stylus::Result<()> {
        self.entries.flush(state)?;
        self.queue.flush(state)
    }

    fn inherit(&mut self, estate: &Estate<'_>, state: &mut stylus::state::State) -> stylus::Result<()> {
        self.queue.inherit(estate, state)
    }

    fn memory_bytes(&self) -> usize {
        self.entries.bytes + self.queue.memory_bytes()
    }
}
