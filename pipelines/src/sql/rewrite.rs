//! Spellings that people expect to work, turned into the ones that `compile` knows.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion_common::JoinType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, Join, LogicalPlan, Projection};
use datafusion_sql::sqlparser::ast::{
    self, BinaryOperator, GroupByExpr, Select, Statement, TableFactor, VisitMut, VisitorMut,
};

use super::fault::Fault;
use super::window::BoundOf;

/// Mends the syntax tree, and refuses what DataFusion would pass over in silence.
pub(super) fn before_planning(statement: &mut Statement) -> Result<(), Fault> {
    statement.visit(&mut Syntax).break_value().map_or(Ok(()), Err)
}

struct Syntax;

impl VisitorMut for Syntax {
    type Break = Fault;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Fault> {
        if let TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } = table {
            return ControlFlow::Break(Fault::near(
                "tablesample",
                "there is no TABLESAMPLE; write WHERE random() < 0.1",
            ));
        }
        ControlFlow::Continue(())
    }

    /// `j ->> 'a' || 'x'` parses with the key `'a' || 'x'`. An arrow takes just the value after it.
    fn pre_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<Fault> {
        if let ast::Expr::BinaryOp {
            left: json,
            op: arrow @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
            right,
        } = expression
            && let ast::Expr::BinaryOp { left: key, op, right } = right.as_ref().clone()
        {
            let step = ast::Expr::BinaryOp { left: json.clone(), op: arrow.clone(), right: key };
            *expression = ast::Expr::BinaryOp { left: Box::new(step), op, right };
        }
        ControlFlow::Continue(())
    }

    /// Grouping by one bound of a window is grouping by both, so either may be selected. A `SESSION` needs
    /// neither to be named.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Fault> {
        if matches!(select.distinct, Some(ast::Distinct::On(_))) || select.top.is_some() {
            return ControlFlow::Break(Fault::new(format!(
                "there is no DISTINCT ON and no TOP. {}",
                super::rank::FORMS
            )));
        }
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
        LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::Join(_)) => {
            let mut joins = filter.input.as_ref().clone();
            let mut rest = split_conjunction_owned(filter.predicate.clone());
            rest.retain(|part| !move_into_join(part, &mut joins));
            Ok(Transformed::yes(match conjunction(rest) {
                Some(rest) => LogicalPlan::Filter(Filter::try_new(rest, Arc::new(joins))?),
                None => joins,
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

/// Adds `condition` to the inner join in `plan` whose two sides it relates, if there is one.
fn move_into_join(condition: &Expr, plan: &mut LogicalPlan) -> bool {
    let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = plan else { return false };
    let uses = |side: &LogicalPlan| condition.column_refs().iter().any(|it| side.schema().has_column(it));
    match (uses(&join.left), uses(&join.right)) {
        (true, true) => {
            join.filter = conjunction(join.filter.take().into_iter().chain([condition.clone()]));
            true
        }
        (true, false) => move_into_join(condition, Arc::make_mut(&mut join.left)),
        _ => false,
    }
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
