//! A processor whose state is the list of all the records that it has taken.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use parking_lot::Mutex;
use stylus::processor::{Advance, Context, InputTime, Processor, Records};
use stylus::state::{Scope, State};
use stylus::{Result, Timestamp};

use crate::rig::seconds;

/// The record with this time brings more state than one part of an upload holds.
pub const LARGE: i64 = 1_000;
const LARGE_BYTES: usize = 6 << 20;

/// Shows the list as it last read it from the state.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Vec<i64>>>);

impl Ledger {
    pub fn records(&self) -> Vec<i64> {
        self.0.lock().clone()
    }

    /// Each record has a key of its own, so every table of the database is needed.
    fn read(&self, state: &State) -> Result<usize> {
        let mut records = Vec::new();
        while let Some(value) = state.get(Scope::Shard, &records.len().to_be_bytes())? {
            records.push(i64::from_be_bytes(*value.first_chunk().unwrap()));
        }
        let count = records.len();
        *self.0.lock() = records;
        Ok(count)
    }
}

impl Processor for Ledger {
    fn restore(&mut self, state: &State) -> Result<()> {
        self.read(state).map(drop)
    }

    fn process(&mut self, _: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        for &time in records.columns().column(0).as_primitive::<TimestampMicrosecondType>().values() {
            let record = seconds(Timestamp(time)).unwrap();
            let mut value = vec![0; if record == LARGE { LARGE_BYTES } else { 8 }];
            fastrand::Rng::with_seed(1).fill(&mut value);
            value[..8].copy_from_slice(&record.to_be_bytes());
            let key = self.read(context.state)?.to_be_bytes();
            context.state.put(Scope::Shard, &key, value)?;
        }
        self.read(context.state)?;
        context.emit(0, records.columns(), None)
    }

    fn advance(&mut self, inputs: &[InputTime], _: &mut Context<'_>) -> Result<Advance> {
        Ok(Advance { watermarks: vec![inputs[0].watermarks.clone()], pending: false })
    }
}
