//! Looks into JSON objects without building them.

use jiter::{Jiter, JiterError, Peek};
use stylus::Timestamp;
use stylus::schema::Column;

use crate::{Error, Result};

/// The field `name` as it is written, once all of `object` has been checked. Of two, the last counts.
pub(crate) fn field<'a>(object: &'a [u8], name: &str) -> Result<Option<&'a [u8]>> {
    let mut json = Jiter::new(object);
    if json.peek() != Ok(Peek::Object) || str::from_utf8(object).is_err() {
        return Err(not_an_object());
    }
    let mut find = || {
        let (mut found, mut key) = (None, json.known_object()?);
        while let Some(is_it) = key.map(|key| key == name) {
            let (value, start) = (json.peek()?, json.current_index());
            json.known_skip(value)?;
            if is_it {
                found = object.get(start..json.current_index());
            }
            key = json.next_key()?;
        }
        json.finish().map(|()| found)
    };
    find().map_err(|_: JiterError| not_an_object())
}

/// The time that a reader of `column` will find in `object`.
pub(crate) fn time(object: &[u8], column: &Column) -> Result<Timestamp> {
    let parse = |written: &[u8]| match Jiter::new(written).next_str() {
        Ok(text) => column.spelling.parse(text),
        Err(_) => column.spelling.parse(str::from_utf8(written).ok()?),
    };
    let missing = || Error::reject(format!("a result has no timestamp in `{}`, which is the `time`", column.name));
    field(object, &column.name)?.and_then(parse).ok_or_else(missing)
}

pub(crate) fn not_an_object() -> Error {
    Error::reject("a result is not a JSON object")
}
