//! The groups behind a lock and a clock, with a channel for each request that waits.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::machine::{Group, Join, Outcome, Sync};
use super::member::Ticket;
use super::table::Table;

/// How often a request that waits shows its group the time.
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Coordinator(Mutex<State>);

#[derive(Default)]
struct State {
    table: Table,
    /// No more than one for each member.
    waiting: BTreeMap<Ticket, oneshot::Sender<Outcome>>,
    tickets: Ticket,
}

/// A join or a sync that the group has been given.
pub struct Pending {
    group: String,
    outcome: oneshot::Receiver<Outcome>,
}

impl Coordinator {
    /// Runs `work` on a group, which nothing else changes meanwhile.
    pub fn with<T>(&self, name: &str, work: impl FnOnce(&mut Group, Instant) -> T) -> T {
        self.run(|state, now| state.table.with(name, now, |group| work(group, now)))
    }

    pub fn each<T>(&self, mut work: impl FnMut(&str, &Group) -> T) -> Vec<T> {
        self.run(|state, now| state.table.each(now, |name, group| work(name, group)))
    }

    pub fn join(&self, name: &str, join: Join) -> Pending {
        let bytes = join.fresh_id.len() + join.profile.bytes();
        self.hand_in(name, bytes, |group, ticket, now| group.join(ticket, join, now))
    }

    pub fn sync(&self, name: &str, sync: &Sync) -> Pending {
        let bytes = sync.assignments.values().map(|assignment| assignment.len()).sum();
        self.hand_in(name, bytes, |group, ticket, now| group.sync(ticket, sync, now))
    }

    pub async fn outcome(&self, Pending { group, mut outcome }: Pending) -> Outcome {
        loop {
            match timeout(TICK, &mut outcome).await {
                Ok(outcome) => return outcome.unwrap_or(Outcome::Refused(ResponseError::CoordinatorNotAvailable)),
                Err(_) => self.with(&group, |_, _| ()),
            }
        }
    }

    /// Without room for `bytes` more, the channel is dropped, which tells the client to come back later.
    fn hand_in(&self, name: &str, bytes: usize, work: impl FnOnce(&mut Group, Ticket, Instant)) -> Pending {
        let (reply, outcome) = oneshot::channel();
        self.run(|state, now| {
            if state.table.make_room(name, bytes, now) {
                state.tickets += 1;
                state.waiting.insert(state.tickets, reply);
                state.table.with(name, now, |group| work(group, state.tickets, now));
            }
        });
        Pending { group: name.to_owned(), outcome }
    }

    fn run<T>(&self, work: impl FnOnce(&mut State, Instant) -> T) -> T {
        let state = &mut *self.0.lock();
        let result = work(state, Instant::now());
        for (ticket, outcome) in state.table.outbox.drain(..) {
            if let Some(reply) = state.waiting.remove(&ticket) {
                let _ = reply.send(outcome);
            }
        }
        result
    }
}
