//! Joins. Each side's input has a row's own columns, then its key. The output has the left side's own
//! columns, then the right side's.

mod index;
mod interval;
mod lookup;
mod pages;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
pub use interval::{IntervalJoin, JoinSide};
pub use lookup::Lookup;
use stylus::Result;

/// The rows in whose key nothing is null, and the others, which match nothing.
fn by_null_key(keys: &[ArrayRef], rows: usize) -> (Vec<u32>, Vec<u32>) {
    let nulls: Vec<_> = keys.iter().filter_map(|key| key.logical_nulls()).collect();
    (0..rows as u32).partition(|&row| nulls.iter().all(|nulls| nulls.is_valid(row as usize)))
}

fn joined(schema: &SchemaRef, sides: [Vec<ArrayRef>; 2], rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), sides.concat(), &options)?)
}
