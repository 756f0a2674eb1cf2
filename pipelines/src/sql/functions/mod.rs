//! The functions of our SQL: DataFusion's, with the volatile ones replaced, and our own.

mod json;
pub(super) mod ranking;
mod registered;
mod volatile;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_expr::planner::ExprPlanner;
use datafusion_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_functions_aggregate::planner::AggregateFunctionPlanner;
use stylus_operators::functions::json::{GET, GET_TEXT, function};
use stylus_typed::{Registry, plan};

/// These describe a scan of files, which a stream is not.
const LEFT_OUT: [&str; 2] = ["input_file_name", "file_row_index"];

pub(super) struct Functions {
    pub(super) scalars: BTreeMap<String, Arc<ScalarUDF>>,
    pub(super) aggregates: BTreeMap<String, Arc<AggregateUDF>>,
    pub(super) rankings: BTreeMap<String, Arc<WindowUDF>>,
    pub(super) planners: Vec<Arc<dyn ExprPlanner>>,
}

impl Functions {
    pub(super) fn new(registry: &Registry) -> Self {
        let mut scalars = BTreeMap::new();
        for function in
            datafusion_functions::all_default_functions().into_iter().filter(|it| !LEFT_OUT.contains(&it.name()))
        {
            let used = volatile::replacement(function.name()).map_or(function.clone(), Arc::new);
            scalars.extend(names(function.name(), function.aliases()).map(|name| (name, used.clone())));
        }
        scalars.extend([GET, GET_TEXT].map(|name| (name.to_owned(), Arc::new(function(name)))));
        let rankings = ranking::all().map(|function| (function.name().to_owned(), Arc::new(function))).collect();
        let mut aggregates = BTreeMap::new();
        for function in datafusion_functions_aggregate::all_default_aggregate_functions() {
            aggregates.extend(names(function.name(), function.aliases()).map(|name| (name, function.clone())));
        }
        // A user's function wins, so that a later release can add one of the same name.
        for (name, function) in plan::functions(registry) {
            scalars.insert(name.into(), Arc::new(registered::function(name, function)));
        }
        let planners: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(json::JsonPlanner),
            Arc::new(CoreFunctionPlanner::default()),
            Arc::new(DatetimeFunctionPlanner),
            Arc::new(UnicodeFunctionPlanner),
            Arc::new(AggregateFunctionPlanner),
        ];
        Self { scalars, aggregates, rankings, planners }
    }
}

fn names(name: &str, aliases: &[String]) -> impl Iterator<Item = String> {
    aliases.iter().cloned().chain([name.to_owned()])
}
