//! Pauses the lanes that run ahead in event time, whose records would only pile up in state.
//!
//! A lead is measured in bytes, which is what it costs, so no span of time has to suit every stream. A lane
//! that is ahead may take its allowance, and then waits until the others reach the time that it had when
//! the allowance began. Only lanes with work to do are waited for, and the last of those is never paused,
//! so some lane can always move.

use std::collections::BTreeMap;

use crate::Timestamp;

/// Where a lane stands.
pub(super) struct Standing {
    /// Lanes are compared within a round, since later rounds trail the earlier ones by design.
    pub(super) round: u8,
    /// None if the node follows no time in it.
    pub(super) time: Option<Timestamp>,
    /// It has records or marks that it can take without any other lane of a stream moving first.
    pub(super) has_work: bool,
}

#[derive(Clone, Copy)]
struct Lead {
    since: Timestamp,
    bytes: usize,
}

pub(super) struct Pacer {
    allowance_bytes: usize,
    /// For each lane that is ahead.
    leads: Vec<Option<Lead>>,
}

impl Pacer {
    /// The lanes share `lead_bytes` evenly.
    pub(super) fn new(lanes: usize, lead_bytes: usize) -> Self {
        Self { allowance_bytes: (lead_bytes / lanes.max(1)).max(1), leads: vec![None; lanes] }
    }

    pub(super) fn review(&mut self, standings: &[Standing]) {
        let mut rear = BTreeMap::new();
        for standing in standings.iter().filter(|standing| standing.has_work) {
            if let Some(time) = standing.time {
                rear.entry(standing.round).and_modify(|rear| *rear = time.min(*rear)).or_insert(time);
            }
        }
        for (lead, standing) in self.leads.iter_mut().zip(standings) {
            let ahead = standing.time.zip(rear.get(&standing.round)).filter(|(time, rear)| time > rear);
            *lead = ahead
                .map(|(time, rear)| lead.filter(|lead| lead.since > *rear).unwrap_or(Lead { since: time, bytes: 0 }));
        }
    }

    pub(super) fn took(&mut self, lane: usize, bytes: usize) {
        self.leads[lane].iter_mut().for_each(|lead| lead.bytes += bytes);
    }

    pub(super) fn is_paused(&self, lane: usize) -> bool {
        self.leads[lane].is_some_and(|lead| lead.bytes >= self.allowance_bytes)
    }
}
