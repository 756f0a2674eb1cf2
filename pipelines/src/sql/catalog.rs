//! The streams and functions that a query can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{Result, TableReference};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use stylus::node::{Input, Origin};
use stylus::schema::{Column, Kind, arrow_schema};
use stylus_client::protocol::StreamConfig;
use stylus_typed::Registry;

use super::fault::Fault;
use super::functions::Functions;
use super::shape::{Role, Shape};
use super::window::WindowPlanner;
use crate::file::{File, NodeEntry, Source};
use crate::suggest;

/// The time column of a source that names none. It is there only for queries that need it, so that
/// `SELECT *` gives just the declared columns.
pub(crate) const APPEND_TIME: &str = "append_time";

/// A stream, as a query sees it.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    /// As the file names it.
    pub(crate) name: String,
    pub(crate) config: StreamConfig,
    pub(crate) origin: Origin,
    pub(crate) columns: Vec<Column>,
    pub(crate) shape: Shape,
}

pub(crate) struct Catalog {
    /// None for a node that has not been planned yet.
    streams: BTreeMap<String, Option<Stream>>,
    functions: Functions,
    windows: [Arc<dyn RelationPlanner>; 1],
    options: ConfigOptions,
}

/// The catalog, for one query.
pub(super) struct Provider<'a> {
    catalog: &'a Catalog,
    needs_append_time: bool,
}

impl Stream {
    pub(crate) fn of(source: &Source) -> Self {
        let role = |column: &Column| match column.kind {
            _ if source.time.as_ref() == Some(&column.name) => Role::Time,
            Kind::Json => Role::Json,
            _ => Role::Plain,
        };
        let key = source.columns.iter().position(|column| source.key.as_ref() == Some(&column.name));
        Self {
            name: source.name.clone(),
            config: source.stream.clone(),
            origin: if source.is_table { Origin::Table } else { Origin::Source(source.rules) },
            columns: source.columns.clone(),
            shape: Shape {
                key: key.filter(|_| source.is_table).map(|key| vec![key]),
                ..Shape::of(source.columns.iter().map(role).collect())
            },
        }
    }

    fn readable(&self) -> Result<&Self, String> {
        if self.columns.is_empty() && matches!(self.origin, Origin::Node { .. }) {
            return Err(format!("`{}` can be read by a node only once it declares its `columns`", self.name));
        }
        Ok(self)
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.origin, Origin::Table)
    }

    /// The columns that identify a row, apart from its window.
    pub(crate) fn key(&self) -> Vec<String> {
        self.shape.key.iter().flatten().map(|&column| self.columns[column].name.clone()).collect()
    }

    /// A bound of the rows' window. Those of a session are plain times, so in keyed rows any time will do.
    pub(crate) fn window(&self) -> Option<String> {
        let column = self.shape.closing(0..self.columns.len())?;
        let is_window = self.shape.roles[column].bound().is_some() || self.shape.key.is_some();
        is_window.then(|| self.columns[column].name.clone())
    }

    pub(crate) fn times(&self) -> Vec<String> {
        let times = self.columns.iter().zip(&self.shape.roles).filter(|(_, role)| role.is_time());
        times.map(|(column, _)| column.name.clone()).collect()
    }
}

impl TableSource for Stream {
    fn schema(&self) -> SchemaRef {
        Arc::new(arrow_schema(&self.columns))
    }
}

/// What an input adds to a node's definition. Stored journals hold its hash, so the wording is fixed.
pub(crate) fn definition(input: &Input) -> String {
    let mut text = format!("\nreads {}", input.stream.name);
    text.extend(input.columns.iter().map(|column| format!(", {}", column.definition())));
    if let (Origin::Source(rules), Some(time)) = (&input.origin, input.times.first()) {
        let watermark = match rules.confidence {
            Some(confidence) => format!("confidence {confidence}"),
            None => format!("lateness {}us", rules.lateness.as_micros()),
        };
        text += &format!("; time {time}, {watermark}, max_ahead {}us", rules.max_ahead.as_micros());
    }
    // The pieces are the processor's batches, which can decide the order of results and the rounding of floats.
    if let Origin::Source(rules) = &input.origin {
        text += &format!("; split {}", rules.split_bytes);
    }
    text
}

impl Catalog {
    pub(crate) fn new(file: &File, registry: &Registry) -> Self {
        let sources = file.sources.iter().map(|source| (source.name.clone(), Some(Stream::of(source))));
        let mut options = ConfigOptions::default();
        options.sql_parser.map_string_types_to_utf8view = false;
        // Or nulls would be at the top of every ORDER BY … DESC.
        options.sql_parser.default_null_ordering = "nulls_last".into();
        options.sql_parser.collect_spans = true;
        Self {
            streams: sources.chain(file.nodes.iter().flat_map(NodeEntry::writes).map(|name| (name, None))).collect(),
            functions: Functions::new(registry),
            windows: [Arc::new(WindowPlanner)],
            options,
        }
    }

    /// Adds a node's output.
    pub(crate) fn add(&mut self, stream: Stream) {
        self.streams.insert(stream.name.clone(), Some(stream));
    }

    /// Whether `name` is written by a node that has not been planned yet.
    pub(crate) fn awaits(&self, name: &str) -> bool {
        matches!(self.streams.get(name), Some(None))
    }

    /// The stream called `name`, or why it cannot be among a node's `inputs`.
    pub(crate) fn input(&self, name: &str) -> Result<&Stream, String> {
        match self.streams.get(name).and_then(Option::as_ref) {
            Some(stream) if stream.is_table() => Err(format!("`{name}` is a table; join it to a stream in SQL first")),
            Some(stream) => stream.readable(),
            None => {
                let advice = suggest::advice(name, self.streams.keys().map(String::as_str));
                Err(format!("unknown stream `{name}`{advice}"))
            }
        }
    }

    pub(super) fn provider(&self, needs_append_time: bool) -> Provider<'_> {
        Provider { catalog: self, needs_append_time }
    }
}

/// The one of `streams` that a query means by `name`.
pub(super) fn find<'a, T>(
    streams: &'a BTreeMap<String, T>,
    name: &TableReference,
) -> Result<(&'a String, &'a T), Fault> {
    let wanted = name.to_string();
    // SQL folds names that are not quoted to lower case.
    let found = streams.get_key_value(&wanted).or_else(|| streams.iter().find(|(it, _)| it.to_lowercase() == wanted));
    found.ok_or_else(|| {
        let advice = suggest::advice(&wanted, streams.keys().map(String::as_str));
        Fault::near(name.table(), format!("unknown stream `{wanted}`{advice}"))
    })
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let mut stream = match find(&self.catalog.streams, &name)? {
            (_, Some(stream)) => stream.readable().map_err(|why| Fault::near(name.table(), why))?.clone(),
            (name, None) => return Err(Fault::Waits(name.clone()).into()),
        };
        if matches!(stream.origin, Origin::Source(rules) if rules.from_append)
            && self.needs_append_time
            && stream.columns.iter().all(|column| column.name != APPEND_TIME)
        {
            stream.columns.push(Column::new(APPEND_TIME, Kind::Timestamp));
            stream.shape.roles.push(Role::Time);
        }
        Ok(Arc::new(stream))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.catalog.functions.planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.catalog.windows
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.catalog.functions.scalars.get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.catalog.functions.aggregates.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.catalog.functions.rankings.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _name: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_variable_type(&self, _names: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.catalog.options
    }

    fn udf_names(&self) -> Vec<String> {
        self.catalog.functions.scalars.keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.catalog.functions.aggregates.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.catalog.functions.rankings.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }
}
