//! `row_number() OVER (…)` under a limit: the top rows of each window, or the first row of each key.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::expr::InList;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Window, cast};
use stylus_operators::keyed::Keyed;
use stylus_operators::map::Map;
use stylus_operators::packed::Order;
use stylus_operators::rank::{First, Ranking, Top};

use super::compile::{Branch, Compiler, describe};
use super::expression::{Columns, check_packable};
use super::fault::Fault;
use super::functions::ranking::ROW_NUMBER;
use super::shape::{Role, Shape};

/// A key's top rows are held in memory together.
const MOST_ROWS: i64 = 100_000;
pub(super) const FORMS: &str = "These work: QUALIFY row_number() OVER (PARTITION BY window_start, … ORDER BY …) <= 10 for the top rows \
                     of each window, and QUALIFY row_number() OVER (PARTITION BY key ORDER BY time_column) = 1 for each \
                     key's first row. For a running total, use GROUP BY";

/// The greatest rank that the filters above it let through, for each `OVER` in a plan.
pub(super) struct Limits(Vec<(*const Window, i64)>);

impl Limits {
    pub(super) fn of(plan: &LogicalPlan) -> Result<Self, Fault> {
        let mut limits = Vec::new();
        plan.apply(|plan| {
            if let LogicalPlan::Filter(filter) = plan {
                for (column, most) in split_conjunction(&filter.predicate).into_iter().filter_map(upper_bound) {
                    let index = filter.input.schema().index_of_column(column)?;
                    limits.extend(ranked_by(&filter.input, index).map(|window| (std::ptr::from_ref(window), most)));
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(limits))
    }

    fn on(&self, window: &Window) -> Option<i64> {
        self.0.iter().filter(|(known, _)| std::ptr::eq(*known, window)).map(|(_, most)| *most).min()
    }
}

fn upper_bound(condition: &Expr) -> Option<(&Column, i64)> {
    if let Expr::InList(InList { expr, list, negated: false }) = condition {
        let bounds: Option<Vec<_>> = list.iter().map(whole_number).collect();
        return Some((expr.try_as_col()?, bounds?.into_iter().max()?));
    }
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    if *op == Operator::Or {
        let ((column, one), (same, other)) = (upper_bound(left)?, upper_bound(right)?);
        return (column == same).then_some((column, one.max(other)));
    }
    let (column, operator, bound) = match (left.as_ref(), right.as_ref()) {
        (Expr::Column(column), bound) => (column, *op, whole_number(bound)?),
        (bound, Expr::Column(column)) => (column, op.swap()?, whole_number(bound)?),
        _ => return None,
    };
    match operator {
        Operator::Eq | Operator::LtEq => Some((column, bound)),
        Operator::Lt => Some((column, bound.saturating_sub(1))),
        _ => None,
    }
}

fn whole_number(expression: &Expr) -> Option<i64> {
    match expression {
        Expr::Literal(ScalarValue::Int64(number), _) => *number,
        _ => None,
    }
}

/// The `OVER` whose result is the column at `index` of `plan`.
fn ranked_by(plan: &LogicalPlan, index: usize) -> Option<&Window> {
    match plan {
        LogicalPlan::Window(window) => (index >= window.input.schema().fields().len()).then_some(window),
        LogicalPlan::Filter(filter) => ranked_by(&filter.input, index),
        LogicalPlan::SubqueryAlias(alias) => ranked_by(&alias.input, index),
        LogicalPlan::Projection(projection) => {
            let column = projection.expr[index].clone().unalias_nested().data;
            ranked_by(&projection.input, projection.input.schema().maybe_index_of_column(column.try_as_col()?)?)
        }
        _ => None,
    }
}

/// `expression` as a value of a stream's type that sorts in the same order.
fn sortable(expression: &Expr, columns: Columns<'_>) -> Result<Expr, Fault> {
    match expression.get_type(columns.schema)? {
        DataType::Duration(_) => Ok(cast(expression.clone(), DataType::Int64)),
        unordered if unordered.is_nested() || matches!(unordered, DataType::Interval(_)) => Err(Fault::near(
            "order",
            format!("cannot ORDER BY a value of type {unordered}; order by a number, text or a time"),
        )),
        _ => Ok(columns.conformed(expression.clone())?.0),
    }
}

impl Compiler<'_> {
    pub(super) fn rank(&mut self, window: &Window) -> Result<Branch, Fault> {
        let refuse = |why: &str| Fault::near("over", format!("{why}. {FORMS}"));
        let over =
            match window.window_expr.iter().map(|it| it.clone().unalias_nested().data).collect::<Vec<_>>().as_slice() {
                [Expr::WindowFunction(over)] if over.fun.name() == ROW_NUMBER => over.params.clone(),
                _ => {
                    return Err(refuse("of the functions with OVER, a stream can run only one row_number() at a time"));
                }
            };
        let limit = self.limits.on(window).ok_or_else(|| refuse("row_number() with no limit would hold every row"))?;
        if !(1..=MOST_ROWS).contains(&limit) {
            return Err(refuse(&format!("the limit on row_number() must be from 1 to {MOST_ROWS}")));
        }
        let input = self.appended(&window.input)?;
        let columns = Columns { schema: window.input.schema(), shape: &input.shape };
        let ordered_by = over.order_by.iter().map(|sort| sortable(&sort.expr, columns));
        let ordered_by = ordered_by.collect::<Result<Vec<_>, Fault>>()?;
        let expressions = [columns.all(), over.partition_by.clone(), ordered_by].concat();
        expressions.iter().try_for_each(|it| columns.check(it))?;
        let (projection, _) = columns.project(&expressions, &self.label())?;
        check_packable(projection.schema.fields())?;

        let index = |it: &Expr| columns.schema.maybe_index_of_column(it.try_as_col()?);
        let in_window = input.shape.closing(over.partition_by.iter().filter_map(index));
        let earliest = over.order_by.first().filter(|sort| sort.asc && limit == 1).and_then(|sort| index(&sort.expr));
        let time = in_window.or(earliest.filter(|&column| input.shape.roles[column].is_time()));
        let time =
            time.ok_or_else(|| refuse("with no window in PARTITION BY, a later row could always change the ranks"))?;
        let (mut roles, followers) = input.shape.held_by(Some(time));
        let key =
            over.partition_by.iter().map(index).filter(|it| it.is_none_or(|column| !roles[column].is_time())).collect();
        roles.push(Role::Plain);

        let orders =
            over.order_by.iter().map(|it| Order { is_descending: !it.asc, nulls_first: it.nulls_first }).collect();
        let ranking = Ranking::new(&projection.schema, time, over.partition_by.len(), orders, followers);
        let order: Vec<_> = over.order_by.iter().map(ToString::to_string).collect();
        let (own, by) = (describe(&columns.all(), columns.schema)?, describe(&over.partition_by, columns.schema)?);
        let number = self.number(format!("first {limit} of ({own}) by ({by}) in order of ({})", order.join(", ")))?;
        let operator: Box<dyn Keyed> = match in_window {
            Some(_) => Box::new(Top::new(number, ranking, limit as usize, input.shape.roles[time].bound())),
            None => Box::new(First::new(number, ranking, self.use_ttl())),
        };
        let tree = self.keyed(number, operator, vec![input.tree.then(Map::Project(projection))]);
        Ok(Branch { tree, shape: Shape { key, ..Shape::of(roles) } })
    }
}
