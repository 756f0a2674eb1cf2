//! What operators see: the state of each shard, as metrics and as tables.

pub(crate) mod http;
mod metrics;
pub(crate) mod pulse;
pub(crate) mod shards;
pub(crate) mod table;
pub(crate) mod watch;
