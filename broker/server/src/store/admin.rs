//! What an outside client may do to the streams themselves. Pure.

use std::time::Duration;

use stylus_client::message::Response;
use stylus_client::protocol::{Retention, StreamConfig};
use stylus_client::{Timestamp, limits::PARTITIONS};

use super::catalog::{Catalog, Change, Stream};
use super::decide::{self, Decision};
use super::refusal::{Refusal, Rule};
use crate::limits::{ALL_PARTITIONS, STREAMS};

/// A change to a stream that no node owns.
#[derive(Clone, Debug)]
pub enum Admin {
    /// Makes a stream that does not exist.
    Add {
        /// How many it has.
        partitions: u32,
        /// When its records are deleted.
        retention: Retention,
    },
    /// Deletes it, with its records and all that is known of its senders and consumers.
    Delete,
    /// Raises its count of partitions to this.
    Grow(u32),
    /// Sets those parts of its retention that are given.
    Retain {
        /// A new [`Retention::age`].
        age: Option<Option<Duration>>,
        /// A new [`Retention::bytes`].
        bytes: Option<Option<u64>>,
    },
}

pub fn decide(catalog: &Catalog, name: String, admin: Admin, time: Timestamp) -> Result<Decision, Refusal> {
    let change = match admin {
        Admin::Add { partitions, retention } => {
            if catalog.streams.contains_key(&name) {
                return Rule::NewName.broken(format!("stream {name} already exists"));
            }
            let decision = decide::create(catalog, StreamConfig { name, partitions, retention, owned: false }, time)?;
            check_room(catalog, 1, partitions)?;
            return Ok(decision);
        }
        Admin::Delete => {
            let number = unowned(catalog, &name)?.number;
            check_unread(catalog, &name)?;
            Change::Delete { name, number }
        }
        Admin::Grow(partitions) => {
            let old = unowned(catalog, &name)?.config.partitions;
            if partitions <= old || partitions > PARTITIONS {
                let how =
                    format!("stream {name} has {old} partitions; ask for more than that, and at most {PARTITIONS}");
                return Rule::PartitionCount.broken(how);
            }
            check_unread(catalog, &name)?;
            check_room(catalog, 0, partitions - old)?;
            Change::Grow { name, partitions, time }
        }
        Admin::Retain { age, bytes } => {
            let config = &unowned(catalog, &name)?.config;
            let old = config.retention;
            let retention = Retention { age: age.unwrap_or(old.age), bytes: bytes.unwrap_or(old.bytes), ..old };
            return decide::create(catalog, StreamConfig { retention, ..config.clone() }, time);
        }
    };
    Ok(Decision::new(Some(change), Response::Done))
}

/// For a pipeline, which sees to it that its nodes read the new partitions.
pub fn grow(catalog: &Catalog, config: StreamConfig, time: Timestamp) -> Result<Decision, Refusal> {
    let StreamConfig { name, partitions, owned, .. } = config;
    let old = &if owned { catalog.stream(&name)? } else { unowned(catalog, &name)? }.config;
    if partitions > PARTITIONS {
        return Rule::PartitionCount.broken(format!("stream {name} can have at most {PARTITIONS} partitions"));
    }
    if old.owned != owned {
        return Rule::Ownership.broken(format!("stream {name} is written from outside, not from a node"));
    }
    let change = (partitions > old.partitions).then_some(Change::Grow { name, partitions, time });
    Ok(Decision::new(change, Response::Done))
}

fn unowned<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Stream, Refusal> {
    let stream = catalog.stream(name)?;
    if stream.config.owned {
        return Rule::Ownership
            .broken(format!("stream {name} is owned by a node; only its pipeline file can change it"));
    }
    Ok(stream)
}

/// A node's state stands for offsets in a fixed set of partitions. It would miss new ones, and mistake a new stream.
fn check_unread(catalog: &Catalog, name: &str) -> Result<(), Refusal> {
    let mut readers = catalog.readers.values().map(|progress| &progress.reader);
    match readers.find(|reader| reader.reads.iter().chain(&reader.needs).any(|of| of.stream == name)) {
        Some(reader) => Rule::Readers.broken(format!(
            "node {:.200} of pipeline {:.200} reads stream {name}; remove that node and run `stylus forget` first",
            reader.node, reader.pipeline
        )),
        None => Ok(()),
    }
}

fn check_room(catalog: &Catalog, streams: usize, partitions: u32) -> Result<(), Refusal> {
    let held: usize = catalog.streams.values().map(|stream| stream.partitions.len()).sum();
    if catalog.streams.len() + streams > STREAMS || held + partitions as usize > ALL_PARTITIONS {
        let how = format!("the broker takes up to {STREAMS} streams and {ALL_PARTITIONS} partitions; delete some");
        return Rule::Capacity.broken(how);
    }
    Ok(())
}
