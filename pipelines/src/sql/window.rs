//! `TUMBLE`, `HOP` and `SESSION` in `FROM`: the stream with `window_start` and `window_end` added.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion_sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor};
use stylus::schema::Kind;
use stylus_operators::window::{Bound, DAY_MICROS, Side, Windows};

use super::fault::Fault;
use super::shape::Deferred;
use crate::file::zone;
use crate::suggest;

/// Each window function, and how to call it.
const FUNCTIONS: [(&str, &str); 3] = [
    (
        "TUMBLE",
        "write TUMBLE(stream, time_column, INTERVAL '1' MINUTE), with a zone such as 'Europe/Paris' after a size in days \
         if you want one",
    ),
    (
        "HOP",
        "write HOP(stream, time_column, slide, size), as in HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '1' HOUR)",
    ),
    ("SESSION", "write SESSION(stream, time_column, gap), as in SESSION(events, ts, INTERVAL '30' MINUTE)"),
];
const NAMES: [(&str, Side); 2] = [("window_start", Side::Start), ("window_end", Side::End)];
const LONGEST_DAYS: i64 = 36_500;
/// A lone record makes this many results.
const MOST_OVERLAP: i64 = 100_000;

/// How a row's window follows from its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Placement {
    Tumble(Windows),
    Deferred(Deferred),
}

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
        let name = name.to_string();
        let Some((function, usage)) = FUNCTIONS.into_iter().find(|(function, _)| function.eq_ignore_ascii_case(&name))
        else {
            let advice = suggest::advice(&name, FUNCTIONS.map(|(function, _)| function));
            return Err(Fault::near(&name, format!("unknown window `{name}`{advice}")).into());
        };
        let wrong = || Fault::near(function, usage);
        let unnamed = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Ok(expression.clone()),
            _ => Err(wrong()),
        };
        let arguments = args.args.iter().map(unnamed).collect::<Result<Vec<_>, _>>()?;
        let [stream, time, rest @ ..] = arguments.as_slice() else { return Err(wrong().into()) };
        let input = context.plan(input(&relation, stream).ok_or_else(wrong)?)?;
        let time = context.sql_to_expr(time.clone(), input.schema())?;
        let constants =
            rest.iter().map(|it| context.sql_to_expr(it.clone(), &DFSchema::empty())).collect::<Result<Vec<_>>>()?;
        let placement = placement(function, &constants, usage).map_err(|why| Fault::near(function, why))?;
        if time.get_type(input.schema())? != Kind::Timestamp.data_type() {
            return Err(not_event_time(&time).into());
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            with_bounds(input, &time, placement)?,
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

fn placement(function: &str, arguments: &[Expr], usage: &str) -> Result<Placement, String> {
    let micros = |interval: &Expr| match interval {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => span_micros(*interval),
        _ => Err(usage.into()),
    };
    match (function, arguments) {
        ("TUMBLE", [size]) => Ok(Placement::Tumble(Windows::tumbling(micros(size)?))),
        ("TUMBLE", [size, Expr::Literal(ScalarValue::Utf8(Some(name)), _)]) => match micros(size)? {
            size if size % DAY_MICROS == 0 => {
                Ok(Placement::Tumble(Windows::Days { days: size / DAY_MICROS, zone: zone(name)? }))
            }
            _ => Err("a zone goes with a size in whole days; leave it out for shorter windows".into()),
        },
        ("HOP", [slide, size]) => match (micros(slide)?, micros(size)?) {
            (slide, size) if slide > size => {
                Err(format!("the slide is longer than the size, so some records would be in no window; {usage}"))
            }
            (slide, size) if size / slide > MOST_OVERLAP => {
                Err(format!("the size may be up to {MOST_OVERLAP} times the slide"))
            }
            (slide_micros, size_micros) => {
                Ok(Placement::Deferred(Deferred::Hop(Windows::Fixed { size_micros, slide_micros })))
            }
        },
        ("SESSION", [gap]) => Ok(Placement::Deferred(Deferred::Session { gap_micros: micros(gap)? })),
        _ => Err(usage.into()),
    }
}

fn span_micros(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> Result<i64, String> {
    if months != 0 {
        return Err("months and years vary in length; give the interval in days or less".into());
    }
    let micros = i64::from(days).saturating_mul(DAY_MICROS).saturating_add(nanoseconds / 1_000);
    let fits = (1..=LONGEST_DAYS * DAY_MICROS).contains(&micros);
    fits.then_some(micros).ok_or_else(|| format!("a window's size must be from 1 microsecond to {LONGEST_DAYS} days"))
}

/// `input` with the bounds of its windows, in place of any that it had. They belong to the same stream as
/// the time, so that `events.window_start` resolves.
fn with_bounds(input: LogicalPlan, time: &Expr, placement: Placement) -> Result<LogicalPlan> {
    let kept = input.schema().columns().into_iter().filter(|column| NAMES.iter().all(|(name, _)| column.name != *name));
    let stream = time.try_as_col().and_then(|column| column.relation.clone());
    let bounds = NAMES.map(|(name, side)| {
        let function = BoundOf { placement, side, signature: Signature::any(1, Volatility::Immutable) };
        ScalarUDF::from(function).call(vec![time.clone()]).alias_qualified(stream.clone(), name)
    });
    LogicalPlanBuilder::from(input).project(kept.map(Expr::Column).chain(bounds).collect::<Vec<_>>())?.build()
}

pub(super) fn not_event_time(time: &Expr) -> Fault {
    let name = time.try_as_col().map_or_else(|| time.to_string(), |column| column.name.clone());
    Fault::near(
        "from",
        format!(
            "a window needs event time, and `{name}` is not that. Use the column that the stream's `time` names \
             (`append_time` if it names none), or a time column that the node upstream selects unchanged"
        ),
    )
}

pub(super) fn not_known_yet() -> Fault {
    Fault::near(
        "from",
        "the window_start and window_end of a HOP or a SESSION are known only once rows are grouped. GROUP BY them, and \
         use them in SELECT and HAVING, not in WHERE or inside an aggregate. To join first, do so in a WITH and \
         put the window over that",
    )
}

/// The start or the end of the window that a time falls in; or the time itself, while that is deferred.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct BoundOf {
    pub(super) placement: Placement,
    pub(super) side: Side,
    signature: Signature,
}

impl ScalarUDFImpl for BoundOf {
    fn name(&self) -> &str {
        NAMES[self.side as usize].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(Kind::Timestamp.data_type())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Placement::Tumble(windows) = self.placement else { return Ok(args.args[0].clone()) };
        let times = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(Bound { windows, side: self.side }.of_column(&times)))
    }
}
