//! Holds records back until the node's tables have caught up with them.
//!
//! A table record that was appended before a fetched record lies below the end that the table has after
//! that fetch. So the gate notes how far the streams have been fetched and where the tables end, and lets
//! that much through once the tables have been taken so far. It does not move a goal that it has set, so a
//! table that keeps growing cannot starve the streams.

use super::lane::Lane;
use crate::Offset;

pub(super) struct Gate {
    has_tables: bool,
    /// For each lane of a stream, the offset below which it may be taken.
    released: Vec<Offset>,
    /// For each lane: of a table, the end to reach; of a stream, what that will release.
    goal: Option<Vec<Offset>>,
}

impl Gate {
    pub(super) fn new(lanes: &[Lane]) -> Self {
        let released = lanes.iter().map(|lane| lane.place.to).collect();
        Self { has_tables: lanes.iter().any(|lane| lane.is_table), released, goal: None }
    }

    /// Whether records are waiting for which no goal has been set.
    pub(super) fn needs_goal(&self, lanes: &[Lane]) -> bool {
        let is_held = |(lane, released): (&Lane, &Offset)| !lane.is_table && lane.fetched() > *released;
        self.has_tables && self.goal.is_none() && lanes.iter().zip(&self.released).any(is_held)
    }

    /// The tables' ends must have been probed since the streams were last fetched.
    pub(super) fn set_goal(&mut self, lanes: &[Lane]) {
        if self.needs_goal(lanes) {
            self.goal =
                Some(lanes.iter().map(|lane| if lane.is_table { lane.end() } else { lane.fetched() }).collect());
        }
    }

    /// Releases what was waiting, if the tables have reached their goal.
    pub(super) fn review(&mut self, lanes: &[Lane]) {
        let is_met = |(lane, goal): (&Lane, &Offset)| !lane.is_table || lane.place.to >= *goal;
        if let Some(goal) = self.goal.take_if(|goal| lanes.iter().zip(goal.iter()).all(is_met)) {
            self.released = goal;
        }
    }

    pub(super) fn admits(&self, index: usize, lane: &Lane) -> bool {
        !self.has_tables || lane.is_table || lane.place.to < self.released[index]
    }
}
