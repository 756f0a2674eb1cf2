//! What the runtime stores as MessagePack: journal entries, drain marks and manifests.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use stylus::journal::{Entry, InputTimes, Mark, Place, Reading, StepNumber};
use stylus::versioned::Format;
use stylus::{Offset, Timestamp, doors};
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: Format = Format { name: "seed", version: 1 };

fn entry() -> Entry {
    let watermarks = BTreeMap::from([("ts".to_owned(), Timestamp(1 << 50))]);
    let place = Place { from: Offset(3), to: Offset(900), watermarks: watermarks.clone(), ..Place::default() };
    let times = InputTimes { greatest: [(0, Timestamp(-5))].into(), ..InputTimes::default() };
    let mut entry = Entry { number: StepNumber(300), pipeline: "shop".into(), ..Entry::default() };
    entry.step.inputs.insert("in".into(), Reading { places: [(0, place)].into(), ..Reading::default() });
    entry.times.insert("in".into(), times);
    entry.marks.insert("out".into(), Mark { ends: [(0, Offset(70_000))].into(), watermarks, ..Mark::default() });
    entry
}

/// A journal entry, which must survive a round trip.
pub fn journal(input: &[u8]) -> bool {
    let Ok(entry) = Entry::decode(input) else { return false };
    assert_eq!(Entry::decode(&FORMAT.encode(&entry).unwrap()).unwrap(), entry);
    true
}

pub fn journal_seeds() -> Vec<Vec<u8>> {
    [Entry::default(), entry()].iter().map(|entry| FORMAT.encode(entry).unwrap()).collect()
}

/// A drain mark, which must survive a round trip.
pub fn drain(input: &[u8]) -> bool {
    let Ok(written) = doors::drain_mark(input) else { return false };
    assert_eq!(doors::drain_mark(&written).unwrap(), written);
    true
}

pub fn drain_seeds() -> Vec<Vec<u8>> {
    vec![FORMAT.encode(&(BTreeMap::from([("in", vec![0, 300, u64::MAX]), ("other", Vec::new())]),)).unwrap()]
}

/// A manifest without its checksum. It must survive a round trip, and name only files in its own folder.
pub fn manifest(input: &[u8]) -> bool {
    assert!(doors::manifest(&[input, &(!xxh3_64(input)).to_be_bytes()].concat()).is_err());
    let Ok((written, files)) = doors::manifest(&[input, &xxh3_64(input).to_be_bytes()].concat()) else { return false };
    assert_eq!(doors::manifest(&written).unwrap().0, written);
    for file in files {
        assert!(Path::new(&file).components().eq([Component::Normal(file.as_ref())]), "{file:?}");
    }
    true
}

pub fn manifest_seeds() -> Vec<Vec<u8>> {
    let files = [("000009.sst", 4096, u128::MAX / 3, 2), ("CURRENT", 16, 1, 3)];
    vec![FORMAT.encode(&(u64::MAX / 5, 3, entry(), "SELECT 1", "a window", files)).unwrap()]
}
