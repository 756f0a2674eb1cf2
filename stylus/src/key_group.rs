//! Keys fall into a fixed number of groups, and shards own ranges of groups, so that state is not
//! tied to a number of shards or partitions. The hash is part of the stored format.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

/// The number of key groups.
pub const KEY_GROUPS: usize = 128;

/// One of the [`KEY_GROUPS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyGroup(u8);

impl KeyGroup {
    /// Every key group, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..KEY_GROUPS as u8).map(Self)
    }

    /// Its number, below [`KEY_GROUPS`].
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The shard that owns it.
    pub fn shard(self, shards: u32) -> u32 {
        u32::from(self.0) * shards / KEY_GROUPS as u32
    }
}

/// Whether values of this type can be part of a key.
pub fn is_key_type(data_type: &DataType) -> bool {
    use DataType::{Boolean, LargeUtf8, Null, Utf8, Utf8View};
    matches!(data_type, Null | Boolean | Utf8 | LargeUtf8 | Utf8View) || data_type.is_primitive()
}

/// The key group of each of `rows` rows, whose key is `columns`.
pub fn key_groups(columns: &[ArrayRef], rows: usize) -> Result<Vec<KeyGroup>> {
    let mut hashes = vec![0; rows];
    for column in columns {
        match (column.data_type(), column.data_type().primitive_width()) {
            (DataType::Null, _) => {}
            (DataType::Boolean, _) => mix(&mut hashes, column.as_boolean().iter().map(|v| v.map(|v| [u8::from(v)]))),
            (DataType::Utf8, _) => mix(&mut hashes, column.as_string::<i32>().iter()),
            (DataType::LargeUtf8, _) => mix(&mut hashes, column.as_string::<i64>().iter()),
            (DataType::Utf8View, _) => mix(&mut hashes, column.as_string_view().iter()),
            (_, Some(width)) => {
                let data = column.to_data();
                let values = data.buffers()[0][data.offset() * width..].chunks_exact(width);
                mix(&mut hashes, values.enumerate().take(rows).map(|(row, bytes)| data.is_valid(row).then_some(bytes)));
            }
            (other, None) => return Err(Error::Failed(format!("a value of type {other} cannot be part of a key"))),
        }
    }
    Ok(hashes.into_iter().map(|hash| KeyGroup((hash % KEY_GROUPS as u64) as u8)).collect())
}

fn mix(hashes: &mut [u64], values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        if let Some(value) = value {
            *hash = xxh3_64_with_seed(value.as_ref(), *hash);
        }
    }
}
