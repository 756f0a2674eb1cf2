//! A key as bytes that are equal when its values are, however each was spelled.

use serde_json::Value;
use stylus::codec::timestamp::Spelling;
use stylus::schema::{Column, Kind};

/// For each column, a zero for null, or else a one, the value's length and the value.
#[derive(Default)]
pub(super) struct Key(Vec<u8>);

impl Key {
    /// Adds the value of the next column. None if `text` is not of its type.
    pub(super) fn push(&mut self, column: &Column, text: Option<&str>) -> Option<()> {
        self.0.push(text.is_some().into());
        if let Some(text) = text {
            let value = canonical(column, text)?;
            self.0.extend_from_slice(&u32::try_from(value.len()).ok()?.to_be_bytes());
            self.0.extend_from_slice(&value);
        }
        Some(())
    }

    /// The name of one of this key's entries in a view.
    pub(super) fn entry(&self, number: u32) -> Vec<u8> {
        [&self.0[..], &number.to_be_bytes()].concat()
    }
}

fn canonical(column: &Column, text: &str) -> Option<Vec<u8>> {
    let word = text.trim_ascii();
    let float = || word.parse::<f64>().ok().filter(|value| value.is_finite());
    let whole = || float().filter(|value| value.fract() == 0.0 && value.abs() < 2_f64.powi(53)).map(|it| it as i64);
    Some(match column.kind {
        Kind::Text => text.into(),
        Kind::Int => word.parse().ok().or_else(whole)?.to_be_bytes().into(),
        // Adding zero makes -0 and 0 one key.
        Kind::Float => (float()? + 0.0).to_be_bytes().into(),
        Kind::Bool => vec![word.parse::<bool>().ok()?.into()],
        Kind::Timestamp => {
            column.spelling.parse(word).or_else(|| Spelling::default().parse(word))?.0.to_be_bytes().into()
        }
        Kind::Json => {
            let mut value: Value = serde_json::from_str(text).ok()?;
            value.sort_all_objects();
            value.to_string().into()
        }
    })
}
