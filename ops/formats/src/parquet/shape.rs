//! The Arrow type to decode a column as, and what Parquet knows of it that the type does not say.

use std::slice::Iter;
use std::sync::Arc;

use ::parquet::basic::{ConvertedType, LogicalType, Type};
use ::parquet::schema::types::ColumnDescPtr;
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use stylus::schema::Kind;

pub(super) struct Shape {
    pub(super) field: FieldRef,
    pub(super) meaning: Meaning,
    pub(super) children: Vec<Shape>,
}

/// Of a string of bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Plain,
    Text,
    Json,
    Uuid,
}

impl Shape {
    /// Takes the field's `leaves`, which lie in the same order as Arrow's.
    pub(super) fn of(field: &FieldRef, leaves: &mut Iter<'_, ColumnDescPtr>) -> Self {
        let (mut children, mut meaning) = (Vec::new(), Meaning::Plain);
        let mut child = |field: &FieldRef| {
            let shape = Self::of(field, leaves);
            let field = shape.field.clone();
            children.push(shape);
            field
        };
        let data_type = match field.data_type() {
            DataType::List(item) => DataType::List(child(item)),
            DataType::Map(entry, is_sorted) => DataType::Map(child(entry), *is_sorted),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
            plain => {
                let leaf = leaves.next();
                meaning = leaf.map_or(Meaning::Plain, Meaning::of);
                match plain {
                    // A view does not copy a dictionary's value for each row.
                    DataType::Utf8 => DataType::Utf8View,
                    DataType::Binary => DataType::BinaryView,
                    // In nanoseconds, a year such as 9999 would wrap round.
                    DataType::Timestamp(..) if leaf.is_some_and(|leaf| leaf.physical_type() == Type::INT96) => {
                        DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
                    }
                    other => other.clone(),
                }
            }
        };
        Self { field: Arc::new(field.as_ref().clone().with_data_type(data_type)), meaning, children }
    }

    /// The decoder would drop an interval's months.
    pub(super) fn is_readable(&self) -> bool {
        !matches!(self.field.data_type(), DataType::Interval(_)) && self.children.iter().all(Self::is_readable)
    }

    /// The type of column that holds its values.
    pub(super) fn kind(&self) -> Kind {
        match self.field.data_type() {
            DataType::Boolean => Kind::Bool,
            DataType::Timestamp(..) | DataType::Date32 => Kind::Timestamp,
            other if other.is_integer() => Kind::Int,
            other if other.is_numeric() => Kind::Float,
            other if other.is_nested() || self.meaning == Meaning::Json => Kind::Json,
            _ => Kind::Text,
        }
    }
}

impl Meaning {
    fn of(leaf: &ColumnDescPtr) -> Self {
        match (leaf.logical_type_ref(), leaf.converted_type()) {
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => Self::Json,
            (Some(LogicalType::Enum), _) | (_, ConvertedType::ENUM) => Self::Text,
            _ => Self::Plain,
        }
    }
}
