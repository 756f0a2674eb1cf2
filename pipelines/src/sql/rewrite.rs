//! Spellings that people expect to work, turned into the ones that `compile` knows.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion_common::JoinType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, Join, LogicalPlan, Projection};
use datafusion_sql::sqlparser::ast::{self, GroupByExpr, Select, Statement, TableFactor, VisitMut, VisitorMut};

use super::fault::Fault;
use super::window::BoundOf;

/// Grouping by one bound of a window is grouping by both, so either may be selected. A `SESSION` needs
/// neither to be named.
pub(super) fn complete_bounds(statement: &mut Statement) {
    let _ = statement.visit(&mut Bounds);
}

struct Bounds;

impl VisitorMut for Bounds {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if let ([from], GroupByExpr::Expressions(keys, _)) = (select.from.as_slice(), &mut select.group_by)
            && let TableFactor::Table { name, args: Some(_), .. } = &from.relation
            && from.joins.is_empty()
        {
            let is_key = |bound: &str| {
                keys.iter()
                    .any(|key| key.to_string().rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case(bound)))
            };
            let missing: Vec<_> = ["window_start", "window_end"].into_iter().filter(|bound| !is_key(bound)).collect();
            if missing.len() == 1 || (!keys.is_empty() && name.to_string().eq_ignore_ascii_case("session")) {
                keys.extend(missing.into_iter().map(|bound| ast::Expr::Identifier(bound.into())));
            }
        }
        ControlFlow::Continue(())
    }
}

/// Moves conditions of `WHERE` into an inner join and below a window, and refuses a window that
/// is totalled without its bounds, which would silently be a running total.
pub(super) fn before_optimising(plan: LogicalPlan) -> Result<LogicalPlan, Fault> {
    let rewrite = |plan: LogicalPlan| match &plan {
        LogicalPlan::Filter(filter)
            if let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = &*filter.input =>
        {
            let uses =
                |part: &Expr, side: &LogicalPlan| part.column_refs().iter().any(|it| side.schema().has_column(it));
            let (moved, rest): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate.clone())
                .into_iter()
                .partition(|it| uses(it, &join.left) && uses(it, &join.right));
            let join = LogicalPlan::Join(Join {
                filter: conjunction(join.filter.iter().cloned().chain(moved)),
                ..join.clone()
            });
            Ok(Transformed::yes(match conjunction(rest) {
                Some(rest) => LogicalPlan::Filter(Filter::try_new(rest, Arc::new(join))?),
                None => join,
            }))
        }
        // Working out a window cannot fail, so filtering first changes nothing, and lets the filter be a sieve.
        LogicalPlan::Filter(filter)
            if let LogicalPlan::Projection(window) = &*filter.input
                && is_window(&filter.input)
                && filter
                    .predicate
                    .column_refs()
                    .into_iter()
                    .all(|it| !is_bound(&it.clone().into()) && window.input.schema().has_column(it)) =>
        {
            let filtered = LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), window.input.clone())?);
            Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(window.expr.clone(), Arc::new(filtered))?)))
        }
        LogicalPlan::Aggregate(aggregate)
            if is_window(&aggregate.input) && !aggregate.group_expr.iter().any(is_bound) =>
        {
            Err(Fault::near("group", "these totals ignore their window; add window_start itself to GROUP BY").into())
        }
        _ => Ok(Transformed::no(plan)),
    };
    Ok(plan.transform_up(rewrite)?.data)
}

fn is_bound(key: &Expr) -> bool {
    let key = key.clone().unalias_nested().data;
    matches!(key, Expr::GroupingSet(_))
        || key.try_as_col().is_some_and(|it| matches!(it.name.as_str(), "window_start" | "window_end"))
}

/// Whether `plan` is a window function in `FROM`, at most filtered.
fn is_window(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_window(&filter.input),
        LogicalPlan::SubqueryAlias(alias) => is_window(&alias.input),
        LogicalPlan::Projection(projection) => projection.expr.last().is_some_and(|last| {
            matches!(last.clone().unalias(), Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<BoundOf>().is_some())
        }),
        _ => false,
    }
}
