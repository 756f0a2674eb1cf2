//! State that is added to without being read.

use stylus::budget::Budget;
use stylus::state::{Scope, State};

#[test]
fn pieces_follow_earlier_writes_and_outlast_a_fold_that_panics() {
    let folder = tempfile::tempdir().unwrap();
    let mut state = State::open(folder.path().join("db"), Budget::new(Budget::LEAST_BYTES)).unwrap();
    let piece = |key: &[u8], byte| (Scope::Shard, key.to_vec(), vec![byte]);
    state.put(Scope::Shard, b"sum", vec![1]).unwrap();
    state.append([piece(b"sum", 2), piece(b"bad", 3), piece(b"sum", 4), piece(b"bad", 5)]).unwrap();
    assert_eq!(state.get(Scope::Shard, b"sum").unwrap(), Some(vec![1, 2, 4]));

    state.fold_with(Box::new(|key, pieces| {
        assert_eq!(key, b"sum");
        Some(vec![pieces.iter().sum()])
    }));
    assert_eq!(state.get(Scope::Shard, b"sum").unwrap(), Some(vec![7]));
    assert_eq!(state.get(Scope::Shard, b"bad").unwrap(), Some(vec![3, 5]));
}
