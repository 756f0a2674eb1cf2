//! A processor that notes what it is handed, and passes its first input on.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use parking_lot::Mutex;
use stylus::processor::{Advance, Context, InputTime, Processor, Records};
use stylus::{Result, Timestamp};

use crate::rig::{seconds, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub input: usize,
    pub time: i64,
    pub watermark: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// Those of each call.
    pieces: Vec<Vec<Row>>,
    watermarks: Vec<Option<i64>>,
}

impl Tap {
    pub fn pieces(&self) -> Vec<Vec<Row>> {
        self.0.lock().pieces.clone()
    }

    /// Each input's, after the last step.
    pub fn watermarks(&self) -> Vec<Option<i64>> {
        self.0.lock().watermarks.clone()
    }

    pub fn count(&self, input: usize) -> usize {
        let of_input = |piece: &&Vec<Row>| piece.first().is_some_and(|row| row.input == input);
        self.0.lock().pieces.iter().filter(of_input).map(Vec::len).sum()
    }

    /// All the rows, once there are at least `count`.
    pub async fn rows(&self, count: usize) -> Vec<Row> {
        until("the rows have come", async || self.0.lock().pieces.iter().map(Vec::len).sum::<usize>() >= count).await;
        self.pieces().concat()
    }

    pub async fn reaches(&self, watermarks: &[Option<i64>]) {
        until(&format!("the watermarks are {watermarks:?}"), async || self.watermarks() == watermarks).await;
    }
}

impl Processor for Tap {
    fn process(&mut self, input: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        let times = records.columns().column(0).as_primitive::<TimestampMicrosecondType>().values();
        let row = |(index, &time): (usize, &i64)| Row {
            input,
            time: seconds(Timestamp(time)).unwrap(),
            watermark: records.watermarks(0).get(index).copied().and_then(seconds),
        };
        self.0.lock().pieces.push(times.iter().enumerate().map(row).collect());
        if input == 0 { context.emit(0, records.columns(), None) } else { Ok(()) }
    }

    fn advance(&mut self, inputs: &[InputTime], _: &mut Context<'_>) -> Result<Advance> {
        self.0.lock().watermarks = inputs.iter().map(|it| it.watermarks.first().copied().and_then(seconds)).collect();
        Ok(Advance { watermarks: vec![inputs[0].watermarks.clone()], pending: false })
    }
}
