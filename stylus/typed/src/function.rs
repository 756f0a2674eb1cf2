//! Rust functions, as functions over columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use stylus::schema::{Kind, UTC};

use crate::error::{self, guard};
use crate::{Result, Time};

type Call = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// A registered function.
#[derive(Clone)]
pub struct Function {
    /// The types that it takes.
    pub arguments: Vec<Kind>,
    /// The type that it gives.
    pub result: Kind,
    call: Arc<Call>,
}

/// A closure that SQL can call. Only this crate can name the trait.
pub trait SqlFunction<Arguments> {
    fn erased(self) -> Function;
}

/// A type that SQL has too.
pub trait SqlValue: Sized {
    const KIND: Kind;
    /// None for a null that this type cannot hold.
    fn get(column: &ArrayRef, row: usize) -> Option<Self>;
    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef;
}

impl Function {
    /// Its value for each of `rows` rows, or the error of the first that fails.
    pub fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let mut tries = 0_u32;
        loop {
            match guard(|| (self.call)(arguments, rows)) {
                Err(outage) if outage.kind == error::Kind::Outage => error::pause(&outage, tries),
                outcome => return outcome,
            }
            tries = tries.saturating_add(1);
        }
    }
}

macro_rules! function {
    ($($argument:ident $index:tt),+) => {
        impl<F, R: SqlValue, $($argument: SqlValue),+> SqlFunction<($($argument,)+)> for F
        where
            F: Fn($($argument),+) -> Result<R> + Send + Sync + 'static,
        {
            fn erased(self) -> Function {
                let call = move |columns: &[ArrayRef], rows: usize| {
                    let value = |row| Some(self($($argument::get(columns.get($index)?, row)?),+));
                    let values = (0..rows).map(|row| value(row).transpose()).collect::<Result<Vec<_>>>()?;
                    Ok(R::column(values.into_iter()))
                };
                Function { arguments: vec![$($argument::KIND),+], result: R::KIND, call: Arc::new(call) }
            }
        }
    };
}

function!(A 0);
function!(A 0, B 1);
function!(A 0, B 1, C 2);
function!(A 0, B 1, C 2, D 3);

impl<T: SqlValue> SqlValue for Option<T> {
    const KIND: Kind = T::KIND;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        Some(T::get(column, row))
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        T::column(values.map(Option::flatten))
    }
}

impl SqlValue for String {
    const KIND: Kind = Kind::Text;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        column.as_string_opt::<i32>().filter(|it| it.is_valid(row)).map(|it| it.value(row).into())
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        Arc::new(values.collect::<StringArray>())
    }
}

impl SqlValue for i64 {
    const KIND: Kind = Kind::Int;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        column.as_primitive_opt::<Int64Type>().filter(|it| it.is_valid(row)).map(|it| it.value(row))
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        Arc::new(values.collect::<Int64Array>())
    }
}

impl SqlValue for f64 {
    const KIND: Kind = Kind::Float;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        column.as_primitive_opt::<Float64Type>().filter(|it| it.is_valid(row)).map(|it| it.value(row))
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        Arc::new(values.collect::<Float64Array>())
    }
}

impl SqlValue for bool {
    const KIND: Kind = Kind::Bool;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        column.as_boolean_opt().filter(|it| it.is_valid(row)).map(|it| it.value(row))
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        Arc::new(BooleanArray::from(values.collect::<Vec<_>>()))
    }
}

impl SqlValue for Time {
    const KIND: Kind = Kind::Timestamp;

    fn get(column: &ArrayRef, row: usize) -> Option<Self> {
        let times = column.as_primitive_opt::<TimestampMicrosecondType>().filter(|it| it.is_valid(row))?;
        Some(Self::from_micros(times.value(row)))
    }

    fn column(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        Arc::new(values.map(|time| time.map(Self::micros)).collect::<TimestampMicrosecondArray>().with_timezone(UTC))
    }
}
