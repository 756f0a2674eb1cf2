//! Consumer groups, by Kafka's classic protocol: members join, one of them assigns the partitions, and all sync.
//!
//! The broker never reads an assignment, so eager and cooperative rebalancing are the same to it. Members are kept in
//! memory only: after a restart they are told that they are unknown, and join again.

mod coordinator;
mod machine;
mod member;
mod table;

pub use coordinator::Coordinator;
pub use machine::{Group, Join, Outcome, Sync, Welcome};
pub use member::{Identity, Profile};
