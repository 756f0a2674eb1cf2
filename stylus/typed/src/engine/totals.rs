//! Runs a [`Monoid`] over tumbling windows.
//!
//! Totals are merged in a table. A flush appends each to the state, and its key to a list for its window and key
//! group, and reads nothing. RocksDB folds both as it compacts. When a window closes, its lists are read one at a
//! time, so a window can exceed memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stylus::Timestamp;
use stylus::key_group::{KEY_GROUPS, KeyGroup};
use stylus::processor::{Estate, Held, See};
use stylus::reject::Reason;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus_client::limits::RECORD_BYTES;

use super::results::{Cause, Results};
use super::{Arrival, Encoding, Host, Operator, Parcel, Part, STEP_FUEL, attempt, input, pieces, show};
use crate::error::guard;
use crate::plan::Spec;
use crate::{Error, Monoid, Out, Result, Time};

const STORED: Format = Format { name: "monoid's open windows", version: 1 };
const STORED_KEY: [u8; 1] = [Part::Operator as u8];
/// What a total costs in memory, beside its key and its value.
const TOTAL_BYTES: usize = 160;
const _: () = assert!(KEY_GROUPS <= u128::BITS as usize);

/// A window's start, a key's group, and the key.
type Id = (Timestamp, KeyGroup, Vec<u8>);

struct Totals<P: Monoid> {
    monoid: Arc<P>,
    size: Duration,
    repartitions: bool,
    table: Table<P::Value>,
    /// By the start of a window, a bit for each key group that has a list in the state.
    stored: BTreeMap<Timestamp, u128>,
    results: Results,
}

struct Table<V> {
    totals: BTreeMap<Id, Total<V>>,
    bytes: usize,
}

struct Total<V> {
    value: V,
    merges: u64,
    /// Its size when it was last serialised.
    bytes: usize,
    /// The state has earlier pieces of it.
    is_stored: bool,
}

pub(crate) fn operator<P: Monoid>(monoid: Arc<P>, spec: &Spec) -> Box<dyn Operator> {
    Box::new(Totals {
        monoid,
        size: spec.window.unwrap_or_default(),
        repartitions: spec.repartitions,
        table: Table::new(),
        stored: BTreeMap::new(),
        results: Results::new(spec),
    })
}

fn state_key(part: Part, start: Timestamp, key: &[u8]) -> Vec<u8> {
    [&[part as u8][..], &start.0.to_be_bytes(), key].concat()
}

fn encode(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    match rmp_serde::to_vec_named(value)? {
        bytes if bytes.len() > RECORD_BYTES => Err(Error::reject(format!("a total has passed {RECORD_BYTES} bytes"))),
        bytes => Ok(bytes),
    }
}

fn decode<V: serde::de::DeserializeOwned>(content: &[u8]) -> Result<V> {
    match content {
        [] => Err(Error::reject("the total could not be serialised")),
        _ => rmp_serde::from_slice(content).map_err(|cause| Error::unfit("a stored total", &cause)),
    }
}

/// Always from the left, so that it does not matter how many of the first have been folded before.
fn fold<P: Monoid>(monoid: &P, contents: &[&[u8]]) -> Result<P::Value> {
    let mut values = contents.iter().map(|content| decode::<P::Value>(content));
    let first = values.next().unwrap_or_else(|| Ok(monoid.identity()))?;
    values.try_fold(first, |earlier, later| monoid.merge(&earlier, &later?))
}

/// The state's fold.
fn shorten<P: Monoid>(monoid: &P, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let contents = pieces::read(value).ok()?;
    if key.first() == Some(&(Part::Total as u8)) {
        return Some(pieces::of(&encode(&fold(monoid, &contents).ok()?).ok()?));
    }
    let mut list = Vec::new();
    BTreeSet::from_iter(contents).into_iter().for_each(|key| pieces::write(key, &mut list));
    Some(list)
}

fn quote(start: Timestamp, key: &[u8]) -> String {
    format!(r#"{{"key":{},"window_start":"{}"}}"#, Encoding::MessagePack.show(key), Time(start))
}

impl<V: serde::Serialize> Table<V> {
    fn new() -> Self {
        Self { totals: BTreeMap::new(), bytes: 0 }
    }

    fn cost(id: &Id, total: &Total<V>) -> usize {
        TOTAL_BYTES + size_of::<V>() + id.2.len() + 2 * total.bytes
    }

    fn insert(&mut self, id: Id, total: Total<V>) {
        self.bytes += Self::cost(&id, &total);
        self.totals.insert(id, total);
    }

    /// Changes nothing if it fails.
    fn add<P: Monoid<Value = V>>(&mut self, monoid: &P, start: Timestamp, key: Vec<u8>, value: V) -> Result {
        let id = (start, KeyGroup::of(&key), key);
        let Some(total) = self.totals.get_mut(&id) else {
            self.insert(id, Total { bytes: encode(&value)?.len(), value, merges: 1, is_stored: false });
            return Ok(());
        };
        let merged = monoid.merge(&total.value, &value)?;
        // A value's size is known only by serialising it, which is too slow for every record.
        if (total.merges + 1).is_power_of_two() {
            let bytes = encode(&merged)?.len();
            self.bytes = self.bytes + 2 * bytes - 2 * std::mem::replace(&mut total.bytes, bytes);
        }
        (total.value, total.merges) = (merged, total.merges + 1);
        Ok(())
    }
}

impl<P: Monoid> Totals<P> {
    /// Gives each key in the first list of the window at `start` a place in the table.
    fn load(&mut self, start: Timestamp, group: KeyGroup, state: &mut State) -> stylus::Result<()> {
        let (scope, list_key) = (Scope::Group(group), state_key(Part::TotalKeys, start, &[]));
        let list = state.get(scope, &list_key)?.ok_or_else(|| STORED.damaged("a list of keys is missing"))?;
        let keys = pieces::read(&list)?;
        state.read_ahead(keys.iter().map(|key| (scope, state_key(Part::Total, start, key))))?;
        for key in keys {
            let id = (start, group, key.to_vec());
            if let Some(total) = self.table.totals.get_mut(&id) {
                total.is_stored = true;
            } else {
                self.table.insert(id, Total { value: self.monoid.identity(), merges: 0, bytes: 0, is_stored: true });
            }
        }
        if let Some(groups) = self.stored.remove(&start).map(|it| it & !(1 << group.index())).filter(|it| *it != 0) {
            self.stored.insert(start, groups);
        }
        state.delete(scope, &list_key)
    }

    /// Emits the table's first total, and returns the cost.
    fn finish_first(&mut self, host: &mut dyn Host) -> stylus::Result<i64> {
        let Some((id, total)) = self.table.totals.pop_first() else { return Ok(0) };
        self.table.bytes -= Table::cost(&id, &total);
        let (start, group, key) = id;
        let mut stored = Vec::new();
        if total.is_stored {
            let stored_key = state_key(Part::Total, start, &key);
            stored = host.state().get(Scope::Group(group), &stored_key)?.unwrap_or_default();
            host.state().delete(Scope::Group(group), &stored_key)?;
        }
        let (contents, monoid) = (pieces::read(&stored)?, self.monoid.as_ref());
        let (cost, failure) = self.results.call(Cause::at(start), host, |results| {
            let value = monoid.merge(&fold(monoid, &contents)?, &total.value)?;
            monoid.finish(rmp_serde::from_slice(&key)?, Time(start).window(self.size), value, &mut Out::new(results))
        })?;
        failure.into_iter().for_each(|detail| host.reject_held(&quote(start, &key), &detail));
        Ok(cost)
    }
}

impl<P: Monoid> Operator for Totals<P> {
    fn take(&mut self, all: &[Arrival<'_>], outbound: &mut Vec<Parcel>, host: &mut dyn Host) -> stylus::Result<()> {
        let (mut partials, monoid) = (Table::new(), self.monoid.as_ref());
        let table = if self.repartitions { &mut partials } else { &mut self.table };
        for arrival in all {
            let start = Time(arrival.time).window(self.size).start.0;
            let outcome = attempt(host, || {
                let (key, value) = monoid.lift(input::read(arrival.input, arrival.record)?)?;
                table.add(monoid, start, input::key(&key)?, value)
            })?;
            outcome.unwrap_or_else(|detail| host.reject(arrival.row, Reason::Error, detail));
        }
        for ((time, _, key), total) in partials.totals {
            match guard(|| encode(&total.value)) {
                Ok(value) => {
                    outbound.push(Parcel { key: key.into(), time, input: 0, content: value.into(), read_at: None })
                }
                Err(error) => host.reject_held(&quote(time, &key), &error.to_string()),
            }
        }
        Ok(())
    }

    fn receive(&mut self, Parcel { key, time, content, .. }: Parcel, host: &mut dyn Host) -> stylus::Result<()> {
        let add = || self.table.add(self.monoid.as_ref(), time, key.to_vec(), decode(&content)?);
        attempt(host, add)?.unwrap_or_else(|detail| host.reject_held(&quote(time, &key), &detail));
        Ok(())
    }

    fn work(&mut self, clock: Timestamp, _: bool, host: &mut dyn Host) -> stylus::Result<bool> {
        let (mut fuel, size) = (STEP_FUEL, self.size);
        let is_closed = |(start, _): &(Timestamp, KeyGroup)| start.plus(size) <= clock;
        while fuel > 0 {
            let held = self.table.totals.keys().next().map(|(start, group, _)| (*start, *group)).filter(is_closed);
            let listed = self.stored.first_key_value().and_then(|(start, groups)| {
                KeyGroup::all().nth(groups.trailing_zeros() as usize).map(|group| (*start, group))
            });
            match (listed.filter(is_closed), held) {
                (Some(list), _) if held.is_none_or(|held| list <= held) => self.load(list.0, list.1, host.state())?,
                (_, Some(_)) => fuel -= self.finish_first(host)?,
                (_, None) => return Ok(true),
            }
        }
        Ok(false)
    }

    fn show(&self, state: &State, see: &mut See<'_>) -> stylus::Result<()> {
        show::scan(state, Part::Total, |key, stored| {
            let (start, key) = key.split_first_chunk().ok_or_else(|| STORED.damaged("a total's key is cut short"))?;
            let (start, contents) = (Timestamp(i64::from_be_bytes(*start)), pieces::read(stored)?);
            let total = guard(|| encode(&fold(self.monoid.as_ref(), &contents)?));
            let total =
                total.map_or_else(|error| error.to_string().into(), |it| show::value(Encoding::MessagePack, &it));
            let (start, end) = (show::time(start), show::time(start.plus(self.size)));
            let value = serde_json::json!({ "window_start": start, "window_end": end, "total": total });
            see(Held::new("window", show::value(Encoding::MessagePack, key), value))
        })
    }

    fn restore(&mut self, state: &State) -> stylus::Result<()> {
        let monoid = self.monoid.clone();
        state.fold_with(Box::new(move |key, value| shorten(monoid.as_ref(), key, value)));
        self.stored = state.get(Scope::Shard, &STORED_KEY)?.map_or(Ok(BTreeMap::new()), |it| STORED.decode(&it))?;
        Ok(())
    }

    fn flush(&mut self, state: &mut State) -> stylus::Result<()> {
        let (mut appends, mut lists) = (Vec::new(), BTreeMap::<_, Vec<u8>>::new());
        for ((start, group, key), total) in std::mem::replace(&mut self.table, Table::new()).totals {
            pieces::write(&key, lists.entry((start, group)).or_default());
            if total.merges > 0 {
                // Nothing can be rejected between steps. A piece with no content rejects the total when it is read.
                let value = guard(|| Ok(rmp_serde::to_vec_named(&total.value)?)).unwrap_or_default();
                appends.push((Scope::Group(group), state_key(Part::Total, start, &key), pieces::of(&value)));
            }
        }
        for ((start, group), list) in lists {
            *self.stored.entry(start).or_default() |= 1 << group.index();
            appends.push((Scope::Group(group), state_key(Part::TotalKeys, start, &[]), list));
        }
        state.append(appends)?;
        state.put(Scope::Shard, &STORED_KEY, STORED.encode(&self.stored)?)
    }

    fn inherit(&mut self, estate: &Estate<'_>, _: &mut State) -> stylus::Result<()> {
        let Some(bytes) = estate.state.get(Scope::Shard, &STORED_KEY)? else { return Ok(()) };
        let (old, taken): (BTreeMap<Timestamp, u128>, _) = (STORED.decode(&bytes)?, estate.bits());
        for (start, groups) in old.into_iter().filter(|(_, groups)| groups & taken != 0) {
            *self.stored.entry(start).or_default() |= groups & taken;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.table.bytes
    }
}
