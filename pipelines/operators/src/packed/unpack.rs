//! Packed rows back into columns.

use arrow::array::{ArrayData, ArrayRef, BooleanBufferBuilder, NullBufferBuilder, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use stylus::{Error, Result};

use super::plain;

/// The columns of `rows`, which were packed from columns of `types`.
pub fn unpack<R: AsRef<[u8]>>(rows: impl IntoIterator<Item = R>, types: &[DataType]) -> Result<Vec<ArrayRef>> {
    let mut columns: Vec<_> = types.iter().map(|it| Column::new(plain(it))).collect();
    for row in rows {
        let mut rest = row.as_ref();
        if columns.iter_mut().try_for_each(|column| column.read(&mut rest)).is_none() || !rest.is_empty() {
            return Err(Error::Refused(
                "a stored row does not fit the query; do all the shards run the same one?".into(),
            ));
        }
    }
    columns.into_iter().zip(types).map(|(column, wanted)| Ok(cast(&make_array(column.finish()?), wanted)?)).collect()
}

struct Column {
    data_type: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Null,
    Bool(BooleanBufferBuilder),
    /// The usual width, for which a copy needs no call.
    Eight(Vec<u64>),
    Fixed(MutableBuffer, usize),
    Bytes(Vec<i32>, Vec<u8>),
    List(Vec<i32>, Box<Column>),
    Struct(Vec<Column>),
}

impl Column {
    fn new(data_type: DataType) -> Self {
        let values = match (&data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Values::Bool(BooleanBufferBuilder::new(0)),
            (DataType::Utf8 | DataType::Binary, _) => Values::Bytes(vec![0], Vec::new()),
            (DataType::List(item), _) => Values::List(vec![0], Box::new(Self::new(item.data_type().clone()))),
            (DataType::Struct(fields), _) => {
                Values::Struct(fields.iter().map(|it| Self::new(it.data_type().clone())).collect())
            }
            (_, Some(8)) => Values::Eight(Vec::new()),
            (_, Some(width)) => Values::Fixed(MutableBuffer::new(0), width),
            (_, None) => Values::Null,
        };
        Self { data_type, nulls: NullBufferBuilder::new(0), values }
    }

    /// Takes one value from the front of `rest`. None if it is cut short.
    fn read(&mut self, rest: &mut &[u8]) -> Option<()> {
        let is_valid = *rest.split_off_first()? != 0;
        self.nulls.append(is_valid);
        let length = |rest: &mut &[u8]| {
            if is_valid { Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize) } else { Some(0) }
        };
        match &mut self.values {
            Values::Null => {}
            Values::Bool(bits) => bits.append(is_valid && *rest.split_off_first()? != 0),
            Values::Eight(values) if is_valid => values.push(u64::from_ne_bytes(rest.split_off(..8)?.try_into().ok()?)),
            Values::Eight(values) => values.push(0),
            Values::Fixed(bytes, width) if is_valid => bytes.extend_from_slice(rest.split_off(..*width)?),
            Values::Fixed(bytes, width) => bytes.extend_zeros(*width),
            Values::Bytes(ends, bytes) => {
                let length = length(rest)?;
                bytes.extend_from_slice(rest.split_off(..length)?);
                ends.push(bytes.len().try_into().ok()?);
            }
            Values::List(ends, items) => {
                (0..length(rest)?).try_for_each(|_| items.read(rest))?;
                ends.push(items.nulls.len().try_into().ok()?);
            }
            Values::Struct(fields) if is_valid => fields.iter_mut().try_for_each(|field| field.read(rest))?,
            Values::Struct(fields) => fields.iter_mut().try_for_each(|field| field.read(&mut &[0][..]))?,
        }
        Some(())
    }

    fn finish(mut self) -> Result<ArrayData> {
        let data = ArrayData::builder(self.data_type).len(self.nulls.len()).nulls(self.nulls.finish());
        let data = match self.values {
            Values::Null => data.nulls(None),
            Values::Bool(mut bits) => data.add_buffer(bits.finish().into_inner()),
            Values::Eight(values) => data.add_buffer(Buffer::from_vec(values)),
            Values::Fixed(bytes, _) => data.add_buffer(bytes.into()),
            Values::Bytes(ends, bytes) => data.add_buffer(Buffer::from_vec(ends)).add_buffer(Buffer::from_vec(bytes)),
            Values::List(ends, items) => data.add_buffer(Buffer::from_vec(ends)).add_child_data(items.finish()?),
            Values::Struct(fields) => data.child_data(fields.into_iter().map(Self::finish).collect::<Result<_>>()?),
        };
        Ok(data.build()?)
    }
}
