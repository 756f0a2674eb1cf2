//! `JOIN` into a look-up if one side is a table, and else into a join in event time.

mod condition;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use condition::Condition;
use datafusion_common::{JoinConstraint, JoinType};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, Join, LogicalPlan};
use datafusion_physical_expr::PhysicalExpr;
use stylus_operators::join::{IntervalJoin, JoinSide, Lookup};
use stylus_operators::map::Map;
use stylus_operators::{Operator, Tree};

use super::compile::{Branch, Compiler, describe, scanned};
use super::expression::{Columns, check_packable};
use super::fault::Fault;
use super::shape::{Role, Shape};

const FORMS: &str = "These work: ON a.key = b.key AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' MINUTE; ON a.window_start = \
                     b.window_start for two windowed results; and a look-up in a stream declared under [tables]";

/// One side, projected to its own columns and then its key.
struct Side {
    tree: Tree,
    types: Vec<DataType>,
    keys: Vec<FieldRef>,
    layout: String,
}

impl Compiler<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Branch, Fault> {
        let is_kept = match join.join_type {
            JoinType::Inner => [false, false],
            JoinType::Left => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            _ => {
                return Err(refuse(
                    "only inner, left, right and full joins run on streams; a LEFT JOIN and IS NULL find what has no match",
                ));
            }
        };
        if join.join_constraint == JoinConstraint::Using && is_kept[1] {
            return Err(Fault::near(
                "join",
                "in a right or full join, write ON a.key = b.key and select coalesce(a.key, b.key), not USING",
            ));
        }
        let plans = [join.left.as_ref(), join.right.as_ref()];
        match plans.map(is_table) {
            [false, false] => self.interval_join(join, is_kept),
            [true, true] => Err(refuse("one side of a join must be a stream, and both are tables")),
            [_, is_right] => self.lookup(join, usize::from(is_right), is_kept),
        }
    }

    fn interval_join(&mut self, join: &Join, is_kept: [bool; 2]) -> Result<Branch, Fault> {
        let (left, right) = (self.appended(&join.left)?, self.appended(&join.right)?);
        let (mut condition, shapes) = (Condition::of(join), [left.shape.clone(), right.shape.clone()]);
        let interval = condition.take_interval([&shapes[0], &shapes[1]]);
        let unbounded =
            "the join does not bound one side's event time by the other's, so it would keep every row for ever";
        let interval = interval.ok_or_else(|| refuse(unbounded))?;
        if interval.least > interval.most {
            return Err(refuse("no time lies within the join's bounds"));
        }
        let [left_keys, right_keys] = condition.take_keys(|_| true);
        if left_keys.is_empty() {
            return Err(refuse("the join has no equality, so it would compare every row with every other"));
        }
        let (left, right) = (self.side(left, &join.left, &left_keys)?, self.side(right, &join.right, &right_keys)?);
        let (least, most) = (interval.least as f64 / 1e6, interval.most as f64 / 1e6);
        let number = self
            .number(format!("{} joined to {} from {least}s to {most}s later, in pages", left.layout, right.layout))?;

        let (mut roles, label) = (Vec::new(), self.label());
        let sides = [(0, left.types, left.keys, interval.most), (1, right.types, right.keys, -interval.least)].map(
            |(side, types, keys, reach_micros)| {
                // A side that can be missing from a row has no event time.
                let (own, followers) = shapes[side].held_by(Some(interval.times[side]).filter(|_| !is_kept[1 - side]));
                // In a self-join both sides have the same windows, but a row's two need not be the same one.
                roles.extend(own.into_iter().map(|role| match role {
                    Role::Window { bound, pair } => Role::Window { bound, pair: format!("{label} {side} {pair}") },
                    other => other,
                }));
                JoinSide { types, keys, time: interval.times[side], reach_micros, is_kept: is_kept[side], followers }
            },
        );
        let shape = Shape::of(roles);
        let operator = IntervalJoin::new(number, sides, residual(condition, join, &shape)?, output(join));
        Ok(Branch { tree: self.keyed(number, Box::new(operator), vec![left.tree, right.tree]), shape })
    }

    fn lookup(&mut self, join: &Join, table_side: usize, is_kept: [bool; 2]) -> Result<Branch, Fault> {
        if is_kept[table_side] {
            return Err(refuse(
                "a table's row can be matched at any time, so it is never known to be unmatched; keep only the stream's side",
            ));
        }
        let plans = [join.left.as_ref(), join.right.as_ref()];
        let (table_plan, stream_plan) = (plans[table_side], plans[1 - table_side]);
        let (table, stream) = (self.table(table_plan)?, self.branch(stream_plan)?);

        let mut key = table.shape.key.as_ref().map(|key| table_plan.schema().columns().swap_remove(key[0]));
        let mut condition = Condition::of(join);
        let keys = condition.take_keys(|halves| {
            let uncast = if let Expr::Cast(cast) = halves[table_side] { &cast.expr } else { halves[table_side] };
            let named = uncast.try_as_col().and_then(|it| table_plan.schema().qualified_field_from_column(it).ok());
            key.take_if(|key| named.is_some_and(|named| *key == named.into())).is_some()
        });
        if keys[0].is_empty() {
            return Err(refuse("a look-up needs an equality on the column that the table's `key` names"));
        }
        let (table_roles, offset) =
            (table.shape.roles.clone(), if table_side == 0 { table.shape.roles.len() } else { 0 });
        let mut roles = [table_roles, stream.shape.roles.clone()];
        roles.swap(0, table_side);
        let key = stream.shape.key.as_ref().map(|key| key.iter().map(|column| column + offset).collect());
        let shape = Shape { roles: roles.concat(), key, is_updating: stream.shape.is_updating };

        let table = self.side(table, table_plan, &keys[table_side])?;
        let stream = self.side(stream, stream_plan, &keys[1 - table_side])?;
        let lookup = Lookup {
            number: self.number(format!("table {}", table.layout))?,
            table_side,
            table_types: table.types,
            keys: table.keys,
            is_outer: is_kept[1 - table_side],
            residual: residual(condition, join, &shape)?,
            output: output(join),
            cache: Default::default(),
        };
        Ok(Branch { tree: Tree::new(Operator::Lookup(Box::new(lookup)), vec![table.tree, stream.tree]), shape })
    }

    /// A plan for which [`is_table`] holds.
    fn table(&mut self, plan: &LogicalPlan) -> Result<Branch, Fault> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::SubqueryAlias(alias) => self.table(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.table(&projection.input)?;
                self.project(input, projection.input.schema(), &projection.expr)
            }
            other => self.branch(other),
        }
    }

    fn side(&mut self, input: Branch, plan: &LogicalPlan, keys: &[Expr]) -> Result<Side, Fault> {
        let columns = Columns { schema: plan.schema(), shape: &input.shape };
        let expressions = [&columns.all(), keys].concat();
        expressions.iter().try_for_each(|it| columns.check(it))?;
        let (projection, _) = columns.project(&expressions, &self.label())?;
        check_packable(projection.schema.fields())?;
        let own = &projection.schema.fields()[..plan.schema().fields().len()];
        Ok(Side {
            types: own.iter().map(|field| field.data_type().clone()).collect(),
            keys: projection.schema.fields()[own.len()..].to_vec(),
            layout: format!("({}) by ({})", describe(&columns.all(), plan.schema())?, describe(keys, plan.schema())?),
            tree: input.tree.then(Map::Project(projection)),
        })
    }
}

fn refuse(why: &str) -> Fault {
    Fault::near("join", format!("{why}. {FORMS}"))
}

/// Whether `plan` gives a row for each record of a table.
fn is_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => scanned(scan).is_some_and(|(stream, _)| stream.is_table()),
        LogicalPlan::SubqueryAlias(alias) => is_table(&alias.input),
        LogicalPlan::Projection(projection) => is_table(&projection.input),
        _ => false,
    }
}

fn residual(condition: Condition<'_>, join: &Join, shape: &Shape) -> Result<Option<Arc<dyn PhysicalExpr>>, Fault> {
    conjunction(condition.parts).map(|rest| Columns { schema: &join.schema, shape }.physical(&rest)).transpose()
}

fn output(join: &Join) -> SchemaRef {
    let fields = join.schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
