//! `GROUP BY` into three operators: one computes the keys and the arguments, where a row can fail
//! alone; one accumulates; one finishes the totals, where a group can fail alone.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{Aggregate, Expr, ExprSchemable};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::aggregate::LoweredAggregateBuilder;
use stylus::key_group::is_key_type;

use super::compile::{Branch, Compiler};
use super::expression::{Columns, checked};
use super::fault::Fault;
use super::functions::convert;
use super::shape::Role;
use crate::operators::Tree;
use crate::operators::groups::{Call, Grouping};
use crate::operators::map::{Map, Projection};
use crate::operators::window::{Bound, Tumble};

impl Compiler<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Branch, Fault> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(Fault::near(
                "group",
                "ROLLUP, CUBE and GROUPING SETS are not supported; use a node for each level",
            ));
        }
        let input = self.branch(&aggregate.input)?;
        let schema = aggregate.input.schema();
        let (mut projection, key_roles) =
            Columns { schema, roles: &input.roles }.project(&aggregate.group_expr, &self.label())?;
        if let Some(key) = projection.schema.fields().iter().find(|key| !is_key_type(key.data_type())) {
            return Err(Fault::near("group", format!("cannot GROUP BY `{}`, which is not a plain value", key.name())));
        }
        let bounds = window_bounds(&key_roles).ok_or_else(no_window)?;
        let layout = layout(aggregate, &bounds)?;
        let calls =
            aggregate.aggr_expr.iter().map(|it| call(it, schema, &mut projection)).collect::<Result<Vec<_>, _>>()?;

        let keys = &projection.schema.fields()[..key_roles.len()];
        let names = aggregate.schema.fields().iter().map(|field| field.name());
        let types = keys.iter().map(|key| key.data_type().clone()).chain(calls.iter().map(Call::data_type));
        let totals = Schema::new(names.zip(types).map(|(name, it)| Field::new(name, it, true)).collect::<Vec<_>>());
        let grouping = Grouping::new(Arc::new(totals.clone()), calls).map_err(|cause| Fault::new(cause.to_string()))?;

        let (number, exchange) = self.keyed(layout)?;
        let role =
            |(index, role): (usize, Role)| if role.is_time() && bounds[index].is_none() { Role::Plain } else { role };
        let mut roles: Vec<_> = key_roles.into_iter().enumerate().map(role).collect();
        roles.resize(totals.fields().len(), Role::Plain);
        let operator = Tumble::new(number, grouping, bounds, exchange).ok_or_else(no_window)?;
        let tree = Tree::Keyed { sides: vec![input.tree.then(Map::Project(projection))], operator: Box::new(operator) };
        self.finish(Branch { tree, roles }, aggregate, totals)
    }

    /// Gives each total the type that the rest of the plan expects.
    fn finish(&mut self, totals: Branch, aggregate: &Aggregate, schema: Schema) -> Result<Branch, Fault> {
        let qualifiers = aggregate.schema.iter().map(|(qualifier, _)| qualifier.cloned()).collect();
        let schema = DFSchema::from_field_specific_qualified_schema(qualifiers, &Arc::new(schema))?;
        let finished = schema.columns().into_iter().zip(schema.fields()).zip(aggregate.schema.fields());
        let finished = finished.map(|((column, kept), wanted)| match Expr::Column(column) {
            sum if *kept.data_type() == convert::WIDE && *wanted.data_type() == DataType::Int64 => {
                convert::narrow(sum).alias(wanted.name())
            }
            total => total,
        });
        self.project(totals, &schema, &finished.collect::<Vec<_>>())
    }
}

fn no_window() -> Fault {
    Fault::near(
        "group",
        "a total over a whole stream is never complete. Read FROM TUMBLE(stream, time_column, INTERVAL '1' MINUTE) \
         and GROUP BY window_start",
    )
}

/// For each key, its bound if it belongs to the window that closes the groups: the first among them.
fn window_bounds(keys: &[Role]) -> Option<Vec<Option<Bound>>> {
    let closing = keys.iter().find_map(|role| if let Role::Window { pair, .. } = role { Some(pair) } else { None })?;
    let bound = |role: &Role| match role {
        Role::Window { bound, pair } if pair == closing => Some(*bound),
        _ => None,
    };
    Some(keys.iter().map(bound).collect())
}

/// What the state holds. Stored checkpoints are compared with this text, so the wording is fixed.
fn layout(aggregate: &Aggregate, bounds: &[Option<Bound>]) -> Result<String, Fault> {
    let schema = aggregate.input.schema();
    let describe = |expressions: &[Expr]| {
        let typed = |it: &Expr| Ok(format!("{} {}", it.clone().unalias().schema_name(), it.get_type(schema)?));
        expressions.iter().map(typed).collect::<Result<Vec<_>, Fault>>().map(|all| all.join(", "))
    };
    let windows = bounds.iter().flatten().map(|bound| bound.windows.to_string()).next().unwrap_or_default();
    Ok(format!("{} by {} in {windows}", describe(&aggregate.aggr_expr)?, describe(&aggregate.group_expr)?))
}

/// One aggregate function, whose arguments are added to `projection`.
fn call(expression: &Expr, schema: &DFSchema, projection: &mut Projection) -> Result<Call, Fault> {
    let mut expression = expression.clone().unalias_nested().data;
    if let Expr::AggregateFunction(function) = &mut expression
        && function.func.name() == "sum"
        && let [argument] = function.params.args.as_mut_slice()
        && argument.get_type(schema)? == DataType::Int64
    {
        *argument = convert::widen(argument.clone());
    }
    let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let lowered =
        LoweredAggregateBuilder::new(&expression, schema, schema.as_arrow(), &properties, &context).build()?;
    let function = lowered.aggregate;
    if function.order_sensitivity().hard_requires() {
        let name = function.fun().name();
        return Err(Fault::near(name, format!("`{name}` with ORDER BY needs sorted input, which a stream is not")));
    }
    let mut add = |argument: Arc<dyn PhysicalExpr>| {
        let field = Field::new(argument.to_string(), argument.data_type(schema.as_arrow())?, true);
        Ok::<_, Fault>(projection.push(checked(argument)?, field))
    };
    let ordering = function.order_bys().iter().map(|order| order.expr.clone());
    let arguments = function.expressions().into_iter().chain(ordering).map(&mut add).collect::<Result<_, _>>()?;
    Ok(Call { arguments, filter: lowered.filter.map(add).transpose()?, function })
}
