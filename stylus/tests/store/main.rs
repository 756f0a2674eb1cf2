//! Uploads and clean-up, against a store in this process that can be stopped at any operation.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod gate;
mod ledger;
#[path = "../shard/rig.rs"]
#[allow(dead_code, reason = "shared with the tests of a shard")]
mod rig;
mod site;

mod damage;
mod outages;
mod uploads;
mod zombies;
