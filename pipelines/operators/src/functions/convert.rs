//! Conversions that the planner puts around a query's own expressions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type};
use arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, Expr, Volatility, create_udf};

/// Sums of integers are kept in this, where they cannot overflow on the way to a total that fits.
pub const WIDE: DataType = DataType::Decimal128(38, 0);

fn call(name: &str, argument: Expr, from: DataType, to: DataType, convert: fn(&ArrayRef) -> Result<ArrayRef>) -> Expr {
    let invoke = move |arguments: &[ColumnarValue]| match &arguments[0] {
        ColumnarValue::Array(array) => convert(array).map(ColumnarValue::Array),
        ColumnarValue::Scalar(scalar) => {
            datafusion_common::ScalarValue::try_from_array(&convert(&scalar.to_array()?)?, 0).map(ColumnarValue::Scalar)
        }
    };
    create_udf(name, vec![from], to, Volatility::Immutable, Arc::new(invoke)).call(vec![argument])
}

pub fn widen(int: Expr) -> Expr {
    call("widen", int, DataType::Int64, WIDE, |array| {
        Ok(Arc::new(array.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(WIDE)))
    })
}

pub fn narrow(sum: Expr) -> Expr {
    call("narrow", sum, WIDE, DataType::Int64, |array| {
        let fit = |sum| i64::try_from(sum).map_err(|_| exec_datafusion_err!("the sum {sum} does not fit in an int"));
        Ok(Arc::new(array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(fit)?))
    })
}

/// A list or a struct as JSON text.
pub fn to_json(nested: Expr, from: DataType) -> Expr {
    call("to_json", nested, from, DataType::Utf8, |array| {
        let field = Arc::new(Field::new("", array.data_type().clone(), true));
        let options = EncoderOptions::default().with_explicit_nulls(true);
        let mut encoder = make_encoder(&field, array, &options)?;
        let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
        for row in 0..array.len() {
            if encoder.is_null(row) {
                texts.append_null();
            } else {
                text.clear();
                encoder.encode(row, &mut text);
                texts.append_value(String::from_utf8_lossy(&text));
            }
        }
        Ok(Arc::new(texts.finish()))
    })
}
