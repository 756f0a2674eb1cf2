//! A logical plan into a tree of streaming operators.

use std::any::Any;
use std::collections::BTreeSet;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{LogicalPlan, TableScan};
use stylus::node::{Input, Node, Origin, Output};
use stylus::schema::Column;

use super::catalog::Stream;
use super::expression::{self, Columns};
use super::fault::Fault;
use super::shape::Role;
use crate::operators::map::Map;
use crate::operators::{Exchange, Tree};

pub(super) struct Compiled {
    pub(super) tree: Tree,
    pub(super) inputs: Vec<Input>,
    /// The node's results come first.
    pub(super) outputs: Vec<Output>,
    pub(super) layout: String,
    pub(super) result: (Vec<Column>, Vec<Role>),
}

/// Part of the tree, and the roles of the columns that it gives.
pub(super) struct Branch {
    pub(super) tree: Tree,
    pub(super) roles: Vec<Role>,
}

pub(super) struct Compiler<'a> {
    node: &'a Node,
    inputs: Vec<Input>,
    /// The outputs after the first.
    repartitions: Vec<Output>,
    /// What each keyed operator keeps in the state. Its place here is its number.
    layouts: Vec<String>,
    projections: usize,
}

pub(super) fn compile(plan: &LogicalPlan, node: &Node) -> Result<Compiled, Fault> {
    let inputs = scans(plan).into_iter().map(|(stream, used)| input(stream, &used)).collect();
    let mut compiler = Compiler { node, inputs, repartitions: Vec::new(), layouts: Vec::new(), projections: 0 };
    let branch = compiler.branch(plan)?;
    let (expressions, kinds): (Vec<_>, Vec<_>) =
        Columns { schema: plan.schema(), roles: &branch.roles }.conformed()?.into_iter().unzip();
    let Branch { tree, mut roles } = compiler.project(branch, plan.schema(), &expressions)?;

    let mut columns: Vec<Column> = Vec::new();
    for ((field, kind), role) in plan.schema().fields().iter().zip(kinds).zip(&mut roles) {
        let name = field.name();
        if columns.iter().any(|column| column.name == *name) {
            return Err(Fault::near(name, format!("two columns are called `{name}`; rename one with AS")));
        }
        if kind == stylus::schema::Kind::Json {
            *role = Role::Json;
        }
        columns.push(Column::new(name, kind));
    }
    let times = columns.iter().zip(&roles).filter(|(_, role)| role.is_time()).map(|(it, _)| it.name.clone()).collect();
    let mut outputs = vec![Output { stream: node.output(), columns: columns.clone(), times, round: None }];
    outputs.extend(compiler.repartitions);
    let layout = compiler.layouts.join("; ");
    Ok(Compiled { tree, inputs: compiler.inputs, outputs, layout, result: (columns, roles) })
}

/// Each stream that `plan` reads, once, with the columns used anywhere.
pub(super) fn scans(plan: &LogicalPlan) -> Vec<(&Stream, BTreeSet<usize>)> {
    let mut scans: Vec<(&Stream, BTreeSet<usize>)> = Vec::new();
    let _ = plan.apply(|plan| {
        if let LogicalPlan::TableScan(scan) = plan
            && let Some((stream, used)) = scanned(scan)
        {
            match scans.iter_mut().find(|(known, _)| known.name == stream.name) {
                Some((_, known)) => known.extend(used),
                None => scans.push((stream, used.into_iter().collect())),
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    scans
}

fn scanned(scan: &TableScan) -> Option<(&Stream, Vec<usize>)> {
    let stream: &Stream = (scan.source.as_ref() as &dyn Any).downcast_ref()?;
    Some((stream, scan.projection.clone().unwrap_or_else(|| (0..stream.columns.len()).collect())))
}

fn input(stream: &Stream, used: &BTreeSet<usize>) -> Input {
    let times = used.iter().filter(|&&index| stream.roles[index].is_time());
    Input {
        stream: stream.config.clone(),
        columns: used.iter().map(|&index| stream.columns[index].clone()).collect(),
        times: times.map(|&index| stream.columns[index].name.clone()).collect(),
        origin: stream.origin.clone(),
    }
}

impl Compiler<'_> {
    pub(super) fn branch(&mut self, plan: &LogicalPlan) -> Result<Branch, Fault> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan).ok_or_else(|| Fault::new("a query can read only streams")),
            LogicalPlan::SubqueryAlias(alias) => self.branch(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.branch(&projection.input)?;
                self.project(input, projection.input.schema(), &projection.expr)
            }
            LogicalPlan::Filter(filter) => {
                let Branch { tree, roles } = self.branch(&filter.input)?;
                let predicate = expression::physical(&filter.predicate, filter.input.schema())?;
                Ok(Branch { tree: tree.then(Map::Filter(predicate)), roles })
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            other => Err(refusal(other)),
        }
    }

    fn scan(&self, scan: &TableScan) -> Option<Branch> {
        let (stream, used) = scanned(scan)?;
        let index = self.inputs.iter().position(|input| input.stream.name == stream.config.name)?;
        let input = &self.inputs[index];
        let place = |&column: &usize| {
            let name = &stream.columns[column].name;
            let time = input.times.iter().position(|time| time == name);
            Some((input.columns.iter().position(|it| it.name == *name)?, time))
        };
        let (columns, times) = used.iter().map(place).collect::<Option<Vec<_>>>()?.into_iter().unzip();
        let roles = used.iter().map(|&column| stream.roles[column].clone()).collect();
        Some(Branch { tree: Tree::Scan { input: index, columns, times }, roles })
    }

    pub(super) fn project(
        &mut self,
        input: Branch,
        schema: &datafusion_common::DFSchema,
        expressions: &[datafusion_expr::Expr],
    ) -> Result<Branch, Fault> {
        let (projection, roles) = Columns { schema, roles: &input.roles }.project(expressions, &self.label())?;
        Ok(Branch { tree: input.tree.then(Map::Project(projection)), roles })
    }

    /// A name that no other projection in the pipeline has.
    pub(super) fn label(&mut self) -> String {
        self.projections += 1;
        format!("{}/{}", self.node.name, self.projections)
    }

    /// Makes room for a keyed operator whose state `layout` describes. Returns its number and, if the
    /// node has several shards, the streams through which they exchange its rows.
    pub(super) fn keyed(&mut self, layout: String) -> Result<(u8, Option<Exchange>), Fault> {
        if !self.layouts.is_empty() {
            return Err(Fault::near("group", "a node can hold one GROUP BY; put the outer one in a node of its own"));
        }
        self.layouts.push(layout);
        if self.node.shards == 1 {
            return Ok((0, None));
        }
        let (stream, times) = (self.node.repartition(1), vec!["time".to_owned()]);
        self.inputs.push(Input {
            stream: stream.clone(),
            columns: Vec::new(),
            times: times.clone(),
            origin: Origin::Repartition { round: 1 },
        });
        self.repartitions.push(Output { stream, columns: Vec::new(), times, round: Some(1) });
        Ok((0, Some(Exchange { input: self.inputs.len() - 1, output: self.repartitions.len() })))
    }
}

fn refusal(plan: &LogicalPlan) -> Fault {
    match plan {
        LogicalPlan::Sort(_) => Fault::near("order", "a stream has no end, so ORDER BY could never emit; leave it out"),
        LogicalPlan::Limit(_) => Fault::near("limit", "a node runs for ever, so it has no LIMIT; leave it out"),
        LogicalPlan::Distinct(_) => Fault::near(
            "distinct",
            "DISTINCT would remember every row for ever; GROUP BY window_start and these columns over a TUMBLE instead",
        ),
        LogicalPlan::Join(_) => Fault::near("join", "this release has no joins"),
        LogicalPlan::Union(_) => Fault::near("union", "this release has no UNION"),
        LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => Fault::new("the query must read FROM a stream"),
        other => Fault::new(format!("this cannot run on a stream: {}", other.display())),
    }
}
