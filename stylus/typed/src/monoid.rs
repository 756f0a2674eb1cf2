//! Processors whose state is only ever added to.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Out, Result, Window};

/// Totals each key over the node's `window`. Values are merged in memory, before they cross between shards and
/// inside RocksDB, and none is read until its window closes. [`check_laws`](crate::check_laws) tests what that needs.
pub trait Monoid: Send + Sync + 'static {
    /// A struct of the input's columns, or an enum with a variant for each of the node's `inputs`, in order.
    type Input: DeserializeOwned;
    /// Two keys are the same if they serialise the same.
    type Key: Serialize + DeserializeOwned;
    /// The total of any number of records.
    type Value: Serialize + DeserializeOwned + Send;
    /// A result.
    type Output: Serialize;

    /// The total of no records. Merging with it changes nothing.
    fn identity(&self) -> Self::Value;

    /// A record's key, and the total of that record alone.
    fn lift(&self, input: Self::Input) -> Result<(Self::Key, Self::Value)>;

    /// The total of both. It must be associative.
    fn merge(&self, earlier: &Self::Value, later: &Self::Value) -> Result<Self::Value>;

    /// Called once for each key of a window that has closed.
    fn finish(&self, key: Self::Key, window: Window, total: Self::Value, out: &mut Out<'_, Self::Output>) -> Result;
}
