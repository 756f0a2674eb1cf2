//! A query that runs once, over all that its streams hold. It is planned in the nodes' dialect, and DataFusion runs it.
//!
//! The planner is given tables and functions and nothing else, so no query can name a file.

mod hop;
mod json;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DataFusionError, Result, TableReference};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion_expr::{AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion_sql::planner::SqlToRel;
use stylus_typed::Registry;

use super::fault::Fault;
use super::{Catalog, catalog, parse, rewrite};
use crate::file::File;

const ONLY_SELECT: &str = "a query is one SELECT; it can change nothing, and read only the pipeline's streams";

/// A stream, as a query reads it.
pub struct Table {
    /// Its rows.
    pub source: Arc<dyn TableSource>,
    /// The text columns that hold JSON.
    pub json: Vec<String>,
}

/// What a query can name, beyond the nodes' functions.
pub struct Scope {
    /// By the names that the file gives them.
    pub tables: BTreeMap<String, Table>,
    /// These replace the nodes' functions of the same name, unless a user has registered that name.
    pub volatile: BTreeMap<String, Arc<ScalarUDF>>,
    /// The functions that go with `OVER`.
    pub over: BTreeMap<String, Arc<WindowUDF>>,
    /// They come after those of the nodes.
    pub planners: Vec<Arc<dyn ExprPlanner>>,
}

/// A query whose names have been resolved.
pub struct Planned {
    /// It has not been optimised.
    pub plan: LogicalPlan,
    /// For each column of the result, whether it is text that holds JSON.
    pub is_json: Vec<bool>,
}

/// Plans `sql`, or says what is wrong with it.
pub fn plan(sql: &str, file: &File, registry: &Registry, mut scope: Scope) -> Result<Planned, String> {
    let catalog = Catalog::new(file, registry);
    let nodes = catalog.provider(false);
    for (name, _) in stylus_typed::plan::functions(registry) {
        scope.volatile.remove(name);
    }
    scope.planners.splice(..0, nodes.get_expr_planners().iter().cloned());
    Provider { nodes, scope }.plan(sql).map_err(|fault| fault.to_string())
}

/// An error of DataFusion's in the user's terms.
pub fn explain(error: DataFusionError) -> String {
    Fault::from(error).to_string()
}

struct Provider<'a> {
    nodes: catalog::Provider<'a>,
    scope: Scope,
}

impl Provider<'_> {
    fn plan(&self, sql: &str) -> Result<Planned, Fault> {
        let mut statement = parse::select(sql, ONLY_SELECT)?;
        rewrite::before_planning(&mut statement)?;
        let plan = SqlToRel::new(self).sql_statement_to_plan(statement).map_err(|it| Fault::of_planning(it, self))?;
        // SELECT INTO, and a WITH before an INSERT, parse as queries.
        if plan.exists(|it| Ok(matches!(it, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_))))? {
            return Err(Fault::new(ONLY_SELECT));
        }
        let is_json = (0..plan.schema().fields().len()).map(|index| json::is_json(&plan, index, &self.scope)).collect();
        Ok(Planned { plan: plan.transform_up_with_subqueries(hop::expand)?.data, is_json })
    }
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        Ok(catalog::find(&self.scope.tables, &name)?.1.source.clone())
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.scope.planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        self.nodes.get_relation_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let known = self.nodes.get_function_meta(name)?;
        Some(self.scope.volatile.get(known.name()).cloned().unwrap_or(known))
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.nodes.get_aggregate_meta(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.scope.over.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.nodes.options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.nodes.udf_names()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.nodes.udaf_names()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.scope.over.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }
}
