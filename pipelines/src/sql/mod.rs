//! From a node's SQL to its operators.
//!
//! DataFusion parses, resolves and type-checks the query into a logical plan, with our window forms as
//! an extension. `compile` then turns that plan into streaming operators, or says why it cannot.

pub mod adhoc;
mod aggregate;
mod catalog;
mod compile;
mod expression;
mod fault;
mod functions;
mod join;
mod parse;
mod rank;
mod rewrite;
mod shape;
mod window;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use catalog::{APPEND_TIME, Catalog, Stream, definition};
use compile::Compiled;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::LogicalPlan;
use datafusion_optimizer::optimize_projections::OptimizeProjections;
use datafusion_optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion_optimizer::simplify_expressions::SimplifyExpressions;
use datafusion_optimizer::{Analyzer, Optimizer, OptimizerContext, OptimizerRule};
use datafusion_sql::planner::{ContextProvider, SqlToRel};
pub(crate) use fault::Fault;
use stylus::node::{Node, Origin};
use stylus::processor::Processor;
use stylus_operators::SqlProcessor;

/// A query that DataFusion has planned.
#[derive(Debug)]
pub(crate) struct Query {
    /// Without comments and in one spacing, so that tidying a query does not change its definition.
    text: String,
    ttl: Option<Duration>,
    plan: LogicalPlan,
}

impl Query {
    pub(crate) fn plan(sql: &str, ttl: Option<Duration>, catalog: &Catalog) -> Result<Self, Fault> {
        let mut statement = parse::select(sql, "a node's SQL is one SELECT")?;
        let text = statement.to_string();
        rewrite::before_planning(&mut statement)?;
        let provider = catalog.provider(ttl.is_some() || text.to_lowercase().contains(catalog::APPEND_TIME));
        let plan = SqlToRel::new(&provider)
            .sql_statement_to_plan(statement)
            .map_err(|it| Fault::of_planning(it, &provider))?;
        let plan =
            Analyzer::new().execute_and_check(rewrite::before_optimising(plan)?, provider.options(), |_, _| ())?;
        // No rule here moves a filter or shares a subexpression: that would change which rows fail.
        let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> =
            vec![Arc::new(ReplaceDistinctWithAggregate::new()), Arc::new(SimplifyExpressions::new())];
        // A running total's time to live needs event time, which its query does not mention.
        if ttl.is_none() || !plan.exists(|it| Ok(matches!(it, LogicalPlan::Aggregate(_))))? {
            rules.push(Arc::new(OptimizeProjections::new()));
        }
        let rules = Optimizer::with_rules(rules);
        let context = OptimizerContext::new_with_config_options(Arc::new(provider.options().clone()));
        Ok(Self { text, ttl, plan: rules.optimize(plan, &context, |_, _| ())? })
    }

    /// The streams that it reads, as the file names them.
    pub(crate) fn reads(&self) -> Vec<String> {
        compile::scans(&self.plan).into_iter().map(|(stream, _)| stream.name.clone()).collect()
    }

    /// Fills in what `node` reads and writes, and returns its output as other queries see it.
    pub(crate) fn describe(&self, node: &mut Node) -> Result<Stream, Fault> {
        let Compiled { inputs, outputs, layout, shape, .. } = compile::compile(&self.plan, node, self.ttl)?;
        node.definition = self.text.clone();
        node.definition.extend(self.ttl.map(|ttl| format!("\nttl {}us", ttl.as_micros())));
        node.definition.extend(inputs.iter().map(catalog::definition));
        let columns = outputs[0].columns.clone();
        (node.inputs, node.outputs, node.layout) = (inputs, outputs, layout);
        let origin = Origin::Node { journal: node.journal() };
        Ok(Stream { name: node.name.clone(), config: node.output(), origin, columns, shape })
    }

    pub(crate) fn processor(&self, node: &Node) -> stylus::Result<Box<dyn Processor>> {
        let compiled =
            compile::compile(&self.plan, node, self.ttl).map_err(|fault| stylus::Error::Refused(fault.to_string()))?;
        Ok(Box::new(SqlProcessor::new(compiled.tree, &compiled.outputs)))
    }
}
