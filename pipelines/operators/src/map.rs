//! The stateless operators: filter and project.
//!
//! DataFusion evaluates a whole batch or fails it. A batch that fails is halved until the rows at fault
//! stand alone, so only a row that fails by itself is rejected, however the rows were batched.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, prep_null_mask_filter};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use datafusion_physical_expr::PhysicalExpr;
use stylus::processor::{Context, Sieve};
use stylus::reject::Reason;
use stylus::{Result, Timestamp};

use super::rows::Rows;
use super::tree::Time;
use super::window::Bound;

pub enum Map {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Projection),
}

pub struct Projection {
    pub expressions: Vec<Arc<dyn PhysicalExpr>>,
    /// For each expression that is a time, how it follows from an input column.
    pub carries: Vec<Option<Carry>>,
    pub schema: SchemaRef,
}

/// A time column put through functions that never decrease, so that its watermarks can go the same way.
#[derive(Clone, Debug)]
pub struct Carry {
    pub column: usize,
    pub bounds: Vec<Bound>,
}

impl Projection {
    /// Adds a column that is no time, and returns its index.
    pub fn push(&mut self, expression: Arc<dyn PhysicalExpr>, field: Field) -> usize {
        self.expressions.push(expression);
        self.carries.push(None);
        self.schema = Arc::new(Schema::new([self.schema.fields(), &[Arc::new(field)][..]].concat()));
        self.expressions.len() - 1
    }
}

impl Carry {
    fn apply(&self, watermarks: &Arc<[Timestamp]>) -> Arc<[Timestamp]> {
        let through =
            |watermarks: Arc<[Timestamp]>, bound: &Bound| watermarks.iter().copied().map(bound.of_many()).collect();
        self.bounds.iter().fold(watermarks.clone(), through)
    }
}

impl Map {
    pub(crate) fn apply(&self, all: Vec<Rows>, context: &mut Context<'_>) -> Result<Vec<Rows>> {
        let mut mapped = Vec::with_capacity(all.len());
        for rows in all {
            mapped.extend(self.apply_one(rows, context)?.filter(|rows| rows.len() > 0));
        }
        Ok(mapped)
    }

    fn apply_one(&self, rows: Rows, context: &mut Context<'_>) -> Result<Option<Rows>> {
        let Projection { expressions, carries, schema } = match self {
            Self::Filter(predicate) => {
                return rows.select(&Verdicts::of(Some(predicate), &rows, context)?.passed).map(Some);
            }
            Self::Project(projection) => projection,
        };
        let (values, failed) = evaluate(expressions, &rows, context)?;
        let Some(values) = values else { return Ok(None) };
        let rows = if failed.is_empty() { rows } else { rows.select(&others(&failed, rows.len()))? };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let carry = |carry: &Option<Carry>| {
            let carry = carry.as_ref()?;
            rows.watermarks[carry.column].as_ref().map(|watermarks| carry.apply(watermarks))
        };
        Ok(Some(Rows {
            batch: RecordBatch::try_new_with_options(schema.clone(), values, &options)?,
            watermarks: carries.iter().map(carry).collect(),
            origins: rows.origins,
        }))
    }

    pub(crate) fn time(&self, time: Time) -> Time {
        let Self::Project(projection) = self else { return time };
        let carry = |carry: &Carry| carry.bounds.iter().fold(time.watermarks[carry.column], |it, bound| bound.of(it));
        let watermarks = projection.carries.iter().map(|it| it.as_ref().map_or(Timestamp::MIN, carry)).collect();
        Time { watermarks, ..time }
    }
}

/// What a condition says of some rows.
pub(crate) struct Verdicts {
    pub(crate) passed: Vec<u32>,
    /// These have been rejected.
    pub(crate) failed: Vec<u32>,
}

impl Verdicts {
    /// With no predicate, all pass.
    pub(crate) fn of(
        predicate: Option<&Arc<dyn PhysicalExpr>>,
        rows: &Rows,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        let Some(predicate) = predicate else {
            return Ok(Self { passed: others(&[], rows.len()), failed: Vec::new() });
        };
        let (values, failed) = evaluate(std::slice::from_ref(predicate), rows, context)?;
        // A predicate that is just NULL has no boolean type, and keeps nothing.
        let mask = values.as_ref().and_then(|values| values[0].as_boolean_opt());
        let mut passed = mask.map(passing).unwrap_or_default();
        if !failed.is_empty() {
            let evaluated = others(&failed, rows.len());
            passed.iter_mut().for_each(|row| *row = evaluated[*row as usize]);
        }
        Ok(Self { passed, failed })
    }
}

/// The rows for which `mask` is true, and not false or null.
pub(crate) fn passing(mask: &BooleanArray) -> Vec<u32> {
    let mask = if mask.null_count() > 0 { prep_null_mask_filter(mask) } else { mask.clone() };
    mask.values().set_indices_u32().collect()
}

/// `predicate`, over these `columns` of an input. It gives up on a batch in which any row fails.
pub(crate) fn sieve(predicate: Arc<dyn PhysicalExpr>, columns: Vec<usize>) -> Sieve {
    Sieve(Arc::new(move |batch| {
        let values = attempt(std::slice::from_ref(&predicate), &batch.project(&columns).ok()?).ok()?;
        values[0].as_boolean_opt().cloned()
    }))
}

/// The rows that are not among `failed`, which ascend.
fn others(failed: &[u32], rows: usize) -> Vec<u32> {
    (0..rows as u32).filter(|row| failed.binary_search(row).is_err()).collect()
}

/// The values for the rows on which all `expressions` succeed, if any do; and the others, which are rejected.
fn evaluate(
    expressions: &[Arc<dyn PhysicalExpr>],
    rows: &Rows,
    context: &mut Context<'_>,
) -> Result<(Option<Vec<ArrayRef>>, Vec<u32>)> {
    let (mut parts, mut failed) = (Vec::new(), Vec::new());
    let mut ranges = Vec::from_iter((rows.len() > 0).then(|| 0..rows.len()));
    while let Some(range) = ranges.pop() {
        match attempt(expressions, &rows.batch.slice(range.start, range.len())) {
            Ok(values) => parts.push(values),
            Err(detail) if range.len() == 1 => {
                rows.reject(range.start, Reason::Error, detail, context);
                failed.push(range.start as u32);
            }
            Err(_) => {
                let middle = range.start + range.len() / 2;
                ranges.extend([middle..range.end, range.start..middle]);
            }
        }
    }
    if parts.len() <= 1 {
        return Ok((parts.pop(), failed));
    }
    let joined = |column: usize| concat(&parts.iter().map(|part| part[column].as_ref()).collect::<Vec<_>>());
    Ok((Some((0..expressions.len()).map(joined).collect::<Result<_, _>>()?), failed))
}

fn attempt(expressions: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> Result<Vec<ArrayRef>, String> {
    let all =
        || expressions.iter().map(|it| it.evaluate(batch)?.into_array(batch.num_rows())).collect::<Result<_, _>>();
    // Some of DataFusion's functions panic on extreme values, and no record may stop a node.
    match catch_unwind(AssertUnwindSafe(all)) {
        Ok(outcome) => outcome.map_err(|error| detail(&error)),
        Err(_) => Err("a function failed on this row's values".into()),
    }
}

fn detail(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::DivideByZero) => {
            "division by zero".into()
        }
        root => root.message().into_owned(),
    }
}
