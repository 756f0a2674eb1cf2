//! `TUMBLE(stream, ts, size [, zone])`: the stream with `window_start` and `window_end` computed from `ts`.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, IntervalMonthDayNano, TimestampMicrosecondType};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion_sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor};
use stylus::Timestamp;
use stylus::schema::{Kind, UTC};

use super::fault::Fault;
use crate::file::zone;
use crate::operators::window::{Bound, DAY_MICROS, Side, Windows};
use crate::suggest;

const USAGE: &str = "write TUMBLE(stream, time_column, INTERVAL '1' MINUTE), with a zone such as 'Europe/Paris' \
                     after a size in days if you want one";
const NAMES: [(&str, Side); 2] = [("window_start", Side::Start), ("window_end", Side::End)];
const LONGEST_DAYS: i64 = 36_500;

#[derive(Debug)]
pub(super) struct WindowPlanner;

impl RelationPlanner for WindowPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args: Some(args), .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let function = name.to_string();
        if !function.eq_ignore_ascii_case("tumble") {
            let advice = suggest::advice(&function, ["TUMBLE"]);
            return Err(Fault::near(&function, format!("this release has no window `{function}`{advice}")).into());
        }
        let usage = || Fault::near(&function, USAGE);
        let unnamed = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Ok(expression.clone()),
            _ => Err(usage()),
        };
        let arguments = args.args.iter().map(unnamed).collect::<Result<Vec<_>, _>>()?;
        let [stream, time, rest @ ..] = arguments.as_slice() else { return Err(usage().into()) };
        let input = context.plan(input(&relation, stream).ok_or_else(usage)?)?;
        let time = context.sql_to_expr(time.clone(), input.schema())?;
        let constants =
            rest.iter().map(|it| context.sql_to_expr(it.clone(), &DFSchema::empty())).collect::<Result<Vec<_>>>()?;
        let windows = windows(&constants).map_err(|why| Fault::near(&function, why))?;
        if time.get_type(input.schema())? != Kind::Timestamp.data_type() {
            return Err(not_event_time(&time).into());
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            with_bounds(input, &time, windows)?,
            alias.clone(),
        ))))
    }
}

/// The stream or the subquery that a window function's first argument is.
fn input(call: &TableFactor, argument: &ast::Expr) -> Option<TableFactor> {
    let mut table = call.clone();
    match (argument, &mut table) {
        (ast::Expr::Identifier(stream), TableFactor::Table { name, alias, args, .. }) => {
            (*name, *alias, *args) = (ObjectName::from(vec![stream.clone()]), None, None);
            Some(table)
        }
        (ast::Expr::Subquery(query), _) => {
            Some(TableFactor::Derived { lateral: false, subquery: query.clone(), alias: None, sample: None })
        }
        _ => None,
    }
}

fn windows(arguments: &[Expr]) -> Result<Windows, String> {
    match arguments {
        [size] => Ok(Windows::Fixed { size_micros: span_micros(size)? }),
        [size, Expr::Literal(ScalarValue::Utf8(Some(name)), _)] => match span_micros(size)? {
            micros if micros % DAY_MICROS == 0 => Ok(Windows::Days { days: micros / DAY_MICROS, zone: zone(name)? }),
            _ => Err("a zone goes with a size in whole days; leave it out for shorter windows".into()),
        },
        _ => Err(USAGE.into()),
    }
}

fn span_micros(interval: &Expr) -> Result<i64, String> {
    let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) = interval else {
        return Err(USAGE.into());
    };
    let IntervalMonthDayNano { months, days, nanoseconds } = *interval;
    if months != 0 {
        return Err("months and years vary in length; give the window's size in days or less".into());
    }
    let micros = i64::from(days).saturating_mul(DAY_MICROS).saturating_add(nanoseconds / 1_000);
    let fits = (1..=LONGEST_DAYS * DAY_MICROS).contains(&micros);
    fits.then_some(micros).ok_or_else(|| format!("a window's size must be from 1 microsecond to {LONGEST_DAYS} days"))
}

/// `input` with the bounds of `windows`, in place of any that it had. They belong to the same stream as
/// the time, so that `events.window_start` resolves.
fn with_bounds(input: LogicalPlan, time: &Expr, windows: Windows) -> Result<LogicalPlan> {
    let kept = input.schema().columns().into_iter().filter(|column| NAMES.iter().all(|(name, _)| column.name != *name));
    let stream = time.try_as_col().and_then(|column| column.relation.clone());
    let bounds = NAMES.map(|(name, side)| {
        let function = BoundOf { bound: Bound { windows, side }, signature: Signature::any(1, Volatility::Immutable) };
        ScalarUDF::from(function).call(vec![time.clone()]).alias_qualified(stream.clone(), name)
    });
    LogicalPlanBuilder::from(input).project(kept.map(Expr::Column).chain(bounds).collect::<Vec<_>>())?.build()
}

pub(super) fn not_event_time(time: &Expr) -> Fault {
    let name = time.try_as_col().map_or_else(|| time.to_string(), |column| column.name.clone());
    Fault::near(
        "tumble",
        format!(
            "a window needs event time, and `{name}` is not that. Use the column that the stream's `time` names \
             (`append_time` if it names none), or a time column that the node upstream selects unchanged"
        ),
    )
}

/// The start or the end of the window that a time falls in.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct BoundOf {
    pub(super) bound: Bound,
    signature: Signature,
}

impl ScalarUDFImpl for BoundOf {
    fn name(&self) -> &str {
        NAMES[self.bound.side as usize].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(Kind::Timestamp.data_type())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args[0].to_array(args.number_rows)?;
        let mut bounds = self.bound.of_many();
        let bounds =
            times.as_primitive::<TimestampMicrosecondType>().iter().map(|time| bounds(Timestamp(time.unwrap_or(0))).0);
        let bounds = arrow::array::TimestampMicrosecondArray::new(bounds.collect(), times.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(bounds.with_timezone(UTC))))
    }
}
