//! The engine as one of the runtime's processors.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};
use stylus::budget::StepLimit;
use stylus::key_group::KeyGroup;
use stylus::node::Node;
use stylus::processor::{Advance, Context, Heir, InputTime, Processor, Records, See};
use stylus::reject::Reason;
use stylus::schema::Column;
use stylus::state::State;
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::driver::Driver;
use super::row::Rows;
use super::{Arrival, Encoding, Host, Parcel, ReadAt};
use crate::plan::Spec;
use crate::{Error, error};

const LETTER: Format = Format { name: "message between shards", version: 1 };
const LETTER_BYTES: usize = 1 << 20;

pub(crate) struct Adapter {
    driver: Driver,
    encoding: Encoding,
    /// For each input from outside, the columns of a record, and the place of its time among all its columns.
    inputs: Vec<(Vec<Column>, Option<usize>)>,
    /// The index of the repartition output, if there is one.
    exchange: Option<usize>,
}

/// What one shard sends another.
#[derive(Serialize, Deserialize)]
struct Letter {
    parcels: Vec<Parcel>,
    /// At a drain, how far the sender's records reach.
    horizon: Option<Timestamp>,
}

impl Adapter {
    pub(crate) fn new(driver: Driver, encoding: Encoding, spec: &Spec, node: &Node) -> Self {
        let inputs = node.inputs.iter().zip(&spec.inputs).map(|(input, inlet)| {
            let time = input.columns.iter().position(|column| input.times.first() == Some(&column.name));
            (input.columns.iter().take(inlet.fields).cloned().collect(), time)
        });
        Self { driver, encoding, inputs: inputs.collect(), exchange: spec.repartitions.then_some(spec.outputs.len()) }
    }

    fn receive(&mut self, batch: &RecordBatch, context: &mut Context<'_>) -> Result<()> {
        let letters = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>());
        for letter in letters.ok_or_else(|| LETTER.damaged("it is from another kind of node"))?.iter().flatten() {
            let Letter { parcels, horizon } = LETTER.decode(letter)?;
            self.driver.receive(parcels, horizon, context)?;
        }
        Ok(())
    }

    fn distribute(&self, parcels: Vec<Parcel>, context: &mut Context<'_>) -> Result<()> {
        let mut shares: Vec<(Vec<Parcel>, usize)> = (0..context.shards()).map(|_| (Vec::new(), 0)).collect();
        for parcel in parcels {
            let shard = KeyGroup::of(&parcel.key).shard(context.shards());
            let (share, bytes) = &mut shares[shard as usize];
            *bytes += parcel.key.len() + parcel.content.len();
            share.push(parcel);
            if *bytes >= LETTER_BYTES {
                *bytes = 0;
                self.send(shard, std::mem::take(share), None, context)?;
            }
        }
        let mut rest = (0..).zip(shares).filter(|(_, (share, _))| !share.is_empty());
        rest.try_for_each(|(shard, (share, _))| self.send(shard, share, None, context))
    }

    fn send(&self, to: u32, parcels: Vec<Parcel>, horizon: Option<Timestamp>, context: &mut Context<'_>) -> Result<()> {
        let Some(output) = self.exchange else { return Ok(()) };
        let letter: ArrayRef = Arc::new(BinaryArray::from_iter_values([LETTER.encode(&Letter { parcels, horizon })?]));
        context.send(output, to, &RecordBatch::try_from_iter([("letter", letter)])?)
    }
}

impl Processor for Adapter {
    fn restore(&mut self, state: &State) -> Result<()> {
        self.driver.restore(state)
    }

    fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        self.driver.show(state, see)
    }

    fn process(&mut self, input: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        let batch = records.columns();
        let Some((columns, time)) = self.inputs.get(input) else { return self.receive(batch, context) };
        let times = time.and_then(|column| batch.column(column).as_primitive_opt::<TimestampMicrosecondType>());
        let rows = Rows::new(columns, batch);
        let (mut bytes, mut places) = (Vec::new(), Vec::with_capacity(batch.num_rows()));
        for row in 0..batch.num_rows() {
            let start = bytes.len();
            match rows.write(row, self.encoding, &mut bytes) {
                Ok(()) => places.push((row, start..bytes.len())),
                Err(error) => context.reject(row, Reason::Malformed, error.to_string()),
            }
        }
        let arrivals = places.into_iter().map(|(row, place)| Arrival {
            row,
            input,
            time: times.map_or(context.clock, |times| Timestamp(times.value(row))),
            watermark: records.watermarks(0).get(row).copied().unwrap_or(Timestamp::MIN),
            is_ahead: context.is_ahead(row),
            record: &bytes[place],
        });
        let arrivals = arrivals.collect();
        let parcels = self.driver.take(arrivals, context)?;
        self.distribute(parcels, context)
    }

    fn advance(&mut self, inputs: &[InputTime], context: &mut Context<'_>) -> Result<Advance> {
        let (outside, inside) = inputs.split_at(self.inputs.len());
        let (sent, has_sent_all) = slowest(outside);
        let horizon = has_sent_all.then(|| self.driver.take_horizon());
        let (clock, draining) = if inside.is_empty() {
            self.driver.receive(Vec::new(), horizon, context)?;
            (sent, has_sent_all)
        } else {
            for shard in (0..context.shards()).filter(|_| horizon > Some(Timestamp::MIN)) {
                self.send(shard, Vec::new(), horizon, context)?;
            }
            slowest(inside)
        };
        let pending = !self.driver.advance(clock, draining, context)?;
        let mut watermarks = self.driver.watermarks();
        watermarks.extend(self.exchange.map(|_| vec![sent]));
        Ok(Advance { watermarks, pending })
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.driver.flush(state)
    }

    fn memory_bytes(&self) -> usize {
        self.driver.memory_bytes()
    }

    fn commits_every(&self) -> Option<StepLimit> {
        self.driver.commits_every()
    }

    fn heir(&mut self) -> Option<&mut dyn Heir> {
        Some(&mut self.driver)
    }
}

/// The least watermark of `inputs`, and whether all of them are at a drain.
fn slowest(inputs: &[InputTime]) -> (Timestamp, bool) {
    let watermarks = inputs.iter().map(|input| input.watermarks.first().copied().unwrap_or(Timestamp::MIN));
    (watermarks.min().unwrap_or(Timestamp::MIN), inputs.iter().all(|input| input.draining))
}

impl Host for Context<'_> {
    fn state(&mut self) -> &mut State {
        self.state
    }

    fn emit(&mut self, to: usize, result: &[u8], row: Option<usize>, behind: Option<Timestamp>) -> Result<()> {
        self.emit_record(to, result, row, behind)
    }

    fn reject(&mut self, row: usize, reason: Reason, detail: String) {
        Context::reject(self, row, reason, detail);
    }

    fn reject_held(&mut self, record: &str, detail: &str) {
        self.reject_result(record, Reason::Error, detail);
    }

    fn read_at(&self, row: usize) -> Option<ReadAt> {
        self.position(row)
    }

    fn reject_read(&mut self, input: usize, at: Option<ReadAt>, record: &str, detail: &str) {
        self.reject_earlier(input, at, record, detail);
    }

    fn wait_out(&mut self, outage: &Error, tries: u32) -> Result<()> {
        error::pause(outage, tries);
        Ok(())
    }
}
