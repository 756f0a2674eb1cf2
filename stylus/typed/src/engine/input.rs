//! Records and parameters as a user's types, and what can be known of those types before any record comes.

use std::cell::Cell;

use serde::de::value::{MapDeserializer, U64Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, EnumAccess, VariantAccess, Visitor};
use serde::{Deserializer, Serialize, forward_to_deserialize_any};
use serde_json::{Map, Value, json};
use stylus::schema::{Column, Kind};

use crate::error::guard;
use crate::{Error, Result};

const KEY_BYTES: usize = 64 << 10;

/// What a type asks serde for.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// These fields.
    Struct(&'static [&'static str]),
    /// One of these variants.
    Enum(&'static [&'static str]),
    /// Anything else.
    Other,
}

/// A record of the input at index `input`, which picks the variant of an enum.
pub(crate) fn read<T: DeserializeOwned>(input: usize, record: &[u8]) -> Result<T> {
    // Types such as an IP address have a binary form too, and a column holds their text.
    let fields = &mut rmp_serde::Deserializer::from_read_ref(record).with_human_readable();
    T::deserialize(Tagged { input, fields }).map_err(|cause| {
        let again = rmp_serde::from_slice(record).ok().and_then(|fields| read_slowly::<T>(input, &fields).err());
        Error::reject(format!("the record does not fit the processor: {}", again.unwrap_or_else(|| cause.to_string())))
    })
}

/// Names the field in an error.
fn read_slowly<T: DeserializeOwned>(input: usize, fields: &Map<String, Value>) -> Result<T, String> {
    let (current, mut rest) = (Cell::new(None), fields.iter().map(|(name, value)| (name.as_str(), value)));
    let noted = std::iter::from_fn(|| {
        let field = rest.next();
        current.set(field.map(|(name, _)| name));
        field
    });
    let outcome = T::deserialize(Tagged { input, fields: MapDeserializer::<_, serde_json::Error>::new(noted) });
    outcome.map_err(|cause| current.get().map_or_else(|| cause.to_string(), |name| format!("`{name}`: {cause}")))
}

/// The bytes by which a key is known.
pub(crate) fn key(key: &impl Serialize) -> Result<Vec<u8>> {
    check_key(rmp_serde::to_vec(key)?)
}

pub(crate) fn check_key(key: Vec<u8>) -> Result<Vec<u8>> {
    if key.len() > KEY_BYTES {
        return Err(Error::reject(format!("its key has {} bytes, and a key may have {KEY_BYTES}", key.len())));
    }
    Ok(key)
}

/// A processor, from the table of its `params`.
pub(crate) fn parameters<T: DeserializeOwned>(params: &Value) -> Result<T> {
    guard(|| match (Shape::of::<T>(), params) {
        (Shape::Struct(_), Value::Object(fields)) => read_slowly(0, fields).map_err(Error::reject),
        _ => Ok(T::deserialize(params)?),
    })
}

/// Tries `T` on a made-up record. Only an error that every record would give counts.
pub(crate) fn misfit<T: DeserializeOwned>(input: usize, columns: &[Column]) -> Option<String> {
    let sample = |column: &Column| match column.kind {
        Kind::Text | Kind::Json => json!("text"),
        Kind::Int => json!(1),
        Kind::Float => json!(1.5),
        Kind::Bool => json!(true),
        Kind::Timestamp => json!("2025-03-01T10:00:00Z"),
    };
    let record = columns.iter().map(|column| (column.name.clone(), sample(column))).collect();
    let fault = guard(|| Ok(read_slowly::<T>(input, &record).err())).ok()??;
    let is_at = |column: &Column| fault.starts_with(&format!("`{}`: invalid type", column.name));
    let is_sure = fault.starts_with("missing field") || columns.iter().any(|it| it.kind != Kind::Json && is_at(it));
    is_sure.then_some(fault)
}

impl Shape {
    pub(crate) fn of<T: DeserializeOwned>() -> Self {
        let mut shape = Self::Other;
        // The probe always fails, once it has been told the shape.
        let _ = T::deserialize(Probe(&mut shape));
        shape
    }
}

struct Probe<'a>(&'a mut Shape);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("a probe has no value"))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, to: V) -> Result<V::Value, Self::Error> {
        self.deserialize_struct(name, &[], to)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        to: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = Shape::Struct(fields);
        self.deserialize_any(to)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: Names,
        to: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = Shape::Enum(variants);
        self.deserialize_any(to)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit newtype_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

type Names = &'static [&'static str];

/// A record's fields, which an enum reads as its variant at index `input`.
struct Tagged<D> {
    input: usize,
    fields: D,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Tagged<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, to: V) -> Result<V::Value, D::Error> {
        self.fields.deserialize_any(to)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, to: V) -> Result<V::Value, D::Error> {
        to.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, to: V) -> Result<V::Value, D::Error> {
        to.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &'static str, _: Names, to: V) -> Result<V::Value, D::Error> {
        to.visit_enum(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit seq tuple tuple_struct map
        struct identifier ignored_any
    }
}

impl<'de, D: Deserializer<'de>> EnumAccess<'de> for Tagged<D> {
    type Error = D::Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), D::Error> {
        Ok((seed.deserialize(U64Deserializer::<D::Error>::new(self.input as u64))?, self))
    }
}

impl<'de, D: Deserializer<'de>> VariantAccess<'de> for Tagged<D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, D::Error> {
        seed.deserialize(self.fields)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, to: V) -> Result<V::Value, D::Error> {
        self.fields.deserialize_any(to)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: Names, to: V) -> Result<V::Value, D::Error> {
        self.fields.deserialize_any(to)
    }
}
