//! Logical expressions into ones that can be evaluated, and what each does to event time.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{Expr, ExprSchemable, cast};
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use stylus::schema::Kind;

use super::fault::Fault;
use super::functions::convert;
use super::shape::Role;
use super::window::{BoundOf, not_event_time};
use crate::operators::map::{Carry, Projection};

pub(super) fn physical(expression: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>, Fault> {
    if expression.exists(|it| Ok(matches!(it, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_))))? {
        return Err(Fault::new(
            "a subquery in an expression would have to read a stream to its end, which never comes",
        ));
    }
    checked(create_physical_expr(expression, schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())?)
}

/// Makes integer overflow an error, where DataFusion would wrap around.
pub(super) fn checked(expression: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>, Fault> {
    let check = |it: Arc<dyn PhysicalExpr>| {
        let Some(binary) = it.downcast_ref::<BinaryExpr>() else { return Ok(Transformed::no(it)) };
        let binary = BinaryExpr::new(binary.left().clone(), *binary.op(), binary.right().clone());
        Ok(Transformed::yes(Arc::new(binary.with_fail_on_overflow(true)) as _))
    };
    Ok(expression.transform_up(check)?.data)
}

/// The columns of some rows, as the planner knows them.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a> {
    pub(super) schema: &'a DFSchema,
    pub(super) roles: &'a [Role],
}

impl Columns<'_> {
    /// The operator that computes `expressions`, and the role of each. `label` is unique in the pipeline.
    pub(super) fn project(self, expressions: &[Expr], label: &str) -> Result<(Projection, Vec<Role>), Fault> {
        let (mut computed, mut carries, mut roles, mut fields) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for expression in expressions {
            let evaluated = physical(expression, self.schema)?;
            fields.push(Field::new(expression.qualified_name().1, evaluated.data_type(self.schema.as_arrow())?, true));
            computed.push(evaluated);
            let (role, carry) = self.trace(expression, label)?;
            roles.push(role);
            carries.push(carry);
        }
        Ok((Projection { expressions: computed, carries, schema: Arc::new(Schema::new(fields)) }, roles))
    }

    /// Event time survives only a bare column, and the bounds of windows over one.
    fn trace(self, expression: &Expr, label: &str) -> Result<(Role, Option<Carry>), Fault> {
        match expression {
            Expr::Alias(alias) => self.trace(&alias.expr, label),
            Expr::Column(column) => {
                let index = self.schema.index_of_column(column)?;
                let role = self.roles[index].clone();
                let carry = role.is_time().then(|| Carry { column: index, bounds: Vec::new() });
                Ok((role, carry))
            }
            Expr::ScalarFunction(call) if let Some(BoundOf { bound, .. }) = call.func.inner().downcast_ref() => {
                let time = &call.args[0];
                let mut carry = self.trace(time, label)?.1.ok_or_else(|| not_event_time(time))?;
                carry.bounds.push(*bound);
                Ok((Role::Window { bound: *bound, pair: format!("{label} {time} {}", bound.windows) }, Some(carry)))
            }
            _ => Ok((Role::Plain, None)),
        }
    }

    /// Each column as one of the six types that a stream has.
    pub(super) fn conformed(self) -> Result<Vec<(Expr, Kind)>, Fault> {
        let conform = |(column, role): (datafusion_common::Column, &Role)| {
            let (name, column) = (column.name.clone(), Expr::Column(column));
            let data_type = column.get_type(self.schema)?;
            let kind = kind(&data_type, role);
            let conformed = match kind {
                _ if data_type == kind.data_type() => column,
                Kind::Json => convert::to_json(column, data_type),
                _ => cast(column, kind.data_type()),
            };
            Ok((conformed.alias(name), kind))
        };
        self.schema.columns().into_iter().zip(self.roles).map(conform).collect()
    }
}

fn kind(data_type: &DataType, role: &Role) -> Kind {
    match data_type {
        DataType::Boolean => Kind::Bool,
        DataType::Timestamp(..) => Kind::Timestamp,
        _ if data_type.is_integer() => Kind::Int,
        _ if data_type.is_numeric() => Kind::Float,
        _ if data_type.is_nested() || *role == Role::Json => Kind::Json,
        _ => Kind::Text,
    }
}
