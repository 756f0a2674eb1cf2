//! A user's keys and state as JSON, for `stylus state`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stylus::key_group::KeyGroup;
use stylus::processor::{Held, See};
use stylus::state::{Scope, State};
use stylus::{Result, Timestamp};

use super::entry::Entry;
use super::{Encoding, Part, queue};
use crate::Time;

/// MessagePack, whose maps may have keys that JSON's may not.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Loose {
    Plain(Value),
    List(Vec<Loose>),
    Named(BTreeMap<String, Loose>),
    Numbered(BTreeMap<i64, Loose>),
}

/// What JSON cannot hold is shown in hex.
pub(super) fn value(encoding: Encoding, bytes: &[u8]) -> Value {
    let value = match encoding {
        Encoding::Json => serde_json::from_slice(bytes).ok(),
        Encoding::MessagePack => {
            rmp_serde::from_slice::<Loose>(bytes).ok().and_then(|it| serde_json::to_value(it).ok())
        }
    };
    value.unwrap_or_else(|| bytes.iter().fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}")).into())
}

pub(super) fn time(time: Timestamp) -> Value {
    Time(time).to_string().into()
}

/// Gives `visit` each key of `part`, without that byte, and its value.
pub(super) fn scan(state: &State, part: Part, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let mut pairs = KeyGroup::all().flat_map(|group| state.scan(Scope::Group(group), &[part as u8]));
    pairs.try_for_each(|pair| pair.and_then(|(key, value)| visit(&key[1..], &value)))
}

/// Each key's state and timers, and then each record that waits for the watermark.
pub(super) fn keyed(encoding: Encoding, state: &State, see: &mut See<'_>) -> Result<()> {
    scan(state, Part::Entry, |key, stored| {
        let entry = Entry::decode(stored)?;
        let timers: Vec<_> = entry.timers.iter().copied().map(time).collect();
        see(Held::new("key", value(encoding, key), json!({ "state": cells(encoding, &entry), "timers": timers })))
    })?;
    for pair in state.scan(Scope::Shard, &[Part::QueueChunk as u8]) {
        for (_, item) in queue::items(&pair?.1)? {
            let Some((input, record)) = item.record else { continue };
            let waiting = json!({ "input": input, "record": value(encoding, &record), "time": item.time.map(time) });
            see(Held::new("waiting", value(encoding, &item.key), waiting))?;
        }
    }
    Ok(())
}

/// A script's one cell; or a processor's values, lists and maps, by name.
fn cells(encoding: Encoding, entry: &Entry) -> Value {
    let mut named = Map::new();
    for (name, content) in entry.under(&[]) {
        let content = value(encoding, content);
        let Some(end) = name.iter().position(|byte| *byte == 0xff) else { return content };
        let (part, slot) = (&name[end + 1..], named.entry(String::from_utf8_lossy(&name[1..end])));
        match name[0] {
            b'l' => slot.or_insert(json!([])).as_array_mut().into_iter().for_each(|list| list.push(content.clone())),
            b'm' => {
                let key = value(encoding, part);
                let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                slot.or_insert(json!({}))
                    .as_object_mut()
                    .into_iter()
                    .for_each(|map| map.extend([(key.clone(), content.clone())]));
            }
            _ => _ = slot.or_insert(content),
        }
    }
    named.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{List, State};

    #[test]
    fn values_lists_and_maps_are_shown_by_name() {
        let mut entry = Entry::new();
        let mut state = State::new(&mut entry, Timestamp(0), false);
        crate::Value::new("by hour").set(&mut state, &BTreeMap::from([(7, 1.5)])).unwrap();
        ["a", "b"].into_iter().for_each(|page| List::new("pages").push(&mut state, &page.to_owned()).unwrap());
        crate::Map::new("seen").insert(&mut state, &(1, true), &2).unwrap();
        state.commit().unwrap();
        let expected = json!({ "by hour": { "7": 1.5 }, "pages": ["a", "b"], "seen": { "[1,true]": 2 } });
        assert_eq!(cells(Encoding::MessagePack, &entry), expected);
        assert_eq!(value(Encoding::MessagePack, &[0xc4, 1, 9]), "0xc40109");
    }
}
