//! Which columns of a result hold JSON, and so are printed as values and not as text.

use datafusion_expr::{Distinct, Expr, LogicalPlan};
use stylus_operators::functions::json::GET;

use super::Scope;
use crate::sql::catalog;

pub(super) fn is_json(plan: &LogicalPlan, index: usize, scope: &Scope) -> bool {
    let in_input = |column: &datafusion_common::Column| {
        let holds = |input: &&LogicalPlan| {
            input.schema().maybe_index_of_column(column).is_some_and(|index| is_json(input, index, scope))
        };
        plan.inputs().iter().any(holds)
    };
    let gives_json = |expressions: &[Expr]| match expressions.get(index).map(|it| it.clone().unalias_nested().data) {
        Some(Expr::Column(column)) => in_input(&column),
        Some(Expr::ScalarFunction(call)) => call.name() == GET,
        _ => false,
    };
    match plan {
        LogicalPlan::TableScan(scan) => catalog::find(&scope.tables, &scan.table_name)
            .is_ok_and(|(_, table)| table.json.contains(plan.schema().field(index).name())),
        LogicalPlan::Projection(projection) => gives_json(&projection.expr),
        LogicalPlan::Aggregate(aggregate) => gives_json(&aggregate.group_expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => gives_json(&distinct.select_expr),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().all(|input| is_json(input, index, scope))
        }
        _ => in_input(&plan.schema().qualified_field(index).into()),
    }
}
