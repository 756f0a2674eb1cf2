//! Logical expressions into ones that can be evaluated, and what each does to event time.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{Expr, ExprSchemable, Operator, cast};
use datafusion_physical_expr::expressions::{BinaryExpr, Column};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use stylus::schema::Kind;
use stylus_operators::functions::{convert, json};
use stylus_operators::map::{Carry, Projection};
use stylus_operators::packed::is_packable;
use stylus_operators::window::Bound;

use super::fault::Fault;
use super::shape::{Role, Shape};
use super::window::{BoundOf, Placement, not_event_time, not_known_yet};

/// Makes integer overflow an error, where DataFusion would wrap around.
pub(super) fn checked(expression: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>, Fault> {
    let check = |it: Arc<dyn PhysicalExpr>| {
        let Some(binary) = it.downcast_ref::<BinaryExpr>() else { return Ok(Transformed::no(it)) };
        let binary = BinaryExpr::new(binary.left().clone(), *binary.op(), binary.right().clone());
        Ok(Transformed::yes(Arc::new(binary.with_fail_on_overflow(true)) as _))
    };
    Ok(expression.transform_up(check)?.data)
}

/// Refuses columns that an operator could not keep in its state.
pub(super) fn check_packable<'a>(fields: impl IntoIterator<Item = &'a Arc<Field>>) -> Result<(), Fault> {
    match fields.into_iter().find(|field| !is_packable(field.data_type())) {
        Some(field) => Err(Fault::new(format!(
            "`{}` is of type {}, which cannot be kept in state",
            field.name(),
            field.data_type()
        ))),
        None => Ok(()),
    }
}

/// The columns of some rows, as the planner knows them.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a> {
    pub(super) schema: &'a DFSchema,
    pub(super) shape: &'a Shape,
}

impl Columns<'_> {
    pub(super) fn all(self) -> Vec<Expr> {
        self.schema.columns().into_iter().map(Expr::Column).collect()
    }

    /// Refuses an expression that needs a value which no row has yet.
    pub(super) fn check(self, expression: &Expr) -> Result<(), Fault> {
        if expression.exists(|it| Ok(matches!(it, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_))))? {
            return Err(Fault::new(
                "a subquery in an expression would have to read a stream to its end, which never comes; use a JOIN",
            ));
        }
        if expression.exists(|it| Ok(self.compares_json_with_text(it)))? {
            return Err(Fault::new(
                "a json value is compared with text, which it can never equal; take it as text, with j ->> 'key'",
            ));
        }
        let is_deferred = |it: &Expr| Ok(matches!(self.trace(it, "")?.0, Role::Deferred { .. }));
        if expression.exists(is_deferred)? { Err(not_known_yet()) } else { Ok(()) }
    }

    fn compares_json_with_text(self, expression: &Expr) -> bool {
        let is_json = |it: &Expr| self.trace(it, "").is_ok_and(|(role, _)| role == Role::Json);
        let is_text = |it: &Expr| {
            let text = it.as_literal().and_then(|value| value.try_as_str().flatten());
            text.is_some_and(|text| serde_json::from_str::<serde_json::Value>(text).is_err())
        };
        match expression {
            Expr::BinaryExpr(it) if matches!(it.op, Operator::Eq | Operator::NotEq) => {
                (is_json(&it.left) && is_text(&it.right)) || (is_text(&it.left) && is_json(&it.right))
            }
            Expr::InList(it) => is_json(&it.expr) && it.list.iter().any(is_text),
            _ => false,
        }
    }

    pub(super) fn physical(self, expression: &Expr) -> Result<Arc<dyn PhysicalExpr>, Fault> {
        self.check(expression).and_then(|()| self.unchecked(expression))
    }

    fn unchecked(self, expression: &Expr) -> Result<Arc<dyn PhysicalExpr>, Fault> {
        checked(create_physical_expr(
            expression,
            self.schema,
            &ExecutionProps::new(),
            &PhysicalPlanningContext::default(),
        )?)
    }

    /// The operator that computes `expressions`, and their shape. `label` is unique in the pipeline.
    pub(super) fn project(self, expressions: &[Expr], label: &str) -> Result<(Projection, Shape), Fault> {
        let (mut computed, mut carries, mut roles, mut fields) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for expression in expressions {
            let (role, carry) = self.trace(expression, label)?;
            let is_passed_on = matches!(role, Role::Deferred { .. });
            let evaluated = if is_passed_on { self.unchecked(expression)? } else { self.physical(expression)? };
            fields.push(Field::new(expression.qualified_name().1, evaluated.data_type(self.schema.as_arrow())?, true));
            computed.push(evaluated);
            roles.push(role);
            carries.push(carry);
        }
        let moved = |column: &usize| {
            let is_it =
                |it: &Expr| it.try_as_col().is_some_and(|it| self.schema.maybe_index_of_column(it) == Some(*column));
            // Giving a key a type that streams have keeps it a key.
            let is_key = |it: Expr| matches!(&it, Expr::Cast(cast) if is_it(&cast.expr)) || is_it(&it);
            expressions.iter().position(|it| is_key(it.clone().unalias_nested().data))
        };
        let key = self.shape.key.as_ref().and_then(|key| key.iter().map(moved).collect());
        let shape = Shape { roles, key, is_updating: self.shape.is_updating };
        Ok((Projection { expressions: computed, carries, schema: Arc::new(Schema::new(fields)) }, shape))
    }

    /// Adds the first time column to `projection`, whether or not the query has a name for it.
    pub(super) fn keep_time(self, projection: &mut Projection, shape: &mut Shape) -> Option<usize> {
        let column = self.shape.roles.iter().position(Role::is_time)?;
        let kept = projection
            .push(Arc::new(Column::new("time", column)), Field::new("time", Kind::Timestamp.data_type(), true));
        projection.carries[kept] = Some(Carry { column, bounds: Vec::new() });
        shape.roles.push(Role::Time);
        Some(kept)
    }

    /// Event time survives only a bare column, and the bounds of windows over one.
    fn trace(self, expression: &Expr, label: &str) -> Result<(Role, Option<Carry>), Fault> {
        match expression {
            Expr::Alias(alias) => self.trace(&alias.expr, label),
            Expr::Column(column) => {
                let index = self.schema.index_of_column(column)?;
                let role = self.shape.roles[index].clone();
                let carry =
                    (!matches!(role, Role::Plain | Role::Json)).then(|| Carry { column: index, bounds: Vec::new() });
                Ok((role, carry))
            }
            Expr::ScalarFunction(call)
                if let Some(&BoundOf { placement, side, .. }) = call.func.inner().downcast_ref() =>
            {
                let time = &call.args[0];
                let (role, carry) = self.trace(time, label)?;
                let mut carry = carry.filter(|_| role.is_time()).ok_or_else(|| not_event_time(time))?;
                let pair = format!("{label} {time} {placement:?}");
                let role = match placement {
                    Placement::Tumble(windows) => {
                        carry.bounds.push(Bound { windows, side });
                        Role::Window { bound: Bound { windows, side }, pair }
                    }
                    Placement::Deferred(windows) => Role::Deferred { windows, side, pair },
                };
                Ok((role, Some(carry)))
            }
            Expr::ScalarFunction(call) if call.name() == json::GET => Ok((Role::Json, None)),
            // NULL is JSON as much as text, so that it can stand beside JSON in a union.
            Expr::Literal(datafusion_common::ScalarValue::Utf8(None), _) => Ok((Role::Json, None)),
            _ => Ok((Role::Plain, None)),
        }
    }

    /// `expression` as one of the six types that a stream has.
    pub(super) fn conformed(self, expression: Expr) -> Result<(Expr, Kind), Fault> {
        self.check(&expression)?;
        let data_type = expression.get_type(self.schema)?;
        let kind = match data_type {
            DataType::Boolean => Kind::Bool,
            DataType::Timestamp(..) => Kind::Timestamp,
            _ if data_type.is_integer() => Kind::Int,
            _ if data_type.is_numeric() => Kind::Float,
            _ if data_type.is_nested() || self.trace(&expression, "")?.0 == Role::Json => Kind::Json,
            _ => Kind::Text,
        };
        let conformed = match kind {
            _ if data_type == kind.data_type() => expression,
            Kind::Json => convert::to_json(expression, data_type),
            _ => cast(expression, kind.data_type()),
        };
        Ok((conformed, kind))
    }
}
