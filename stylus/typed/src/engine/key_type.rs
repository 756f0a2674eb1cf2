//! Describes a Rust key's type by what it asks serde for, so that a change which would strand stored keys is noticed.
//!
//! Types that store the same have the same description: integers of any width, a tuple and a struct, a newtype or an
//! `Option` and what it holds. The probe makes up a value as it goes. If the type refuses that, as one that
//! validates its text may, the description ends there.

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use crate::error::guard;

/// Ends the description of a type that holds itself.
const MOST_PARTS: usize = 256;

type Names = &'static [&'static str];

#[derive(Default)]
struct Probe {
    text: String,
    parts: usize,
}

/// The items of a tuple or a list.
struct Items<'a> {
    probe: &'a mut Probe,
    given: usize,
    count: usize,
}

/// Stored checkpoints are compared with this text, so its wording is fixed.
pub(crate) fn of<K: DeserializeOwned>() -> String {
    let mut probe = Probe::default();
    // What it has been asked by then is all that can be known.
    let _ = guard(|| Ok(K::deserialize(&mut probe).is_ok()));
    probe.text
}

impl Probe {
    fn note(&mut self, word: &str) -> Result<(), Error> {
        self.text += word;
        self.parts += 1;
        if self.parts < MOST_PARTS { Ok(()) } else { Err(de::Error::custom("the type has no end")) }
    }

    fn items<'de, V: Visitor<'de>>(&mut self, open: &str, count: usize, to: V) -> Result<V::Value, Error> {
        self.note(open)?;
        let value = to.visit_seq(Items { probe: self, given: 0, count });
        self.text.push(')');
        value
    }
}

macro_rules! plain {
    ($word:literal, $visit:ident $arguments:tt: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
            self.note($word)?;
            to.$visit $arguments
        }
    )+};
}

impl<'de> Deserializer<'de> for &mut Probe {
    type Error = Error;

    plain!("int", visit_i64(1): deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    plain!("int", visit_u64(1): deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    plain!("wide int", visit_u64(1): deserialize_i128 deserialize_u128);
    plain!("short float", visit_f32(1.0): deserialize_f32);
    plain!("float", visit_f64(1.0): deserialize_f64);
    plain!("bool", visit_bool(true): deserialize_bool);
    plain!("text", visit_str("a"): deserialize_char deserialize_str deserialize_string deserialize_identifier);
    plain!("bytes", visit_bytes(&[1; 16]): deserialize_bytes deserialize_byte_buf);
    plain!("nothing", visit_unit(): deserialize_unit);
    plain!("map", visit_unit(): deserialize_map);
    plain!("any", visit_i64(1): deserialize_any deserialize_ignored_any);

    fn deserialize_option<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        self.note("")?;
        to.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, to: V) -> Result<V::Value, Error> {
        self.note("")?;
        to.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, to: V) -> Result<V::Value, Error> {
        self.note("()")?;
        to.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        self.items("list(", 1, to)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, to: V) -> Result<V::Value, Error> {
        self.items("(", count, to)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        count: usize,
        to: V,
    ) -> Result<V::Value, Error> {
        self.items("(", count, to)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &'static str, fields: Names, to: V) -> Result<V::Value, Error> {
        self.items("(", fields.len(), to)
    }

    /// A variant is stored by name, so one can be added, and they are left out. The description goes on only past an
    /// enum whose first variant is plain.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &'static str, _: Names, to: V) -> Result<V::Value, Error> {
        self.note("enum")?;
        to.visit_enum(de::value::U32Deserializer::<Error>::new(0))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.given == self.count {
            return Ok(None);
        }
        self.probe.note(if self.given > 0 { ", " } else { "" })?;
        self.given += 1;
        seed.deserialize(&mut *self.probe).map(Some)
    }
}

#[cfg(test)]
#[allow(dead_code)]
mod tests {
    use serde::Deserialize;

    use super::of;
    use crate::Time;

    #[derive(Deserialize)]
    struct Id(u32);

    #[derive(Deserialize)]
    enum Side {
        Left,
        Right,
    }

    #[derive(Deserialize)]
    struct Named {
        side: Side,
        id: Option<Id>,
        at: Time,
        tags: Vec<String>,
    }

    #[derive(Deserialize)]
    struct Endless(Option<Box<Endless>>);

    #[test]
    fn types_are_described_by_what_they_store() {
        assert_eq!(of::<Named>(), "(enum, int, any, list(text))");
        assert_eq!(of::<(Side, i64, Time, Vec<char>)>(), of::<Named>());
        assert_eq!([of::<String>(), of::<Id>(), of::<f64>(), of::<(bool,)>()], ["text", "int", "float", "(bool)"]);
        assert_eq!(of::<Endless>(), "");
    }
}
