//! Between the log's batches and the rows of a row group. Pure.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Int64Array, ListArray, StringBuilder, StructArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use stylus::codec::lenient;
use stylus::schema::UTC;
use stylus::{Offset, Result, Timestamp};
use stylus_client::batch::{Batch, Builder, Record};
use xxhash_rust::xxh3::Xxh3;

use crate::layout::{Layout, Own, header, header_fields};

/// The columns from which batches are rebuilt, in the order of the file.
pub(crate) const STORED: [Own; 6] = [Own::Offset, Own::AppendTime, Own::Record, Own::Key, Own::Headers, Own::Batch];

impl Layout {
    /// The declared columns of the records in `batches`, and then the `own` ones.
    pub fn rows(&self, partition: u32, batches: &[Batch], own: &[Own]) -> Result<Vec<ArrayRef>> {
        let records = batches.iter().flat_map(Batch::records).collect::<Result<Vec<_>, _>>()?;
        let values = || records.iter().map(|record| record.value);
        let lenient::Rows { mut columns, errors } = lenient::decode(&self.columns, self.time.as_deref(), values())?;
        let by_batch = |value: fn(&Batch) -> i64| {
            batches.iter().flat_map(|batch| std::iter::repeat_n(value(batch), batch.count())).collect::<Vec<_>>()
        };
        for column in own {
            columns.push(match column {
                Own::Partition => Arc::new(Int64Array::from_value(partition.into(), records.len())),
                Own::Offset => Arc::new(Int64Array::from_iter_values(records.iter().map(|it| it.offset.0 as i64))),
                Own::AppendTime => {
                    Arc::new(TimestampMicrosecondArray::from(by_batch(|it| it.appended().0)).with_timezone(UTC))
                }
                Own::Error => Arc::new(errors.clone()),
                Own::Record => Arc::new(BinaryArray::from_iter_values(values())),
                Own::Key => Arc::new(records.iter().map(|record| record.key).collect::<BinaryArray>()),
                Own::Headers => Arc::new(headers(&records)?),
                Own::Batch => Arc::new(Int64Array::from(by_batch(|it| it.offset().0 as i64))),
            });
        }
        Ok(columns)
    }
}

fn headers(records: &[Record<'_>]) -> Result<ListArray> {
    let (mut names, mut values, mut counts) = (StringBuilder::new(), BinaryBuilder::new(), Vec::new());
    for record in records {
        counts.push(record.headers().count());
        for (name, value) in record.headers() {
            names.append_value(String::from_utf8_lossy(name));
            values.append_value(value);
        }
    }
    let all = StructArray::try_new(header_fields(), vec![Arc::new(names.finish()), Arc::new(values.finish())], None)?;
    let nulls: NullBuffer = counts.iter().map(|&count| count > 0).collect();
    Ok(ListArray::try_new(Arc::new(header()), OffsetBuffer::from_lengths(counts), Arc::new(all), Some(nulls))?)
}

/// The batches of a row group that ends at `end`, from its [`STORED`] columns. None if they are not such columns.
pub(crate) fn batches(columns: &[ArrayRef], end: Offset, is_gathered: bool) -> Option<Vec<Batch>> {
    let [offsets, times, values, keys, lists, firsts] = columns else { return None };
    let (offsets, firsts) = (offsets.as_primitive_opt::<Int64Type>()?, firsts.as_primitive_opt::<Int64Type>()?);
    let times = times.as_primitive_opt::<TimestampMicrosecondType>()?;
    let (values, keys) = (values.as_binary_opt::<i32>()?, keys.as_binary_opt::<i32>()?);
    let lists = lists.as_list_opt::<i32>()?;
    let [names, contents] = lists.values().as_struct_opt()?.columns() else { return None };
    let (names, contents) = (names.as_string_opt::<i32>()?, contents.as_binary_opt::<i32>()?);

    let (mut batches, mut headers, mut next) = (Vec::new(), Vec::new(), 0);
    for run in firsts.values().chunk_by(|a, b| a == b) {
        let (rows, mut builder) = (next..next + run.len(), Builder::new());
        let (offset, appended) = (Offset(offsets.value(next) as u64), Timestamp(times.value(next)));
        next = rows.end;
        for row in rows {
            let [from, to] = [row, row + 1].map(|at| lists.value_offsets()[at] as usize);
            headers.clear();
            headers.extend((from..to).map(|at| (names.value(at), contents.value(at))));
            builder.push_with(keys.is_valid(row).then(|| keys.value(row)), values.value(row), &headers);
        }
        batches.push(match is_gathered {
            true => Batch::gathered(
                offset..offsets.values().get(next).map_or(end, |&it| Offset(it as u64)),
                appended,
                builder,
            ),
            false => Batch::new(offset, appended, builder.finish()).ok()?,
        });
    }
    Some(batches)
}

/// Of all that a node can see in the records of `batches`. Parquet itself checks nothing.
pub(crate) fn hash(batches: &[Batch]) -> u64 {
    let mut hash = Xxh3::new();
    for batch in batches {
        hash.update(&batch.offset().0.to_le_bytes());
        hash.update(&batch.appended().0.to_le_bytes());
        for record in batch.records().flatten() {
            hash.update(record.key.unwrap_or_default());
            hash.update(record.value);
            for (name, value) in record.headers() {
                hash.update(String::from_utf8_lossy(name).as_bytes());
                hash.update(value);
            }
            hash.update(b"\n");
        }
    }
    hash.digest()
}
