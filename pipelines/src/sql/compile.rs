//! A logical plan into a tree of streaming operators.

use std::any::Any;
use std::collections::BTreeSet;
use std::time::Duration;

use datafusion_common::DFSchema;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan, TableScan, Union};
use stylus::node::{Input, Node, Origin, Output};
use stylus::schema::{Column, Kind};
use stylus_operators::keyed::{Exchange, Keyed, Stage};
use stylus_operators::map::Map;
use stylus_operators::{Operator, Tree};

use super::catalog::Stream;
use super::expression::Columns;
use super::fault::Fault;
use super::rank::Limits;
use super::shape::{Role, Shape};

/// Each may have a repartition stream, and a round of every drain.
const STATEFUL_OPERATORS: usize = 16;

pub(super) struct Compiled {
    pub(super) tree: Tree,
    pub(super) inputs: Vec<Input>,
    /// The node's results come first.
    pub(super) outputs: Vec<Output>,
    pub(super) layout: String,
    /// Of the results.
    pub(super) shape: Shape,
}

/// Part of the tree, and the shape of the rows that it gives.
pub(super) struct Branch {
    pub(super) tree: Tree,
    pub(super) shape: Shape,
}

pub(super) struct Compiler<'a> {
    node: &'a Node,
    ttl: Option<Duration>,
    is_ttl_used: bool,
    pub(super) limits: Limits,
    inputs: Vec<Input>,
    /// The outputs after the first.
    repartitions: Vec<Output>,
    /// What each stateful operator keeps. Its place here is its number.
    layouts: Vec<String>,
    projections: usize,
}

pub(super) fn compile(plan: &LogicalPlan, node: &Node, ttl: Option<Duration>) -> Result<Compiled, Fault> {
    let mut compiler = Compiler {
        node,
        ttl,
        is_ttl_used: false,
        limits: Limits::of(plan)?,
        inputs: scans(plan).into_iter().map(|(stream, used)| input(stream, &used)).collect(),
        repartitions: Vec::new(),
        layouts: Vec::new(),
        projections: 0,
    };
    let branch = compiler.branch(plan)?;
    if ttl.is_some() && !compiler.is_ttl_used {
        return Err(Fault::new("`ttl` is for running totals and de-duplication, and the query has neither; remove it"));
    }
    let results = Columns { schema: plan.schema(), shape: &branch.shape };
    let (expressions, kinds): (Vec<_>, Vec<_>) =
        results.all().into_iter().map(|column| results.conformed(column)).collect::<Result<_, _>>()?;
    let Branch { tree, mut shape } = compiler.project(branch, plan.schema(), &expressions)?;

    let mut columns: Vec<Column> = Vec::new();
    for ((field, kind), role) in plan.schema().fields().iter().zip(kinds).zip(&mut shape.roles) {
        let name = field.name();
        if columns.iter().any(|column| column.name == *name) {
            return Err(Fault::near(name, format!("two columns are called `{name}`; rename one with AS")));
        }
        if kind == Kind::Json {
            *role = Role::Json;
        }
        columns.push(Column::new(name, kind));
    }
    let times =
        columns.iter().zip(&shape.roles).filter(|(_, role)| role.is_time()).map(|(it, _)| it.name.clone()).collect();
    let mut outputs = vec![Output { stream: node.output(), columns, times, round: None }];
    outputs.extend(compiler.repartitions);
    Ok(Compiled { tree, inputs: compiler.inputs, outputs, layout: compiler.layouts.join("; "), shape })
}

/// Each stream that `plan` reads, once, with the columns used anywhere. Tables come first.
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
    scans.sort_by_key(|(stream, _)| !stream.is_table());
    scans
}

pub(super) fn scanned(scan: &TableScan) -> Option<(&Stream, Vec<usize>)> {
    let stream: &Stream = (scan.source.as_ref() as &dyn Any).downcast_ref()?;
    Some((stream, scan.projection.clone().unwrap_or_else(|| (0..stream.columns.len()).collect())))
}

fn input(stream: &Stream, used: &BTreeSet<usize>) -> Input {
    let mut input = Input {
        stream: stream.config.clone(),
        columns: Vec::new(),
        times: Vec::new(),
        origin: stream.origin.clone(),
        sieve: None,
    };
    for &column in used {
        place(&mut input, stream, column);
    }
    input
}

/// The place of a stream's column among those that `input` decodes and among its times. It is added if need be.
fn place(input: &mut Input, stream: &Stream, column: usize) -> (usize, Option<usize>) {
    let wanted = &stream.columns[column];
    let place = input.columns.iter().position(|it| it.name == wanted.name).unwrap_or_else(|| {
        input.columns.push(wanted.clone());
        input.times.extend(stream.shape.roles[column].is_time().then(|| wanted.name.clone()));
        input.columns.len() - 1
    });
    (place, input.times.iter().position(|time| *time == wanted.name))
}

impl Compiler<'_> {
    pub(super) fn branch(&mut self, plan: &LogicalPlan) -> Result<Branch, Fault> {
        match plan {
            LogicalPlan::TableScan(scan) => match scanned(scan) {
                Some((Stream { name, origin: Origin::Table, .. }, _)) => Err(Fault::near(
                    name,
                    format!(
                        "a table can only be looked up: FROM stream [LEFT] JOIN {name} ON stream.column = {name}.key"
                    ),
                )),
                _ => self.scan(scan),
            },
            LogicalPlan::SubqueryAlias(alias) => self.branch(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.branch(&projection.input)?;
                self.project(input, projection.input.schema(), &projection.expr)
            }
            LogicalPlan::Filter(filter) => {
                let Branch { mut tree, shape } = self.branch(&filter.input)?;
                let predicate = Columns { schema: filter.input.schema(), shape: &shape }.physical(&filter.predicate)?;
                // Volatile functions draw on the step, which the decoding cores do not know.
                if filter.predicate.is_volatile() || !tree.sieve(&predicate, &mut self.inputs) {
                    tree = tree.then(Map::Filter(predicate));
                }
                Ok(Branch { tree, shape })
            }
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.rank(window),
            LogicalPlan::Join(join) => self.join(join),
            other => Err(refusal(other)),
        }
    }

    /// The input of a stateful operator.
    pub(super) fn appended(&mut self, plan: &LogicalPlan) -> Result<Branch, Fault> {
        let branch = self.branch(plan)?;
        if branch.shape.is_updating {
            return Err(Fault::new(
                "it reads running totals, each of which replaces the one before, so grouping, ranking or joining \
                 them would count a key many times. Total over a TUMBLE instead, or read their input",
            ));
        }
        Ok(branch)
    }

    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<Branch, Fault> {
        let unknown = || Fault::new("a query can read only streams");
        let (stream, used) = scanned(scan).ok_or_else(unknown)?;
        let Shape { roles, key, is_updating } = &stream.shape;
        let index = self.inputs.iter().position(|input| input.stream.name == stream.config.name).ok_or_else(unknown)?;
        let (columns, times) = used.iter().map(|&column| place(&mut self.inputs[index], stream, column)).unzip();
        let key =
            key.as_ref().and_then(|key| key.iter().map(|column| used.iter().position(|it| it == column)).collect());
        let shape =
            Shape { roles: used.iter().map(|&column| roles[column].clone()).collect(), key, is_updating: *is_updating };
        Ok(Branch { tree: Tree::new(Operator::Scan { input: index, columns, times, filter: None }, Vec::new()), shape })
    }

    pub(super) fn project(&mut self, input: Branch, schema: &DFSchema, expressions: &[Expr]) -> Result<Branch, Fault> {
        let columns = Columns { schema, shape: &input.shape };
        let (projection, shape) = columns.project(expressions, &self.label())?;
        Ok(Branch { tree: input.tree.then(Map::Project(projection)), shape })
    }

    /// A column keeps a role only if it has it in every arm.
    fn union(&mut self, union: &Union) -> Result<Branch, Fault> {
        let (mut trees, mut shapes, label) = (Vec::new(), Vec::new(), self.label());
        for arm in &union.inputs {
            let Branch { tree, shape } = self.branch(arm)?;
            let columns = Columns { schema: arm.schema(), shape: &shape };
            columns.all().iter().try_for_each(|column| columns.check(column))?;
            trees.push(tree);
            shapes.push(shape);
        }
        let role = |column: usize| {
            let roles = || shapes.iter().map(|shape| &shape.roles[column]);
            match shapes[0].roles[column].bound() {
                Some(bound) if roles().all(|role| role.bound() == Some(bound)) => {
                    let pairs = roles()
                        .filter_map(|it| if let Role::Window { pair, .. } = it { Some(pair.as_str()) } else { None });
                    Role::Window { bound, pair: pairs.fold(label.clone(), |all, pair| all + pair) }
                }
                _ if roles().all(Role::is_time) => Role::Time,
                _ if roles().all(|role| *role == Role::Json) => Role::Json,
                _ => Role::Plain,
            }
        };
        let is_updating = shapes.iter().any(|shape| shape.is_updating);
        let shape = Shape { is_updating, ..Shape::of((0..union.schema.fields().len()).map(role).collect()) };
        Ok(Branch { tree: Tree::new(Operator::Union, trees), shape })
    }

    /// A name that no other projection in the pipeline has.
    pub(super) fn label(&mut self) -> String {
        self.projections += 1;
        format!("{}/{}", self.node.name, self.projections)
    }

    /// The node's time to live, for an operator that honours it.
    pub(super) fn use_ttl(&mut self) -> Option<Duration> {
        self.is_ttl_used = true;
        self.ttl
    }

    /// The number of a new operator, whose state `layout` describes. Stored checkpoints are compared with
    /// that text, so its wording is fixed.
    pub(super) fn number(&mut self, layout: String) -> Result<u8, Fault> {
        self.layouts.push(layout);
        if self.layouts.len() > STATEFUL_OPERATORS {
            return Err(Fault::new(format!(
                "a node can hold {STATEFUL_OPERATORS} groupings and joins; split the query between nodes"
            )));
        }
        Ok(self.layouts.len() as u8 - 1)
    }

    /// A keyed operator over `sides`, with a repartition stream if the node has several shards.
    pub(super) fn keyed(&mut self, number: u8, operator: Box<dyn Keyed>, sides: Vec<Tree>) -> Tree {
        let exchange = (self.node.shards > 1).then(|| {
            let round = self.repartitions.len() as u8 + 1;
            let stream = self.node.repartition(round);
            let times: Vec<_> = (0..operator.clock_count()).map(|clock| format!("clock {clock}")).collect();
            let origin = Origin::Repartition { round };
            self.inputs.push(Input {
                stream: stream.clone(),
                columns: Vec::new(),
                times: times.clone(),
                origin,
                sieve: None,
            });
            self.repartitions.push(Output { stream, columns: Vec::new(), times, round: Some(round) });
            Exchange { input: self.inputs.len() - 1, output: self.repartitions.len() }
        });
        Tree::new(Operator::Keyed(Box::new(Stage::new(number, operator, exchange))), sides)
    }
}

/// Expressions with their types, for a layout.
pub(super) fn describe(expressions: &[Expr], schema: &DFSchema) -> Result<String, Fault> {
    use datafusion_expr::ExprSchemable;
    let typed = |expression: &Expr| {
        let data_type = expression.get_type(schema)?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.data_type() == data_type);
        Ok(format!(
            "{} {}",
            expression.clone().unalias().human_display(),
            kind.map_or(data_type.to_string(), |it| it.to_string())
        ))
    };
    Ok(expressions.iter().map(typed).collect::<Result<Vec<_>, Fault>>()?.join(", "))
}

fn refusal(plan: &LogicalPlan) -> Fault {
    const TOP: &str =
        "For the top rows of each window, write QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY …) <= 10";
    match plan {
        LogicalPlan::Sort(_) => {
            Fault::near("order", format!("a stream has no end, so ORDER BY could never emit. {TOP}"))
        }
        LogicalPlan::Limit(_) => Fault::near("limit", format!("a node runs for ever, so it has no LIMIT. {TOP}")),
        LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => Fault::new("the query must read FROM a stream"),
        other => Fault::new(format!("this cannot run on a stream: {}", other.display())),
    }
}
