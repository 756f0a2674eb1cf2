//! Values that are added to without being read, through RocksDB's merge operator.
//!
//! Such a value is its pieces, end to end. RocksDB shortens it with the processor's [`Fold`] when it chooses to,
//! so a reader must take a folded value and an unfolded one alike.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use rocksdb::{MergeOperands, Options};

use super::{Scope, State};
use crate::Result;

/// Given a key and its pieces from the first, a shorter value that means the same. None leaves them as they are.
pub type Fold = Box<dyn Fn(&[u8], &[u8]) -> Option<Vec<u8>> + Send + Sync>;

impl State {
    /// Sets the fold for all of [`append`](Self::append)'s keys. Only the first call counts.
    pub fn fold_with(&self, fold: Fold) {
        self.hosted.as_ref().map_or(&self.database.fold, |hosted| &hosted.session.fold).get_or_init(|| fold);
    }

    /// Adds a piece to the end of the value under each key. It empties the cache, so pieces should come in bulk.
    pub fn append(&mut self, pieces: impl IntoIterator<Item = (Scope, Vec<u8>, Vec<u8>)>) -> Result<()> {
        if let Some(hosted) = &mut self.hosted {
            return pieces.into_iter().try_for_each(|(scope, key, piece)| hosted.append(&scope.key(&key), &piece));
        }
        // Earlier writes must neither land on top of the pieces nor hide them from a read.
        self.wait_for_snapshot()?;
        self.database.write(&std::mem::take(&mut self.writes))?;
        self.database.merge(pieces.into_iter().map(|(scope, key, piece)| (scope.key(&key), piece)))
    }
}

pub(super) fn set_operator(options: &mut Options, fold: Arc<OnceLock<Fold>>) {
    let whole = move |key: &[u8], first: Option<&[u8]>, rest: &MergeOperands| {
        let pieces = joined(first, rest);
        Some(folded(&fold, key, &pieces).unwrap_or(pieces))
    };
    // Folding later pieces by themselves would let the timing of compactions decide how floats are rounded.
    let part = |_: &[u8], first: Option<&[u8]>, rest: &MergeOperands| Some(joined(first, rest));
    options.set_merge_operator("stylus.append", whole, part);
}

/// `key` begins with its scope.
pub(super) fn folded(fold: &OnceLock<Fold>, key: &[u8], pieces: &[u8]) -> Option<Vec<u8>> {
    // A panic would abort the process, as it cannot pass through RocksDB.
    catch_unwind(AssertUnwindSafe(|| fold.get()?(key.get(1..)?, pieces))).ok().flatten()
}

fn joined(first: Option<&[u8]>, rest: &MergeOperands) -> Vec<u8> {
    first.into_iter().chain(rest).collect::<Vec<_>>().concat()
}
