//! A node's `start`.

use stylus::codec::timestamp::Spelling;
use stylus::shard::Point;

use super::table::Value;
use crate::Error;

pub(super) fn read(value: Value<'_>) -> Result<Point, Error> {
    const FORM: &str = "\"beginning\", \"end\", or a time in quotes such as \"2025-03-01T10:00:00Z\"";
    let text = value.text_like(FORM)?;
    match (text.as_str(), Spelling::default().parse(&text)) {
        ("beginning", _) => Ok(Point::Start),
        ("end", _) => Ok(Point::End),
        (_, Some(time)) if text.parse::<f64>().is_err() => Ok(Point::Time(time)),
        _ => Err(value.error(format!("`{text}` is not {FORM}"))),
    }
}
