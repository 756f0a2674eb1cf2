//! All groups, within their limits. Pure.
//!
//! No timer runs. A group catches up with the time whenever it is looked at, which nobody can tell from its keeping up.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::machine::{Group, Outcome};
use super::member::Ticket;
use crate::limits::{GROUPS, MEMBERS_BYTES};

#[derive(Default)]
pub struct Table {
    groups: BTreeMap<String, Group>,
    /// The sum of [`Group::bytes`].
    bytes: usize,
    pub outbox: Vec<(Ticket, Outcome)>,
}

impl Table {
    /// A group that does not exist is an empty one, and is kept only if `work` leaves something in it.
    pub fn with<T>(&mut self, name: &str, now: Instant, work: impl FnOnce(&mut Group) -> T) -> T {
        let (name, mut group) = self.groups.remove_entry(name).unwrap_or_else(|| (name.to_owned(), Group::new(now)));
        self.bytes -= group.bytes();
        group.tick(now);
        if group.is_stale(now) {
            group.forget();
        }
        let result = work(&mut group);
        self.outbox.append(&mut group.outbox);
        if !group.is_stale(now) {
            self.bytes += group.bytes();
            self.groups.insert(name, group);
        }
        result
    }

    pub fn each<T>(&mut self, now: Instant, mut work: impl FnMut(&str, &mut Group) -> T) -> Vec<T> {
        let names: Vec<_> = self.groups.keys().cloned().collect();
        names.iter().map(|name| self.with(name, now, |group| work(name, group))).collect()
    }

    /// Whether the group can exist, and grow by `bytes`. Groups without members make way if need be.
    pub fn make_room(&mut self, name: &str, bytes: usize, now: Instant) -> bool {
        let has_room = |table: &Self| {
            table.bytes + bytes <= MEMBERS_BYTES && (table.groups.len() < GROUPS || table.groups.contains_key(name))
        };
        if !has_room(self) {
            self.each(now, |_, _| ());
            self.groups.retain(|_, group| !group.is_vacant());
        }
        has_room(self)
    }
}
