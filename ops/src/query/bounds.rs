//! What a query's conditions say of the values that one column can have. Pure. The answer may be too wide, as the
//! conditions are applied to the rows all the same.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use stylus::Timestamp;

const DAY_MICROS: i64 = 86_400_000_000;

/// Both are included. Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub(super) least: i64,
    pub(super) most: i64,
}

impl Bounds {
    const ANY: Self = Self { least: i64::MIN, most: i64::MAX };

    /// Of the column that has these `names`, in the rows that pass all `filters`.
    pub(super) fn of(filters: &[Expr], names: &[&str]) -> Self {
        filters.iter().map(|filter| Self::of_one(filter, names)).fold(Self::ANY, Self::and)
    }

    pub(super) fn meets(self, span: &RangeInclusive<Timestamp>) -> bool {
        self.least <= span.end().0 && span.start().0 <= self.most
    }

    fn and(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }

    fn of_one(filter: &Expr, names: &[&str]) -> Self {
        let compared = |column: &Expr, op: Option<Operator>, value: &Expr| match (
            op,
            value.as_literal().and_then(Self::of_value).filter(|_| is_column(column, names)),
        ) {
            (Some(Operator::Eq), Some(value)) => value,
            (Some(Operator::Gt | Operator::GtEq), Some(Self { least, .. })) => Self { least, ..Self::ANY },
            (Some(Operator::Lt | Operator::LtEq), Some(Self { most, .. })) => Self { most, ..Self::ANY },
            _ => Self::ANY,
        };
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let (left, right) = (Self::of_one(left, names), Self::of_one(right, names));
                let either = Self { least: left.least.min(right.least), most: left.most.max(right.most) };
                if *op == Operator::And { left.and(right) } else { either }
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                compared(left, Some(*op), right).and(compared(right, op.swap(), left))
            }
            Expr::Between(Between { expr, negated: false, low, high }) => {
                compared(expr, Some(Operator::GtEq), low).and(compared(expr, Some(Operator::LtEq), high))
            }
            _ => Self::ANY,
        }
    }

    /// The values that equal `value`, once they have been cast to its type.
    fn of_value(value: &ScalarValue) -> Option<Self> {
        let (least, count) = match *value {
            ScalarValue::Int64(number) | ScalarValue::TimestampMicrosecond(number, _) => (number?, 1),
            ScalarValue::TimestampNanosecond(nanos, _) => (nanos?.div_euclid(1_000), 1),
            ScalarValue::Date32(days) => (i64::from(days?).checked_mul(DAY_MICROS)?, DAY_MICROS),
            _ => return None,
        };
        Some(Self { least, most: least.checked_add(count - 1)? })
    }
}

fn is_column(expression: &Expr, names: &[&str]) -> bool {
    let is_named = |it: &Expr| it.try_as_col().is_some_and(|column| names.contains(&column.name.as_str()));
    match expression {
        // A count cast to a time would be read in that time's unit.
        Expr::Cast(cast) if names.iter().all(|name| !["_offset", "_partition"].contains(name)) => {
            use {DataType::*, TimeUnit::*};
            is_named(&cast.expr) && matches!(cast.field.data_type(), Date32 | Timestamp(Microsecond | Nanosecond, _))
        }
        _ => is_named(expression),
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{cast, col, lit};

    use super::*;

    #[test]
    fn only_what_every_row_must_satisfy_narrows_the_bounds() {
        let of = |filter: Expr| {
            let Bounds { least, most } = Bounds::of(&[filter], &["t"]);
            (least, most)
        };
        let (t, any) = (|| col("t"), (i64::MIN, i64::MAX));
        assert_eq!(of(t().gt(lit(3_i64)).and(lit(9_i64).gt_eq(t()))), (3, 9));
        assert_eq!(of(t().eq(lit(3_i64)).or(t().between(lit(7_i64), lit(8_i64)))), (3, 8));
        assert_eq!(of(t().eq(lit(3_i64)).or(col("u").eq(lit(1_i64)))), any);
        assert_eq!(of(t().not_between(lit(7_i64), lit(8_i64))), any);
        assert_eq!(of(t().not_eq(lit(3_i64))), any);
        let day = lit(ScalarValue::Date32(Some(1)));
        assert_eq!(of(cast(t(), DataType::Date32).eq(day)), (DAY_MICROS, 2 * DAY_MICROS - 1));
        assert_eq!(of(cast(t(), DataType::Int32).eq(lit(3_i64))), any);
    }
}
