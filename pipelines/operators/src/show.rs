//! Stored keys and rows as JSON, for `stylus state`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use arrow::json::writer::{JsonArray, WriterBuilder};
use serde_json::Value;
use stylus::codec::timestamp::rfc3339;
use stylus::key_group::KeyGroup;
use stylus::processor::{Held, See};
use stylus::state::{Scope, State};
use stylus::{Error, Result, Timestamp};

use crate::groups::{BOUND_COLUMNS, Grouping};
use crate::packed::unpack;

/// Values are converted this many at a time.
const BATCH_KEYS: usize = 256;

/// An object for each of the first `rows` rows.
fn objects(fields: &[FieldRef], columns: &[ArrayRef], rows: usize) -> Result<Vec<Value>> {
    if fields.is_empty() || rows == 0 {
        return Ok(vec![Value::Object(Default::default()); rows]);
    }
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    writer.write(&RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns.to_vec())?)?;
    writer.finish()?;
    serde_json::from_slice(writer.get_ref()).map_err(|cause| Error::Failed(format!("cannot show a row: {cause}")))
}

/// An object for each packed row.
pub(crate) fn rows<R: AsRef<[u8]>>(
    fields: &[FieldRef],
    packed: impl ExactSizeIterator<Item = R>,
) -> Result<Vec<Value>> {
    let (count, types) = (packed.len(), fields.iter().map(|field| field.data_type().clone()).collect::<Vec<_>>());
    objects(fields, &unpack(packed, &types)?, count)
}

pub(crate) fn row(fields: &[FieldRef], packed: &[u8]) -> Result<Value> {
    Ok(rows(fields, std::iter::once(packed))?.pop().unwrap_or_default())
}

/// Null for a time that never comes.
pub(crate) fn time(time: Timestamp) -> Value {
    rfc3339(time).into()
}

/// Shows each row of a grouping's totals, with the bounds of its window if it `has_bounds`.
pub(crate) fn totals(
    (kind, has_bounds): (&'static str, bool),
    grouping: &Grouping,
    totals: &RecordBatch,
    see: &mut See<'_>,
) -> Result<()> {
    let ((mut fields, key), mut columns, rows) = (grouping.labelled(), totals.columns().to_vec(), totals.num_rows());
    let keys = objects(&Vec::from_iter(fields.drain(key.clone())), &Vec::from_iter(columns.drain(key)), rows)?;
    let first = if has_bounds { 0 } else { BOUND_COLUMNS };
    let values = objects(&fields[first..], &columns[first..], rows)?;
    keys.into_iter().zip(values).try_for_each(|(key, value)| see(Held::new(kind, key, value)))
}

/// Gives `visit` the keys that start with `prefix`, without it, and their values, some at a time.
pub(crate) fn scan(
    state: &State,
    scopes: impl IntoIterator<Item = Scope>,
    prefix: &[u8],
    mut visit: impl FnMut(&[(Vec<u8>, Vec<u8>)]) -> Result<()>,
) -> Result<()> {
    let mut pairs = Vec::new();
    for pair in scopes.into_iter().flat_map(|scope| state.scan(scope, prefix)) {
        let (mut key, value) = pair?;
        pairs.push((key.split_off(prefix.len()), value));
        if pairs.len() == BATCH_KEYS {
            visit(&std::mem::take(&mut pairs))?;
        }
    }
    if pairs.is_empty() { Ok(()) } else { visit(&pairs) }
}

pub(crate) fn groups() -> impl Iterator<Item = Scope> {
    KeyGroup::all().map(Scope::Group)
}
