//! Event time for one operator: which records are late, how far a drain goes, and the outputs' watermarks.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stylus::budget::StepLimit;
use stylus::processor::{Estate, Heir, See};
use stylus::reject::Reason;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::{Arrival, Host, Operator, Parcel, Part};
use crate::Time;
use crate::plan::{Kind, Outlet, Program, Spec};

const FORMAT: Format = Format { name: "processor's progress", version: 1 };
const KEY: [u8; 1] = [Part::Driver as u8];

pub(crate) struct Driver {
    operator: Box<dyn Operator>,
    late: Late,
    has_state: bool,
    outputs: Vec<Outlet>,
    progress: Progress,
}

/// When a record is too late to be taken.
#[derive(Clone, Copy)]
enum Late {
    Never,
    BelowWatermark,
    AfterWindow(Duration),
}

#[derive(Serialize, Deserialize)]
struct Progress {
    /// How far a drain must go for the records that this shard has read since the last.
    own_horizon: Timestamp,
    /// The furthest that any shard has told of. All agree on it, so a drain does not depend on their number.
    horizon: Timestamp,
    /// The horizon of the last drain that was finished.
    floor: Timestamp,
    /// All that was due at this time has been done.
    reached: Timestamp,
    is_draining: bool,
}

impl Heir for Driver {
    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        let Some(bytes) = estate.state.get(Scope::Shard, &KEY)? else { return Ok(()) };
        let (old, own): (Progress, _) = (FORMAT.decode(&bytes)?, &mut self.progress);
        own.own_horizon = own.own_horizon.max(old.own_horizon);
        own.horizon = own.horizon.max(old.horizon);
        own.floor = own.floor.max(old.floor);
        own.reached = own.reached.max(old.reached);
        self.operator.inherit(estate, state)
    }
}

impl Driver {
    pub(crate) fn new(program: &Program, spec: &Spec) -> Self {
        let late = match (program.kind, spec.window) {
            (Kind::Monoid, Some(size)) => Late::AfterWindow(size),
            (Kind::Stateful, _) if spec.is_in_time_order => Late::BelowWatermark,
            _ if !program.has_lineage && spec.outputs.iter().any(|it| it.time.is_some()) => Late::BelowWatermark,
            _ => Late::Never,
        };
        let never = Timestamp::MIN;
        Self {
            operator: (program.make)(spec),
            late,
            has_state: program.kind != Kind::Stateless,
            outputs: spec.outputs.clone(),
            progress: Progress { own_horizon: never, horizon: never, floor: never, reached: never, is_draining: false },
        }
    }

    /// Gives the operator the records that are on time, and returns what it has for other shards.
    pub(crate) fn take(&mut self, mut arrivals: Vec<Arrival<'_>>, host: &mut dyn Host) -> Result<Vec<Parcel>> {
        arrivals.retain(|arrival| {
            self.admit(arrival).map_err(|(reason, detail)| host.reject(arrival.row, reason, detail)).is_ok()
        });
        let mut outbound = Vec::new();
        self.operator.take(&arrivals, &mut outbound, host)?;
        Ok(outbound)
    }

    fn admit(&mut self, arrival: &Arrival<'_>) -> Result<(), (Reason, String)> {
        let (time, watermark) = (Time(arrival.time), Time(arrival.watermark.max(self.progress.floor)));
        let due = match self.late {
            Late::Never => return Ok(()),
            _ if arrival.is_ahead => {
                return Err((Reason::Ahead, "its time is more than `max_ahead` after its append".into()));
            }
            Late::BelowWatermark if time < watermark => {
                return Err((Reason::Late, format!("its time is below the watermark, {watermark}")));
            }
            Late::BelowWatermark => time,
            Late::AfterWindow(size) => match time.window(size).end {
                end if end > watermark => end,
                end => {
                    return Err((Reason::Late, format!("its window ended at {end}, which the watermark had reached")));
                }
            },
        };
        if self.has_state {
            self.progress.own_horizon = self.progress.own_horizon.max(due.0);
        }
        Ok(())
    }

    /// What every shard, this one too, must [receive](Self::receive) before it drains.
    pub(crate) fn take_horizon(&mut self) -> Timestamp {
        std::mem::replace(&mut self.progress.own_horizon, Timestamp::MIN)
    }

    pub(crate) fn receive(
        &mut self,
        parcels: Vec<Parcel>,
        horizon: Option<Timestamp>,
        host: &mut dyn Host,
    ) -> Result<()> {
        self.progress.horizon = self.progress.horizon.max(horizon.unwrap_or(Timestamp::MIN));
        parcels.into_iter().try_for_each(|parcel| self.operator.receive(parcel, host))
    }

    /// Works towards `clock`. False if that needs further steps, and until then no watermark moves.
    pub(crate) fn advance(&mut self, clock: Timestamp, draining: bool, host: &mut dyn Host) -> Result<bool> {
        let progress = &mut self.progress;
        progress.is_draining |= draining;
        let floor = if progress.is_draining { progress.horizon } else { progress.floor };
        let goal = clock.max(floor);
        let is_done = self.operator.work(goal, progress.is_draining, host)?;
        if is_done {
            (progress.floor, progress.reached, progress.is_draining) = (floor, goal, false);
        }
        Ok(is_done)
    }

    /// For each output, the least time that can still be emitted, if it has a time column.
    pub(crate) fn watermarks(&self) -> Vec<Vec<Timestamp>> {
        let least = |output: &Outlet| match (self.progress.reached, self.late) {
            (time @ (Timestamp::MIN | Timestamp::MAX), _) => time,
            (time, Late::AfterWindow(size)) => Time(time).window(size).start.0.minus(output.lateness),
            (time, _) => time.minus(output.lateness),
        };
        self.outputs.iter().map(|output| output.time.iter().map(|_| least(output)).collect()).collect()
    }

    pub(crate) fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        self.operator.show(state, see)
    }

    pub(crate) fn restore(&mut self, state: &State) -> Result<()> {
        if let Some(bytes) = state.get(Scope::Shard, &KEY)? {
            self.progress = FORMAT.decode(&bytes)?;
        }
        self.operator.restore(state)
    }

    pub(crate) fn flush(&mut self, state: &mut State) -> Result<()> {
        if self.has_state {
            self.operator.flush(state)?;
            state.put(Scope::Shard, &KEY, FORMAT.encode(&self.progress)?)?;
        }
        Ok(())
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.operator.memory_bytes()
    }

    pub(crate) fn commits_every(&self) -> Option<StepLimit> {
        self.operator.commits_every()
    }
}
