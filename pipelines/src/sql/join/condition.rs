//! A join's condition, taken apart into its keys, its interval of time, and the rest.

use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Join, Operator};
use stylus_operators::window::{Bound, DAY_MICROS, Side, Windows};

use crate::sql::shape::{Role, Shape};

/// Far more than any use, and far less than overflows when added to a time.
const LONGEST_MICROS: u64 = 1 << 55;

/// The conditions that must all hold.
pub(super) struct Condition<'a> {
    schemas: [&'a DFSchema; 2],
    pub(super) parts: Vec<Expr>,
}

/// `least <= right time - left time <= most`, in microseconds.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    /// The time column of each side.
    pub(super) times: [usize; 2],
    pub(super) least: i64,
    pub(super) most: i64,
}

impl<'a> Condition<'a> {
    pub(super) fn of(join: &'a Join) -> Self {
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let parts = equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect();
        Self { schemas: [join.left.schema(), join.right.schema()], parts }
    }

    /// The one side whose columns `expression` uses.
    fn side(&self, expression: &Expr) -> Option<usize> {
        let columns = expression.column_refs();
        (0..2).find(|&side| !columns.is_empty() && columns.iter().all(|it| self.schemas[side].has_column(it)))
    }

    /// A comparison of the two sides, with the left one first.
    fn comparison<'e>(&self, part: &'e Expr) -> Option<([&'e Expr; 2], Operator)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = part else { return None };
        match (self.side(left)?, self.side(right)?) {
            _ if part.is_volatile() => None,
            (0, 1) => Some(([left, right], *op)),
            (1, 0) => Some(([right, left], op.swap()?)),
            _ => None,
        }
    }

    /// Removes the equalities that `is_key` accepts, and returns each side's half of them.
    pub(super) fn take_keys(&mut self, mut is_key: impl FnMut([&Expr; 2]) -> bool) -> [Vec<Expr>; 2] {
        let mut keys = [Vec::new(), Vec::new()];
        for part in std::mem::take(&mut self.parts) {
            match self.comparison(&part) {
                Some((halves, Operator::Eq)) if is_key(halves) => {
                    (0..2).for_each(|side| keys[side].push(halves[side].clone()))
                }
                _ => self.parts.push(part),
            }
        }
        keys
    }

    /// The narrowest interval that the condition sets between two time columns. Inequalities that it
    /// stands for are removed; an equality stays, as it makes a good key.
    pub(super) fn take_interval(&mut self, shapes: [&Shape; 2]) -> Option<Interval> {
        let bounds: Vec<_> = self.parts.iter().map(|part| self.bound(part, shapes)).collect();
        let together = |first: &Interval| {
            let same = bounds.iter().flatten().filter(|other| other.times == first.times);
            same.fold(*first, |all, other| Interval {
                least: all.least.max(other.least),
                most: all.most.min(other.most),
                ..all
            })
        };
        let closed = bounds.iter().flatten().map(together).filter(|it| it.least > i64::MIN && it.most < i64::MAX);
        let interval = closed.min_by_key(|it| it.most - it.least)?;
        let mut bounds = bounds.into_iter();
        self.parts
            .retain(|_| bounds.next().flatten().is_none_or(|it| it.times != interval.times || it.least == it.most));
        Some(interval)
    }

    fn bound(&self, part: &Expr, shapes: [&Shape; 2]) -> Option<Interval> {
        let (halves, operator) = self.comparison(part)?;
        let time = |side: usize| {
            let (column, micros) = shifted(halves[side])?;
            let column = self.schemas[side].maybe_index_of_column(column.try_as_col()?)?;
            let (start, size) = start_of(shapes[side], column).unwrap_or((column, 0));
            (shapes[side].roles[column].is_time() && micros.unsigned_abs() < LONGEST_MICROS)
                .then(|| (start, micros + size))
        };
        let ((left, left_micros), (right, right_micros)) = (time(0)?, time(1)?);
        let gap = left_micros - right_micros;
        let (least, most) = match operator {
            Operator::Eq => (gap, gap),
            Operator::LtEq => (gap, i64::MAX),
            Operator::Lt => (gap + 1, i64::MAX),
            Operator::GtEq => (i64::MIN, gap),
            Operator::Gt => (i64::MIN, gap - 1),
            _ => return None,
        };
        Some(Interval { times: [left, right], least, most })
    }
}

/// For the end of a window of fixed size, the column of its start and that size, so that a condition may
/// bound a time by both.
fn start_of(shape: &Shape, end: usize) -> Option<(usize, i64)> {
    let Role::Window { bound: Bound { windows: windows @ Windows::Fixed { size_micros, .. }, side: Side::End }, pair } =
        &shape.roles[end]
    else {
        return None;
    };
    let start = Role::Window { bound: Bound { windows: *windows, side: Side::Start }, pair: pair.clone() };
    Some((shape.roles.iter().position(|role| *role == start)?, *size_micros))
}

/// A column, and the microseconds that `expression` adds to it.
fn shifted(expression: &Expr) -> Option<(&Expr, i64)> {
    let micros = |it: &Expr| match it {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) if span.months == 0 => {
            i64::from(span.days).checked_mul(DAY_MICROS)?.checked_add(span.nanoseconds / 1_000)
        }
        _ => None,
    };
    let moved = |time, by: i64| shifted(time).and_then(|(column, micros)| Some((column, micros.checked_add(by)?)));
    match expression {
        Expr::Column(_) => Some((expression, 0)),
        // Comparing types adds casts to nanoseconds, which change no time.
        Expr::Cast(cast)
            if matches!(cast.field.data_type(), DataType::Timestamp(arrow::datatypes::TimeUnit::Nanosecond, _)) =>
        {
            shifted(&cast.expr)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => moved(left, micros(right)?.checked_neg()?),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => match micros(right) {
            Some(by) => moved(left, by),
            None => moved(right, micros(left)?),
        },
        _ => None,
    }
}
