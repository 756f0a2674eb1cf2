//! The streams of a pipeline, under the names by which a query reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use stylus::schema::{Column, Kind};
use stylus_archive::{Layout, Own};
use stylus_pipelines::adhoc;

use super::table::{Stored, Table};
use crate::connect::{self, Link};
use crate::project::Project;

/// A stream has one of these only in a query that names it, so that `SELECT *` gives the declared columns.
const HIDDEN: [Own; 5] = [Own::Partition, Own::Offset, Own::AppendTime, Own::Error, Own::Record];
/// What nodes call the time of the append.
const APPEND_TIME: &str = "append_time";

pub(super) fn all(project: &Project, home: &Link, sql: &str) -> anyhow::Result<BTreeMap<String, adhoc::Table>> {
    let (pipeline, sql) = (project.pipeline()?, sql.to_lowercase());
    let words: Vec<_> = sql.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    let mut tables = BTreeMap::new();
    for (name, layout) in layouts(project)? {
        let source = pipeline.file.sources.iter().find(|source| source.name == name);
        let stored = Stored {
            stream: project.stream(&name)?,
            home: home.clone(),
            copies: source.filter(|it| it.spread.is_some()).map(|it| connect::copies(project, it, home)).transpose()?,
            archive: pipeline.file.archive(&name).map(|archive| archive.location.clone()),
        };
        let alias = source.filter(|it| it.time.is_none()).map(|_| (APPEND_TIME, Own::AppendTime));
        let is_shown = |&(name, own): &(&str, Own)| {
            let is_wanted = words.contains(&name) || own == Own::Record && layout.columns.is_empty();
            is_wanted && layout.columns.iter().all(|column| column.name != name)
        };
        let shown: Vec<_> = HIDDEN.map(|own| (own.name(), own)).into_iter().chain(alias).filter(is_shown).collect();
        let json = layout.columns.iter().filter(|it| it.kind == Kind::Json).map(|it| it.name.clone()).collect();
        let provider = match source.filter(|source| source.is_table).and_then(|table| table.key.as_ref()) {
            Some(key) => newest(&name, key, stored, layout, shown)?,
            None => Arc::new(Table::new(stored, layout, shown)),
        };
        tables.insert(name, adhoc::Table { source: provider_as_source(provider), json });
    }
    Ok(tables)
}

fn layouts(project: &Project) -> anyhow::Result<Vec<(String, Layout)>> {
    let pipeline = project.pipeline()?;
    let layout = |columns: &[Column], time: Option<&String>| Layout { columns: columns.to_vec(), time: time.cloned() };
    let rejects = stylus::reject::columns();
    let mut all: Vec<_> =
        pipeline.file.sources.iter().map(|it| (it.name.clone(), layout(&it.columns, it.time.as_ref()))).collect();
    for planned in &pipeline.nodes {
        if planned.sink().is_none() {
            all.push((planned.node.name.clone(), layout(&planned.columns, planned.times.first())));
        }
        all.push((format!("{}.rejects", planned.node.name), layout(&rejects, None)));
        all.extend(planned.other_outputs().map(|(name, it)| (name, layout(&it.columns, it.times.first()))));
    }
    Ok(all)
}

/// A table as a look-up finds it: the newest sound record for each key.
fn newest(
    name: &str,
    key: &str,
    stored: Stored,
    layout: Layout,
    mut own: Vec<(&'static str, Own)>,
) -> anyhow::Result<Arc<dyn TableProvider>> {
    // No declared column has these names in practice, and no query sees them.
    let (error, offset) = ("stylus error", "stylus offset");
    let names = layout.columns.iter().map(|column| column.name.as_str()).chain(own.iter().map(|(name, _)| *name));
    let selected = names.map(ident).collect();
    own.extend([(error, Own::Error), (offset, Own::Offset)]);
    let records = provider_as_source(Arc::new(Table::new(stored, layout, own)));
    let order = vec![ident(key).sort(true, false), ident(offset).sort(false, false)];
    let plan = LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(name), records, None)?
        .filter(ident(key).is_not_null().and(ident(error).is_null()))?
        .distinct_on(vec![ident(key)], selected, Some(order))?;
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
}
