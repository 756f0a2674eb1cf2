//! `GROUP BY` into three operators: one computes the keys and the arguments, where a row can fail
//! alone; one accumulates; one finishes the totals, where a group can fail alone.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::utils::grouping_set_to_exprlist;
use datafusion_expr::{Aggregate, Expr, ExprSchemable, cast, lit, when};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::aggregate::LoweredAggregateBuilder;
use stylus_operators::functions::convert;
use stylus_operators::groups::{BOUND_COLUMNS, Call, Grouping};
use stylus_operators::keyed::Keyed;
use stylus_operators::map::{Map, Projection};
use stylus_operators::packed::is_packable;
use stylus_operators::window::{Assignment, Bound, Emission, FixedWindows, RunningTotals, Sessions, Side, Windows};

use super::compile::{Branch, Compiler, describe};
use super::expression::{Columns, check_packable, checked};
use super::fault::Fault;
use super::shape::{Deferred, Role, Shape};

/// These keep every value that they are given.
const HOARDING: [&str; 4] = ["array_agg", "string_agg", "median", "percentile_cont"];

/// When a group is complete.
#[derive(Clone, Copy)]
enum Closing {
    /// With the column that assigns rows.
    Fixed(usize, Assignment),
    /// With the time column and the gap.
    Session(usize, i64),
    /// With the time column and the time to live, if there is one.
    Never(Option<(usize, i64)>),
}

impl Compiler<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Branch, Fault> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(Fault::near(
                "group",
                "ROLLUP, CUBE and GROUPING SETS are not supported; use a node for each level",
            ));
        }
        // A key that is named twice is one column of the plan's schema.
        let group_by: Vec<_> = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned().collect();
        let input = self.appended(&aggregate.input)?;
        let columns = Columns { schema: aggregate.input.schema(), shape: &input.shape };
        let (mut projection, mut shape) = columns.project(&group_by, &self.label())?;
        check_packable(projection.schema.fields())?;
        let leader = shape.closing(0..group_by.len());
        let sides = bounds(&shape.roles, leader)?;
        let closing = match leader {
            Some(leader) => closing(leader, &shape.roles[leader]),
            None => self.never(aggregate, || columns.keep_time(&mut projection, &mut shape))?,
        };
        let calls =
            aggregate.aggr_expr.iter().map(|it| call(it, columns, &mut projection)).collect::<Result<_, _>>()?;
        let keys: Vec<_> = (0..sides.len()).filter(|&key| sides[key].is_none()).collect();
        let grouping = Grouping::new(&projection.schema, keys.clone(), calls)?;
        if !matches!(closing, Closing::Fixed(..)) && !grouping.state_types.iter().all(is_packable) {
            return Err(Fault::near("group", "one of these aggregates works only over a TUMBLE or a HOP"));
        }

        let named: Vec<_> = keys.iter().map(|&key| group_by[key].clone()).collect();
        let (totals, by) = (describe(&aggregate.aggr_expr, columns.schema)?, describe(&named, columns.schema)?);
        let number = self.number(format!("{totals} by ({by}) {closing}"))?;
        let key_roles = keys.iter().map(|&key| if shape.roles[key] == Role::Json { Role::Json } else { Role::Plain });
        let mut roles: Vec<_> = closing.bound_roles(self.label()).into_iter().chain(key_roles).collect();
        roles.resize(grouping.totals.fields().len(), Role::Plain);
        let key = Some((BOUND_COLUMNS..BOUND_COLUMNS + keys.len()).collect());
        let shape = Shape { roles, key, is_updating: matches!(closing, Closing::Never(_)) };
        let totals = grouping.totals.clone();
        let tree =
            self.keyed(number, closing.operator(number, grouping), vec![input.tree.then(Map::Project(projection))]);
        self.finish(Branch { tree, shape }, &totals, &sides, aggregate)
    }

    /// Running totals. `time` adds the input's time to what the operator is given.
    fn never(&mut self, aggregate: &Aggregate, time: impl FnOnce() -> Option<usize>) -> Result<Closing, Fault> {
        if aggregate.aggr_expr.is_empty() {
            return Err(Fault::near(
                "distinct",
                "DISTINCT, UNION without ALL and GROUP BY without totals would remember every row for ever. Add \
                 window_start over a TUMBLE, or keep each key's first row with QUALIFY row_number() OVER (PARTITION \
                 BY key ORDER BY time_column) = 1 and give the node a `ttl`",
            ));
        }
        let function = |it: &Expr| match it.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => HOARDING.into_iter().find(|name| *name == call.func.name()),
            _ => None,
        };
        match (self.use_ttl(), aggregate.aggr_expr.iter().find_map(function)) {
            (None, None) => Ok(Closing::Never(None)),
            (None, Some(name)) => Err(Fault::near(
                name,
                format!(
                    "with no window, `{name}` would keep every value for ever. GROUP BY window_start over a TUMBLE, \
                     or use a sketch such as approx_percentile_cont"
                ),
            )),
            (Some(ttl), _) => {
                let untimed = || {
                    Fault::near(
                        "group",
                        "`ttl` counts in event time, and these rows have none; select a time column in their input",
                    )
                };
                Ok(Closing::Never(Some((time().ok_or_else(untimed)?, stylus::Timestamp(0).plus(ttl).0))))
            }
        }
    }

    /// Gives the totals the order and the types that the rest of the plan expects.
    fn finish(
        &mut self,
        totals: Branch,
        schema: &SchemaRef,
        sides: &[Option<Side>],
        aggregate: &Aggregate,
    ) -> Result<Branch, Fault> {
        // Numbered, as a key may have the name of a bound.
        let numbered =
            schema.fields().iter().enumerate().map(|(index, it)| it.as_ref().clone().with_name(index.to_string()));
        let schema = DFSchema::try_from(Schema::new(numbered.collect::<Vec<_>>()))?;
        let mut next = BOUND_COLUMNS..;
        let finished = aggregate.schema.fields().iter().enumerate().map(|(index, wanted)| {
            let column = sides
                .get(index)
                .copied()
                .flatten()
                .map(|side| side as usize)
                .or_else(|| next.next())
                .unwrap_or_default();
            let total = Expr::Column(schema.qualified_field(column).into());
            let is_wide = *schema.field(column).data_type() == convert::WIDE && *wanted.data_type() == DataType::Int64;
            (if is_wide { convert::narrow(total) } else { total }).alias(wanted.name())
        });
        self.project(totals, &schema, &finished.collect::<Vec<_>>())
    }
}

/// For each key, which bound it is of the window that `leader` belongs to.
fn bounds(keys: &[Role], leader: Option<usize>) -> Result<Vec<Option<Side>>, Fault> {
    let of = |role: &Role| match role {
        Role::Window { bound: Bound { side, .. }, pair } | Role::Deferred { side, pair, .. } => {
            Some((*side, pair.clone()))
        }
        _ => None,
    };
    let window = leader.and_then(|leader| of(&keys[leader])).map(|(_, pair)| pair);
    let side = |(key, role): (usize, &Role)| match of(role) {
        Some((side, pair)) if Some(&pair) == window.as_ref() => Ok(Some(side)),
        _ if matches!(role, Role::Deferred { .. }) => {
            Err(Fault::near("group", "GROUP BY can have only one HOP or SESSION"))
        }
        _ => Ok((Some(key) == leader).then_some(Side::Start)),
    };
    keys.iter().enumerate().map(side).collect()
}

fn closing(column: usize, role: &Role) -> Closing {
    match role {
        Role::Deferred { windows: Deferred::Hop(windows), .. } => Closing::Fixed(column, Assignment::Time(*windows)),
        Role::Deferred { windows: Deferred::Session { gap_micros }, .. } => Closing::Session(column, *gap_micros),
        // The rows of one moment are complete once the watermark has passed it, as a window's are.
        _ => Closing::Fixed(
            column,
            Assignment::Bound(role.bound().unwrap_or(Bound { windows: Windows::tumbling(1), side: Side::Start })),
        ),
    }
}

impl Closing {
    fn bound_roles(self, pair: String) -> [Role; BOUND_COLUMNS] {
        [Side::Start, Side::End].map(|side| match self {
            Self::Fixed(_, assignment) => {
                Role::Window { bound: Bound { windows: assignment.windows(), side }, pair: pair.clone() }
            }
            Self::Session(..) => Role::Time,
            Self::Never(_) => Role::Plain,
        })
    }

    fn operator(self, number: u8, grouping: Grouping) -> Box<dyn Keyed> {
        match self {
            Self::Fixed(column, assignment) => Box::new(FixedWindows::new(number, grouping, column, assignment)),
            Self::Session(column, gap) => Box::new(Sessions::new(number, grouping, (column, gap), Emission::AtTheEnd)),
            Self::Never(None) => Box::new(RunningTotals::new(number, grouping)),
            Self::Never(Some(ttl)) => Box::new(Sessions::new(number, grouping, ttl, Emission::Running)),
        }
    }
}

impl std::fmt::Display for Closing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(_, assignment) => write!(f, "in {}", assignment.windows()),
            Self::Session(_, gap) => write!(f, "in sessions {}s apart", *gap as f64 / 1e6),
            Self::Never(None) => f.write_str("for ever"),
            Self::Never(Some((_, ttl))) => write!(f, "kept for {}s", *ttl as f64 / 1e6),
        }
    }
}

/// One aggregate function, whose arguments are added to `projection`.
fn call(expression: &Expr, columns: Columns<'_>, projection: &mut Projection) -> Result<Call, Fault> {
    columns.check(expression)?;
    let (schema, mut expression) = (columns.schema, expression.clone().unalias_nested().data);
    let label = expression.human_display().to_string();
    if let Expr::AggregateFunction(function) = &mut expression {
        let (is_sum, parameters) = (function.func.name() == "sum", &mut function.params);
        for argument in &mut parameters.args {
            let data_type = argument.get_type(schema)?;
            // `sum(1 / n) FILTER (WHERE n <> 0)` must not fail on the rows that it leaves out.
            if let Some(filter) =
                parameters.filter.as_ref().filter(|_| !matches!(argument, Expr::Column(_) | Expr::Literal(..)))
            {
                *argument = when(*filter.clone(), argument.clone()).end()?;
            }
            *argument = match data_type {
                DataType::Int64 if is_sum => convert::widen(argument.clone()),
                // This makes -0 the same value as 0.
                DataType::Float64 if parameters.distinct => argument.clone() + lit(0.0),
                DataType::Utf8View if !matches!(argument, Expr::Literal(..)) => cast(argument.clone(), DataType::Utf8),
                _ => continue,
            };
        }
    }
    let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let lowered =
        LoweredAggregateBuilder::new(&expression, schema, schema.as_arrow(), &properties, &context).build()?;
    let function = lowered.aggregate;
    // WITHIN GROUP only names a percentile's argument.
    let ordering = if function.fun().supports_within_group_clause() { &[] } else { function.order_bys() };
    if !ordering.is_empty() && function.order_sensitivity().hard_requires() {
        let name = function.fun().name();
        return Err(Fault::near(name, format!("`{name}` with ORDER BY needs sorted input, which a stream is not")));
    }
    let mut add = |argument: Arc<dyn PhysicalExpr>| {
        let field = Field::new(argument.to_string(), argument.data_type(schema.as_arrow())?, true);
        Ok::<_, Fault>(projection.push(checked(argument)?, field))
    };
    let ordering = ordering.iter().map(|order| order.expr.clone());
    let arguments = function.expressions().into_iter().chain(ordering).map(&mut add).collect::<Result<_, _>>()?;
    Ok(Call { arguments, filter: lowered.filter.map(add).transpose()?, function, label })
}
