//! One stream as DataFusion sees it: which partitions a query must read, and which columns of them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use stylus::checkpoint::Location;
use stylus::log;
use stylus::schema::{Column, Kind, arrow_schema};
use stylus_archive::{Archive, Generation, History, Layout, Own};
use stylus_client::protocol::{PartitionId, StreamConfig};

use super::bounds::Bounds;
use super::scan::{Live, Scan, Wanted};
use crate::connect::Link;

/// Where a stream's records are.
pub(super) struct Stored {
    /// As one broker holds it.
    pub(super) stream: StreamConfig,
    pub(super) home: Link,
    /// The brokers that hold it in place of `home`.
    pub(super) copies: Option<Vec<Link>>,
    pub(super) archive: Option<Location>,
}

pub(super) struct Table {
    stored: Stored,
    layout: Layout,
    /// The columns after the declared ones.
    own: Vec<(&'static str, Own)>,
    schema: SchemaRef,
}

/// The scans of one core, one after another.
struct Lane {
    schema: SchemaRef,
    scans: Vec<Scan>,
}

impl Table {
    pub(super) fn new(stored: Stored, layout: Layout, own: Vec<(&'static str, Own)>) -> Self {
        let column = |&(name, own): &(&str, Own)| match own {
            Own::Error | Own::Record => Column::new(name, Kind::Text),
            Own::AppendTime => Column::new(name, Kind::Timestamp),
            _ => Column::new(name, Kind::Int),
        };
        let columns: Vec<_> = layout.columns.iter().cloned().chain(own.iter().map(column)).collect();
        Self { stored, layout, own, schema: Arc::new(arrow_schema(&columns)) }
    }

    fn wanted(&self, projection: &[usize], filters: &[Expr]) -> Result<Wanted> {
        let declared = self.layout.columns.len();
        let own_at = |index: &usize| Some(self.own[index.checked_sub(declared)?].1);
        let own: Vec<_> = projection.iter().filter_map(own_at).chain([Own::Offset]).collect();
        // Any column can make a record malformed.
        let is_whole = own.contains(&Own::Error);
        let decoded: Vec<_> = (0..declared).filter(|index| is_whole || projection.contains(index)).collect();
        let place = |index: &usize| match own_at(index) {
            Some(wanted) => decoded.len() + own.iter().take_while(|it| **it != wanted).count(),
            None => decoded.partition_point(|it| it < index),
        };
        let bounds = |own: Own| {
            let names: Vec<_> = self.own.iter().filter(|it| it.1 == own).map(|it| it.0).collect();
            Bounds::of(filters, &names)
        };
        let time = self.layout.time_index().map(|index| self.layout.columns[index].clone());
        Ok(Wanted {
            places: projection.iter().map(place).collect(),
            layout: Layout {
                columns: decoded.iter().map(|&index| self.layout.columns[index].clone()).collect(),
                time: self.layout.time.clone(),
            },
            own,
            schema: Arc::new(self.schema.project(projection)?),
            times: time.map(|time| (Bounds::of(filters, &[&time.name]), time)),
            appended: bounds(Own::AppendTime),
            offsets: bounds(Own::Offset),
            partitions: bounds(Own::Partition),
        })
    }

    /// One for each partition of each generation.
    async fn scans(&self, wanted: Arc<Wanted>) -> stylus::Result<Vec<Scan>> {
        let Stored { stream, home, copies, archive } = &self.stored;
        let (mut lives, mut number) = (Vec::new(), None);
        for (copy, link) in (0..).zip(copies.as_deref().unwrap_or(std::slice::from_ref(home))) {
            let Some(found) = log::find(link.as_ref(), &stream.name).await? else { continue };
            number = found.number.filter(|_| copies.is_none());
            for (partition, extent) in (0..).zip(found.partitions) {
                let live = Live { log: link.clone(), id: PartitionId::new(&stream.name, partition), extent };
                lives.push((copy * stream.partitions + partition, live));
            }
        }
        // Listed after the log has answered, so it has all that retention had deleted by then.
        let archive = archive.as_ref().map(Archive::open).transpose()?;
        let histories = match &archive {
            Some(archive) => archive.list().await?,
            None => Vec::new(),
        };
        let generation = Generation::of(home.id().await?, &stream.name, number);
        let (mut current, mut scans) = (Arc::new(History::empty(generation)), Vec::new());
        for history in histories.into_iter().map(Arc::new) {
            let is_current = history.generation == generation;
            let is_live = |partition: u32| is_current && lives.iter().any(|(live, _)| *live == partition);
            for (partition, _) in history.partitions().filter(|(partition, _)| !is_live(*partition)) {
                scans.push(Scan::new(wanted.clone(), archive.clone(), history.clone(), partition, None));
            }
            current = if is_current { history } else { current };
        }
        for (partition, live) in lives {
            scans.push(Scan::new(wanted.clone(), archive.clone(), current.clone(), partition, Some(live)));
        }
        scans.retain(Scan::is_wanted);
        Ok(scans)
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all: Vec<_> = (0..self.schema.fields().len()).collect();
        let wanted = Arc::new(self.wanted(projection.unwrap_or(&all), filters)?);
        let (schema, scans) = (wanted.schema.clone(), self.scans(wanted).await.map_err(external)?);
        let count = session.config().target_partitions().min(scans.len()).max(1);
        let lane = |first: usize| -> Arc<dyn PartitionStream> {
            Arc::new(Lane { schema: schema.clone(), scans: scans.iter().skip(first).step_by(count).cloned().collect() })
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..count).map(lane).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for Lane {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::iter(self.scans.clone()).flat_map(Scan::rows).map_err(external);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}

fn external(error: stylus::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stored.stream.name)
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partitions", self.scans.len())
    }
}
