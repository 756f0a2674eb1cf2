//! The cache against a map, over a server that is a map too.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::*;
use crate::state::server::{Head, Holder, Link};

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
struct Held {
    live: Map,
    saved: Map,
    reads: usize,
}

struct InMemory(Arc<Mutex<Held>>);

impl Link for InMemory {
    fn look(&mut self) -> Result<Head> {
        unreachable!()
    }

    fn take(&mut self, _: &Head, _: Holder, _: bool) -> Result<bool> {
        unreachable!()
    }

    fn read(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut held = self.0.lock();
        held.reads += 1;
        Ok(keys.iter().take(5).map(|key| held.live.get(*key).cloned()).collect())
    }

    fn write(&mut self, changes: &[Change<'_>], checkpoint: Option<&[u8]>) -> Result<Vec<usize>> {
        let (mut held, mut long) = (self.0.lock(), Vec::new());
        for (index, change) in changes.iter().enumerate() {
            apply(&mut held.live, *change);
            let is_long = matches!(change, Change::Append(key, _) if held.live[*key].len() > 4);
            long.extend(is_long.then_some(index));
        }
        if checkpoint.is_some() {
            held.saved = held.live.clone();
        }
        Ok(long)
    }

    fn list(&mut self, _: u8, _: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        unreachable!()
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

fn apply(map: &mut Map, change: Change<'_>) {
    match change {
        Change::Put(key, value) => drop(map.insert(key.into(), value.into())),
        Change::Delete(key) => drop(map.remove(key)),
        Change::Append(key, piece) => map.entry(key.into()).or_default().extend(piece),
    }
}

fn hosted(limit_bytes: usize) -> (Hosted, Arc<Mutex<Held>>) {
    let held = Arc::new(Mutex::new(Held::default()));
    let session = Arc::new(Session::new(Box::new(InMemory(held.clone()))));
    (Hosted { session, changes: Changes::default(), saving: None, ahead: Writes::default(), limit_bytes }, held)
}

#[test]
fn reads_and_checkpoints_agree_with_a_map() {
    for seed in 0..40 {
        let (mut random, mut model, mut saver) = (fastrand::Rng::with_seed(seed), Map::new(), None);
        let (mut state, held) = hosted(random.usize(200..3_000));
        for _ in 0..500 {
            let keys: Vec<_> = (0..random.usize(1..9)).map(|_| vec![0, random.u8(..12)]).collect();
            let (key, value) = (keys[0].as_slice(), [random.u8(..)]);
            match random.u8(..12) {
                0 | 1 => state.write(key, Some(&value)).map(|()| apply(&mut model, Change::Put(key, &value))).unwrap(),
                2 => state.write(key, None).map(|()| apply(&mut model, Change::Delete(key))).unwrap(),
                3..=5 => state.append(key, &value).map(|()| apply(&mut model, Change::Append(key, &value))).unwrap(),
                6 => state.read_ahead(keys.clone()).unwrap(),
                7 => {
                    saver.take().map(std::thread::JoinHandle::join).transpose().unwrap();
                    let (unsent, expected, held) = (state.snapshot().unwrap(), model.clone(), held.clone());
                    saver = Some(std::thread::spawn(move || {
                        unsent.save(b"step").unwrap();
                        assert_eq!(held.lock().saved, expected, "seed {seed}");
                    }));
                }
                _ => {
                    let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
                    assert_eq!(state.get_many(&keys).unwrap(), expected, "seed {seed}");
                }
            }
            assert!(state.changes.writes.memory_bytes() + state.changes.pieces.memory_bytes() <= state.limit_bytes);
        }
        saver.unwrap().join().unwrap();
    }
}

#[test]
fn pieces_are_sent_without_a_read_and_folded_once_they_are_many() {
    let (mut state, held) = hosted(1 << 20);
    state.session.fold.get_or_init(|| Box::new(|_, pieces| Some(vec![pieces.iter().sum()])));
    let mut flush = |piece: u8| {
        state.append(b"\0sum", &[piece]).unwrap();
        state.snapshot().unwrap().save(b"step").unwrap();
        let held = held.lock();
        (held.live[b"\0sum".as_slice()].clone(), held.reads)
    };
    assert_eq!([1, 2, 3, 4].map(&mut flush)[3], (vec![1, 2, 3, 4], 0));
    assert_eq!(flush(5), (vec![15], 1));
}

#[test]
fn keys_that_were_read_ahead_cost_no_further_call() {
    let (mut state, held) = hosted(1 << 20);
    held.lock().live.insert(vec![0, 1], vec![7]);
    state.read_ahead(vec![vec![0, 1], vec![0, 2]]).unwrap();
    let values = [1, 2].map(|key| state.get_many(&[vec![0, key]]).unwrap().remove(0));
    assert_eq!((values, held.lock().reads), ([Some(vec![7]), None], 1));
}

#[test]
fn nothing_follows_a_snapshot_that_was_not_saved() {
    let (mut state, held) = hosted(0);
    drop(state.snapshot().unwrap());
    assert!(state.write(b"\0late", Some(b"1")).is_err());
    assert!(held.lock().live.is_empty());
}
