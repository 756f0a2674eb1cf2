//! Tests a processor with no broker and no processes.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use stylus::Timestamp;
use stylus::budget::Budget;
use stylus::reject::Reason;
use stylus::schema::{Column, Kind};
use stylus::state::State;
use tempfile::TempDir;

use crate::engine::driver::Driver;
use crate::engine::{Arrival, Host};
use crate::plan::{Outlet, Program, Spec};
use crate::{Error, Monoid, Result, Stateful, Stateless, Time};

/// A test has no time to wait, so it calls again at once, and gives up after this many calls.
const OUTAGE_TRIES: u32 = 100;
/// The order of a small hash table can be the same twice by chance.
const REPEATS: usize = 8;

/// One shard of a node, fed by hand. It runs the engine that a real shard does, with its state in a temporary folder.
///
/// The settings that a pipeline file would give come first. Each call after them is one step.
pub struct Harness {
    program: Program,
    spec: Spec,
    history: Vec<Step>,
    shard: Option<Shard>,
}

/// What the node would write to `NODE.rejects`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reject {
    /// `late` or `error`.
    pub reason: &'static str,
    /// Why.
    pub detail: String,
    /// The record; or the key and the time of a timer or a window.
    pub record: Value,
}

enum Step {
    Record { input: usize, time: Time, record: Value },
    Watermark(Time),
    Drain,
    Restart,
}

struct Shard {
    driver: Driver,
    watermark: Timestamp,
    world: World,
    _folder: TempDir,
}

struct World {
    state: State,
    /// The record being processed.
    record: Value,
    /// Each with the index of its output.
    results: Vec<(usize, Value)>,
    rejects: Vec<Reject>,
}

impl Harness {
    /// A node that runs `processor`.
    pub fn stateless(processor: impl Stateless) -> Self {
        Self::new(Program::stateless(processor), None)
    }

    /// A node that runs `processor`, with `order = "time"`.
    pub fn stateful(processor: impl Stateful) -> Self {
        Self::new(Program::stateful(processor), None)
    }

    /// A node that runs `processor`, with this `window`.
    pub fn monoid(processor: impl Monoid, window: Duration) -> Self {
        Self::new(Program::monoid(processor), Some(window))
    }

    fn new(program: Program, window: Option<Duration>) -> Self {
        let spec = Spec { outputs: vec![Outlet::default()], is_in_time_order: true, window, ..Spec::default() };
        Self { program, spec, history: Vec::new(), shard: None }
    }

    /// As `order = "arrival"`.
    #[must_use]
    pub fn with_arrival_order(mut self) -> Self {
        self.spec.is_in_time_order = false;
        self
    }

    /// As `ttl`.
    #[must_use]
    pub fn with_ttl(mut self, ttl: Duration) -> Self {
        self.spec.ttl = Some(ttl);
        self
    }

    /// As `time` and `lateness`, for the node's results.
    #[must_use]
    pub fn with_time(mut self, column: &str, lateness: Duration) -> Self {
        self.spec.outputs[0] =
            Outlet { name: String::new(), time: Some(Column::new(column, Kind::Timestamp)), lateness };
        self
    }

    /// As an entry under `outputs`.
    #[must_use]
    pub fn with_output(mut self, name: &str) -> Self {
        self.spec.outputs.push(Outlet { name: name.into(), ..Outlet::default() });
        self
    }

    /// Gives the first input a record whose event time is `time`. It may be any JSON object, or a struct.
    pub fn push(&mut self, time: Time, record: impl Serialize) -> Result {
        self.push_to(0, time, record)
    }

    /// The same for the input at index `input`.
    pub fn push_to(&mut self, input: usize, time: Time, record: impl Serialize) -> Result {
        let Value::Object(mut fields) = serde_json::to_value(record)? else {
            return Err(Error::reject("a record must be an object"));
        };
        fields.retain(|_, value| !value.is_null());
        self.take(Step::Record { input, time, record: fields.into() })
    }

    /// Raises the watermark of every input. Nothing else moves it.
    pub fn watermark(&mut self, time: Time) -> Result {
        self.take(Step::Watermark(time))
    }

    /// As the end of `stylus run --drain`.
    pub fn drain(&mut self) -> Result {
        self.take(Step::Drain)
    }

    /// Checkpoints, and goes on from what was stored.
    pub fn restart(&mut self) -> Result {
        self.take(Step::Restart)
    }

    /// The node's results so far.
    pub fn results(&self) -> Vec<Value> {
        self.results_of("")
    }

    /// What has been emitted to `output` so far.
    pub fn results_of(&self, output: &str) -> Vec<Value> {
        let all = self.shard.iter().flat_map(|shard| &shard.world.results);
        all.filter(|(index, _)| self.spec.outputs[*index].name == output).map(|(_, result)| result.clone()).collect()
    }

    /// The rejects so far.
    pub fn rejects(&self) -> &[Reject] {
        self.shard.as_ref().map_or(&[], |shard| &shard.world.rejects)
    }

    /// Repeats every step so far from empty state, as recovery may, and fails if anything comes out differently.
    pub fn check_determinism(&self) -> Result {
        let Some(Shard { world: first, .. }) = &self.shard else {
            return Err(Error::reject("there is nothing to repeat; push some records first"));
        };
        for _ in 0..REPEATS {
            let mut again = Shard::new(&self.program, &self.spec)?;
            self.history.iter().try_for_each(|step| again.take(step, &self.program, &self.spec))?;
            check_same("result", &first.results, &again.world.results)?;
            check_same("reject", &first.rejects, &again.world.rejects)?;
        }
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result {
        let shard = self.shard.take().map_or_else(|| Shard::new(&self.program, &self.spec), Ok)?;
        self.shard.insert(shard).take(&step, &self.program, &self.spec)?;
        self.history.push(step);
        Ok(())
    }
}

fn check_same<T: PartialEq + Debug>(what: &str, first: &[T], again: &[T]) -> Result {
    match (0..first.len().max(again.len())).find(|&index| first.get(index) != again.get(index)) {
        None => Ok(()),
        Some(index) => Err(Error::reject(format!(
            "the processor is not deterministic: {what} {index} was {:?}, and when repeated {:?}",
            first.get(index),
            again.get(index)
        ))),
    }
}

/// Checks on `samples` and their merges that `monoid` has an identity, is associative, and loses nothing when a
/// value is stored. It tries every three samples, so give it a few. Floats pass only where their sums are exact.
pub fn check_laws<P: Monoid<Value: PartialEq + Debug>>(monoid: &P, samples: &[P::Value]) -> Result {
    let expect = |law: &str, left: &P::Value, right: &P::Value| match left == right {
        true => Ok(()),
        false => Err(Error::reject(format!("{law}: {left:?} is not {right:?}"))),
    };
    if samples.is_empty() {
        return Err(Error::reject("there is nothing to check; give some samples"));
    }
    for a in samples {
        expect("merging the identity with a value changes it", &monoid.merge(&monoid.identity(), a)?, a)?;
        expect("merging a value with the identity changes it", &monoid.merge(a, &monoid.identity())?, a)?;
        for b in samples {
            let ab = monoid.merge(a, b)?;
            expect("storing a value changes it", &rmp_serde::from_slice(&rmp_serde::to_vec_named(&ab)?)?, &ab)?;
            for c in samples {
                let law = format!("the merge of {a:?}, {b:?} and {c:?} is not associative");
                expect(&law, &monoid.merge(&ab, c)?, &monoid.merge(a, &monoid.merge(b, c)?)?)?;
            }
        }
    }
    Ok(())
}

impl Shard {
    fn new(program: &Program, spec: &Spec) -> Result<Self> {
        let folder = TempDir::with_prefix("stylus-harness-")?;
        let state = State::open(folder.path().join("state"), Budget::new(Budget::LEAST_BYTES))?;
        let mut driver = Driver::new(program, spec);
        driver.restore(&state)?;
        let world = World { state, record: Value::Null, results: Vec::new(), rejects: Vec::new() };
        Ok(Self { driver, watermark: Timestamp::MIN, world, _folder: folder })
    }

    fn take(&mut self, step: &Step, program: &Program, spec: &Spec) -> Result {
        let Self { driver, watermark, world, .. } = self;
        match step {
            Step::Record { input, time, record } => {
                world.record = record.clone();
                let record = &rmp_serde::to_vec(record)?;
                let arrival =
                    Arrival { row: 0, input: *input, time: time.0, watermark: *watermark, is_ahead: false, record };
                driver.take(vec![arrival], world)?;
            }
            Step::Watermark(time) => *watermark = time.0.max(*watermark),
            Step::Drain => {
                let horizon = driver.take_horizon();
                driver.receive(Vec::new(), Some(horizon), world)?;
            }
            Step::Restart => Self::restart(driver, world, program, spec)?,
        }
        while !driver.advance(*watermark, matches!(step, Step::Drain), world)? {
            // A shard may be checkpointed between the steps of a long piece of work, too.
            Self::restart(driver, world, program, spec)?;
        }
        Ok(())
    }

    fn restart(driver: &mut Driver, world: &mut World, program: &Program, spec: &Spec) -> Result {
        driver.flush(&mut world.state)?;
        *driver = Driver::new(program, spec);
        Ok(driver.restore(&world.state)?)
    }
}

fn parse(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap_or_else(|_| String::from_utf8_lossy(text).into())
}

impl Host for World {
    fn state(&mut self) -> &mut State {
        &mut self.state
    }

    fn emit(&mut self, to: usize, result: &[u8], _: Option<usize>, _: Option<Timestamp>) -> stylus::Result<()> {
        self.results.push((to, parse(result)));
        Ok(())
    }

    fn reject(&mut self, _: usize, reason: Reason, detail: String) {
        self.rejects.push(Reject { reason: reason.name(), detail, record: self.record.clone() });
    }

    fn reject_held(&mut self, record: &str, detail: &str) {
        self.rejects.push(Reject {
            reason: Reason::Error.name(),
            detail: detail.into(),
            record: parse(record.as_bytes()),
        });
    }

    fn wait_out(&mut self, outage: &Error, tries: u32) -> stylus::Result<()> {
        if tries + 1 < OUTAGE_TRIES {
            return Ok(());
        }
        Err(stylus::Error::Failed(format!("an outage has lasted for {OUTAGE_TRIES} calls: {outage}")))
    }
}
