//! Runs a keyed operator: carries parcels and clocks from its first half to its second, and spreads
//! large amounts of work and output over several steps.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus::codec::columnar;
use stylus::processor::{Advance, Context, Estate, Held, InputTime, See};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::{Gate, Keyed, Parcel, Part, STEP_BYTES};
use crate::rows::Rows;
use crate::tree::Time;

const FORMAT: Format = Format { name: "keyed operator's progress", version: 1 };
/// In the metadata of an empty batch, by which a shard tells the others its horizon at a drain.
const HORIZON: &str = "horizon";

/// The node's input and output through which shards send each other an operator's parcels.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    pub input: usize,
    pub output: usize,
}

pub struct Stage {
    number: u8,
    operator: Box<dyn Keyed>,
    exchange: Option<Exchange>,
    gate: Gate,
    /// The furthest horizon of any shard. All agree on it, so what is late after a drain does not depend
    /// on the number of shards.
    horizon: Timestamp,
    /// The clocks and the drain that an earlier step did not finish working towards.
    unfinished: Option<(Vec<Timestamp>, bool)>,
    /// The watermarks of the columns when work was last finished.
    watermarks: Vec<Timestamp>,
    inbox: VecDeque<Parcel>,
    outbox: VecDeque<RecordBatch>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    floors: Vec<Timestamp>,
    own_horizon: Timestamp,
    horizon: Timestamp,
    unfinished: Option<(Vec<Timestamp>, bool)>,
    watermarks: Vec<Timestamp>,
    inbox: Vec<Bytes>,
    outbox: Vec<Bytes>,
}

impl Stage {
    pub fn new(number: u8, operator: Box<dyn Keyed>, exchange: Option<Exchange>) -> Self {
        let floors = vec![Timestamp::MIN; operator.clock_count()];
        Self {
            number,
            watermarks: operator.watermarks(&floors),
            gate: Gate { floors, horizon: Timestamp::MIN, parcels: Vec::new(), is_local: exchange.is_none() },
            operator,
            exchange,
            horizon: Timestamp::MIN,
            unfinished: None,
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
        }
    }

    pub(crate) fn reads(&self, input: usize) -> bool {
        self.exchange.is_some_and(|exchange| exchange.input == input)
    }

    /// While it is, the operators below it must wait, or their rows would pile up here.
    pub(crate) fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    pub(crate) fn push(&mut self, side: usize, all: Vec<Rows>, context: &mut Context<'_>) -> Result<()> {
        all.into_iter().try_for_each(|rows| self.operator.push(side, rows, &mut self.gate, context))
    }

    /// Takes what a shard has sent.
    pub(crate) fn receive(&mut self, batch: &RecordBatch) -> Result<()> {
        match batch.schema_ref().metadata().get(HORIZON).and_then(|micros| micros.parse().ok()) {
            Some(micros) => self.horizon = self.horizon.max(Timestamp(micros)),
            None => self.inbox.push_back(Parcel::from_labelled(batch.clone())?),
        }
        Ok(())
    }

    /// Ends a step for the first half, and sets what the second works towards.
    pub(crate) fn send(
        &mut self,
        sides: &[Time],
        inputs: &[InputTime],
        advance: &mut Advance,
        context: &mut Context<'_>,
    ) -> Result<()> {
        self.operator.seal(&mut self.gate)?;
        let (clocks, draining) = (self.operator.clocks(sides), sides.iter().all(|side| side.draining));
        let parcels = std::mem::take(&mut self.gate.parcels).into_iter().filter(|parcel| parcel.len() > 0);
        let Some(Exchange { input, output }) = self.exchange else {
            self.inbox.extend(parcels);
            (self.horizon, self.unfinished) = (self.gate.horizon, Some((clocks, draining)));
            return Ok(());
        };
        let shards = context.shards();
        for parcel in parcels {
            for part in parcel.split(|group| group.shard(shards))? {
                let (shard, part) = part?;
                let batch = part.labelled()?;
                let rows = (STEP_BYTES / row_bytes(&batch)?).max(1);
                for first in (0..batch.num_rows()).step_by(rows) {
                    context.send(output, shard, &batch.slice(first, rows.min(batch.num_rows() - first)))?;
                }
            }
        }
        if draining && self.gate.horizon > Timestamp::MIN {
            let micros = std::mem::replace(&mut self.gate.horizon, Timestamp::MIN).0.to_string();
            let schema = Schema::empty().with_metadata(HashMap::from([(HORIZON.to_owned(), micros)]));
            let word = RecordBatch::new_empty(Arc::new(schema));
            (0..shards).try_for_each(|shard| context.send(output, shard, &word))?;
        }
        advance.watermarks[output] = clocks;
        self.unfinished = Some((inputs[input].watermarks.clone(), inputs[input].draining));
        Ok(())
    }

    /// Does a step's worth of the second half's work. Time moves only once all of it is done.
    pub(crate) fn work(&mut self, context: &mut Context<'_>) -> Result<(Vec<Rows>, Time)> {
        let (mut rows, mut bytes, mut has_drained) = (Vec::new(), 0, false);
        while bytes < STEP_BYTES
            && let Some((clocks, draining)) = &self.unfinished
        {
            if let Some(batch) = self.outbox.pop_front() {
                let row_bytes = row_bytes(&batch)?;
                let taken = (STEP_BYTES - bytes).div_ceil(row_bytes).min(batch.num_rows());
                if taken < batch.num_rows() {
                    self.outbox.push_front(batch.slice(taken, batch.num_rows() - taken));
                }
                bytes += taken * row_bytes;
                rows.push(Rows::results(batch.slice(0, taken)));
                continue;
            }
            let work = if let Some(parcel) = self.inbox.pop_front() {
                let (work, rest) = self.operator.receive(parcel, context)?;
                rest.into_iter().for_each(|rest| self.inbox.push_front(rest));
                work
            } else if let Some(work) = self.operator.fire(clocks, *draining, context.state)? {
                work
            } else {
                has_drained = *draining;
                let least = if has_drained { self.horizon } else { Timestamp::MIN };
                self.gate
                    .floors
                    .iter_mut()
                    .zip(clocks)
                    .for_each(|(floor, clock)| *floor = least.max(*clock).max(*floor));
                (self.watermarks, self.unfinished) = (self.operator.watermarks(&self.gate.floors), None);
                break;
            };
            bytes += work.bytes;
            self.outbox.extend(work.rows.into_iter().filter(|batch| batch.num_rows() > 0));
        }
        Ok((rows, Time { watermarks: self.watermarks.clone(), draining: has_drained }))
    }

    pub(crate) fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        self.operator.show(&self.gate.floors, state, &mut |held| see(Held { operator: self.number, ..held }))
    }

    fn key(&self) -> [u8; 2] {
        [self.number, Part::Stage as u8]
    }

    pub(crate) fn restore(&mut self, state: &State) -> Result<()> {
        self.operator.restore(state)?;
        state.get(Scope::Shard, &self.key())?.map_or(Ok(()), |bytes| self.resume(FORMAT.decode(&bytes)?))
    }

    fn resume(&mut self, stored: Stored) -> Result<()> {
        self.inbox =
            stored.inbox.iter().map(|it| Parcel::from_labelled(columnar::decode(it)?)).collect::<Result<_>>()?;
        self.outbox = stored.outbox.iter().map(|it| columnar::decode(it)).collect::<Result<_>>()?;
        (self.gate.floors, self.gate.horizon, self.horizon) = (stored.floors, stored.own_horizon, stored.horizon);
        (self.unfinished, self.watermarks) = (stored.unfinished, stored.watermarks);
        Ok(())
    }

    pub(crate) fn flush(&mut self, state: &mut State) -> Result<()> {
        self.operator.flush(state)?;
        let stored = Stored {
            floors: self.gate.floors.clone(),
            own_horizon: self.gate.horizon,
            horizon: self.horizon,
            unfinished: self.unfinished.clone(),
            watermarks: self.watermarks.clone(),
            inbox: self
                .inbox
                .drain(..)
                .map(|it| Ok(columnar::encode(&it.labelled()?)?.into()))
                .collect::<Result<_>>()?,
            outbox: self.outbox.drain(..).map(|it| Ok(columnar::encode(&it)?.into())).collect::<Result<_>>()?,
        };
        state.put(Scope::Shard, &self.key(), FORMAT.encode(&stored)?)?;
        // Steps are cut by the sizes of these batches, which must be the sizes that a restored shard sees.
        self.resume(stored)
    }

    pub(crate) fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        let Some(bytes) = estate.state.get(Scope::Shard, &self.key())? else { return Ok(()) };
        let old: Stored = FORMAT.decode(&bytes)?;
        if old.unfinished.is_some() || !old.inbox.is_empty() || !old.outbox.is_empty() {
            return Err(FORMAT.damaged("it has work left, at a step that had none"));
        }
        self.operator.inherit(estate, state)?;
        self.gate.floors.iter_mut().zip(old.floors).for_each(|(floor, old)| *floor = old.max(*floor));
        // A lone shard goes by its own horizon, so that must cover what the others had told of.
        self.horizon = self.horizon.max(old.horizon);
        self.gate.horizon = self.gate.horizon.max(old.own_horizon).max(old.horizon);
        self.watermarks = self.operator.watermarks(&self.gate.floors);
        Ok(())
    }

    /// The inbox and the outbox are left out: they are bounded, and a flush would not free them.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.operator.memory_bytes()
            + self.gate.parcels.iter().map(|it| it.batch.get_array_memory_size()).sum::<usize>()
    }
}

/// The mean size of a row. The batch has some.
fn row_bytes(batch: &RecordBatch) -> Result<usize> {
    let bytes = batch.columns().iter().map(|it| it.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
    Ok(bytes.div_ceil(batch.num_rows()).max(1))
}
