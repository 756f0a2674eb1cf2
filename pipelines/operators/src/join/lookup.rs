//! A look-up in a table. Every shard holds the whole table, so rows stay where they are, in order and
//! with their watermarks, as through any stateless operator.
//!
//! Key: operator (1 byte), a byte for tables, the packed key. Value: the packed row.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use bytes::Bytes;
use datafusion_physical_expr::PhysicalExpr;
use stylus::processor::{Context, Estate, Held, See};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::{by_null_key, joined};
use crate::keyed::Part;
use crate::map::Verdicts;
use crate::packed::{nulls, pack, unpack};
use crate::rows::Rows;
use crate::show;
use crate::tree::Time;

const FORMAT: Format = Format { name: "table's row", version: 1 };
/// What a row costs in the cache, beside its bytes.
const ROW_BYTES: usize = 160;

pub struct Lookup {
    pub number: u8,
    /// 0 if the table is on the left.
    pub table_side: usize,
    pub table_types: Vec<DataType>,
    pub keys: Vec<FieldRef>,
    /// A row that matches nothing is emitted.
    pub is_outer: bool,
    pub residual: Option<Arc<dyn PhysicalExpr>>,
    pub output: SchemaRef,
    pub cache: Cache,
}

/// The rows read since the last flush, and the keys found to have none.
#[derive(Default)]
pub struct Cache {
    rows: foldhash::HashMap<Vec<u8>, Option<Bytes>>,
    bytes: usize,
}

impl Lookup {
    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&[self.number, Part::Table as u8], key].concat()
    }

    /// Takes rows of the table.
    pub(crate) fn store(&mut self, rows: &Rows, state: &mut State) -> Result<()> {
        let (own, key) = rows.batch.columns().split_at(self.table_types.len());
        let (own, keys) = (pack(own, rows.len())?, pack(key, rows.len())?);
        for row in by_null_key(key, rows.len()).0.into_iter().map(|row| row as usize) {
            self.cache.rows.remove(keys.value(row));
            state.put(Scope::Shard, &self.key(keys.value(row)), [&[FORMAT.version], own.value(row)].concat())?;
        }
        Ok(())
    }

    fn find(&mut self, key: &[u8], state: &State) -> Result<Option<Bytes>> {
        if let Some(known) = self.cache.rows.get(key) {
            return Ok(known.clone());
        }
        let row = state
            .get(Scope::Shard, &self.key(key))?
            .map(|it| FORMAT.content(&it).map(Bytes::copy_from_slice))
            .transpose()?;
        self.cache.bytes += ROW_BYTES + key.len() + row.as_ref().map_or(0, Bytes::len);
        self.cache.rows.insert(key.to_vec(), row.clone());
        Ok(row)
    }

    pub(crate) fn join(&mut self, rows: &Rows, context: &mut Context<'_>) -> Result<Rows> {
        let keys = pack(&rows.batch.columns()[self.own_columns()..], rows.len())?;
        let unknown = keys.iter().flatten().filter(|key| !self.cache.rows.contains_key(*key));
        context.state.read_ahead(unknown.map(|key| (Scope::Shard, self.key(key))))?;
        let mut found = keys.iter().flatten().map(|key| self.find(key, context.state)).collect::<Result<Vec<_>>>()?;
        let hits: Vec<_> = (0..).zip(&found).filter_map(|(row, found)| found.as_ref().map(|_| row)).collect();
        let mut is_kept = vec![self.is_outer; rows.len()];
        let candidates = self.joined(rows, &hits, &found)?;
        let Verdicts { passed, failed } = Verdicts::of(self.residual.as_ref(), &candidates, context)?;
        if passed.len() == rows.len() || !self.is_outer {
            return candidates.select(&passed);
        }
        let mut passed = passed.into_iter().peekable();
        for (candidate, &row) in (0..).zip(&hits) {
            found[row as usize].take_if(|_| passed.next_if_eq(&candidate).is_none());
        }
        failed.into_iter().for_each(|candidate| is_kept[hits[candidate as usize] as usize] = false);
        let kept: Vec<_> = (0..).zip(is_kept).filter_map(|(row, is_kept)| is_kept.then_some(row)).collect();
        self.joined(rows, &kept, &found)
    }

    /// The rows at `indices`, each with what was `found` for it.
    fn joined(&self, rows: &Rows, indices: &[u32], found: &[Option<Bytes>]) -> Result<Rows> {
        let nulls = nulls(self.table_types.len());
        let table =
            unpack(indices.iter().map(|&row| found[row as usize].as_deref().unwrap_or(&nulls)), &self.table_types)?;
        let Rows { batch, origins, watermarks } = rows.select(indices)?;
        let batch = joined(&self.output, self.arranged(table, batch.columns()), indices.len())?;
        Ok(Rows { batch, origins, watermarks: self.arranged(vec![None; self.table_types.len()], &watermarks).concat() })
    }

    pub(crate) fn time(&self, time: Time) -> Time {
        Time {
            watermarks: self.arranged(vec![Timestamp::MIN; self.table_types.len()], &time.watermarks).concat(),
            ..time
        }
    }

    pub(crate) fn show(&self, state: &State, see: &mut See<'_>) -> Result<()> {
        let fields = &self.output.fields()[self.table_side * self.own_columns()..][..self.table_types.len()];
        show::scan(state, [Scope::Shard], &self.key(&[]), |pairs| {
            let rows = pairs.iter().map(|(_, value)| FORMAT.content(value)).collect::<Result<Vec<_>>>()?;
            let (keys, rows) =
                (show::rows(&self.keys, pairs.iter().map(|it| &it.0))?, show::rows(fields, rows.iter())?);
            let held = |(key, row)| Held { operator: self.number, ..Held::new("table", key, row) };
            keys.into_iter().zip(rows).map(held).try_for_each(&mut *see)
        })
    }

    fn own_columns(&self) -> usize {
        self.output.fields().len() - self.table_types.len()
    }

    /// Something for each column of the table and of the stream, in the output's order and without the key.
    fn arranged<T: Clone>(&self, table: Vec<T>, stream: &[T]) -> [Vec<T>; 2] {
        let mut sides = [table, stream[..self.own_columns()].to_vec()];
        sides.swap(0, self.table_side);
        sides
    }

    pub(crate) fn inherit(&self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        let mut rows = estate.has_copies.then(|| estate.state.scan(Scope::Shard, &self.key(&[]))).into_iter().flatten();
        rows.try_for_each(|pair| pair.and_then(|(key, row)| state.put(Scope::Shard, &key, row)))
    }

    pub(crate) fn flush(&mut self) {
        self.cache = Cache::default();
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.cache.bytes
    }
}
