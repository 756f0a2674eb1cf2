//! `now()`, `random()` and their kin, drawn from the step's clock and seed, so that a repeated step
//! gives the same values.

use std::sync::Arc;

use arrow::array::{Float64Array, StringArray};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use stylus::Timestamp;
use stylus::schema::{Kind, UTC};
use stylus_operators::functions::step;

const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Which {
    Now,
    Date,
    Time,
    Random,
    Uuid,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Volatile {
    name: String,
    which: Which,
    signature: Signature,
}

/// Our version of the DataFusion function `name`, if it needs one.
pub(super) fn replacement(name: &str) -> Option<ScalarUDF> {
    let which = match name {
        "now" => Which::Now,
        "current_date" => Which::Date,
        "current_time" => Which::Time,
        "random" => Which::Random,
        "uuid" => Which::Uuid,
        _ => return None,
    };
    Some(Volatile { name: name.into(), which, signature: Signature::nullary(Volatility::Volatile) }.into())
}

impl ScalarUDFImpl for Volatile {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.which {
            Which::Now => Kind::Timestamp.data_type(),
            Which::Date => DataType::Date32,
            Which::Time => DataType::Time64(TimeUnit::Microsecond),
            Which::Random => DataType::Float64,
            Which::Uuid => DataType::Utf8,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = 0..args.number_rows;
        Ok(step::with(|Timestamp(clock), random| match self.which {
            Which::Now => ScalarValue::TimestampMicrosecond(Some(clock), Some(UTC.into())).into(),
            Which::Date => ScalarValue::Date32(i32::try_from(clock.div_euclid(DAY_MICROS)).ok()).into(),
            Which::Time => ScalarValue::Time64Microsecond(Some(clock.rem_euclid(DAY_MICROS))).into(),
            Which::Random => ColumnarValue::Array(Arc::new(Float64Array::from_iter_values(rows.map(|_| random.f64())))),
            Which::Uuid => ColumnarValue::Array(Arc::new(StringArray::from_iter_values(rows.map(|_| uuid(random))))),
        }))
    }
}

/// A version 4 UUID.
fn uuid(random: &mut fastrand::Rng) -> String {
    let (first, second, version) = (random.u32(..), random.u16(..), random.u16(0x4000..0x5000));
    format!("{first:08x}-{second:04x}-{version:04x}-{:04x}-{:012x}", random.u16(0x8000..0xc000), random.u64(..1 << 48))
}
