//! Windows without watermarks: a row is repeated for each window that holds it, and a row with no time is in none.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{Column, Result};
use datafusion_expr::expr::Alias;
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use stylus::schema::Kind;
use stylus_operators::window::Windows;

use crate::sql::fault::Fault;
use crate::sql::shape::Deferred;
use crate::sql::window::{BoundOf, Placement};

/// How long before a row's last window another one starts.
const SHIFT: &str = "stylus.shift";

/// Rewrites the projection that a window in `FROM` was planned as.
pub(super) fn expand(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
    let [kept @ .., Expr::Alias(start), Expr::Alias(end)] = projection.expr.as_slice() else {
        return Ok(Transformed::no(plan));
    };
    let Some((placement, time)) = bound(&end.expr) else { return Ok(Transformed::no(plan)) };
    let timed = LogicalPlanBuilder::from(projection.input.clone()).filter(time.clone().is_not_null())?;
    let (size, slide) = match placement {
        Placement::Tumble(_) => return Ok(Transformed::yes(timed.project(projection.expr.clone())?.build()?)),
        Placement::Deferred(Deferred::Hop(Windows::Fixed { size_micros, slide_micros })) => (size_micros, slide_micros),
        Placement::Deferred(_) => {
            let advice = "compare each time with lag(time) OVER (PARTITION BY key ORDER BY time)";
            return Err(Fault::new(format!("only a node can use SESSION; in a query, {advice}")).into());
        }
    };
    let shifts = (0..size).step_by(slide as usize).map(|shift| vec![lit(shift)]).collect();
    let shifts =
        LogicalPlanBuilder::values(shifts)?.project([Expr::from(Column::from_name("column1")).alias(SHIFT)])?;
    let micros = cast(time.clone(), DataType::Int64);
    // How far the time is into the window. The remainder of a time before 1970 is negative.
    let into = (micros.clone() % lit(slide) + lit(slide)) % lit(slide) + Expr::from(Column::from_name(SHIFT));
    let named = |like: &Alias, after_start: i64| {
        let bound = cast(micros.clone() - into.clone() + lit(after_start), Kind::Timestamp.data_type());
        bound.alias_qualified(like.relation.clone(), &like.name)
    };
    let columns: Vec<_> = kept.iter().cloned().chain([named(start, 0), named(end, size)]).collect();
    // The left side is the one that is held in memory.
    let repeated = shifts.cross_join(timed.build()?)?.project(columns)?;
    let end = cast(Column::new(end.relation.clone(), &end.name).into(), DataType::Int64);
    Ok(Transformed::yes(if size % slide == 0 { repeated } else { repeated.filter(end.gt(micros))? }.build()?))
}

fn bound(expression: &Expr) -> Option<(Placement, &Expr)> {
    let Expr::ScalarFunction(call) = expression else { return None };
    Some((call.func.inner().downcast_ref::<BoundOf>()?.placement, call.args.first()?))
}
