//! One partition, in the order of its offsets. Each comes from the archive if that has it, and otherwise from the log.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use stylus::schema::Column;
use stylus::{Offset, Result, Timestamp};
use stylus_archive::{Archive, File, History, Layout, OpenFile, Own};
use stylus_client::Error;
use stylus_client::batch::Batch;
use stylus_client::protocol::{Extent, Fetch, PartitionId};

use super::bounds::Bounds;
use crate::connect::Link;

const FETCH_BYTES: u32 = 2 << 20;
/// DataFusion's operators size their buffers by the batches that they are given.
pub(super) const BATCH_ROWS: usize = 2048;

/// What a query needs of a stream.
pub(super) struct Wanted {
    /// The declared columns to read.
    pub(super) layout: Layout,
    /// The others. The last is the offset.
    pub(super) own: Vec<Own>,
    /// For each column of `schema`, its place among those.
    pub(super) places: Vec<usize>,
    pub(super) schema: SchemaRef,
    pub(super) times: Option<(Bounds, Column)>,
    pub(super) appended: Bounds,
    pub(super) offsets: Bounds,
    pub(super) partitions: Bounds,
}

/// A partition of the log, as it stood when the query began.
#[derive(Clone)]
pub(super) struct Live {
    pub(super) log: Link,
    pub(super) id: PartitionId,
    pub(super) extent: Extent,
}

#[derive(Clone)]
pub(super) struct Scan {
    wanted: Arc<Wanted>,
    archive: Option<Archive>,
    history: Arc<History>,
    partition: u32,
    live: Option<Live>,
    open: Option<Arc<OpenFile>>,
    next: Offset,
}

impl Wanted {
    fn may_be_in(&self, file: &File) -> bool {
        let is_in_time = |(bounds, time): &(Bounds, Column)| file.times(time).is_none_or(|span| bounds.meets(&span));
        self.appended.meets(&file.appended) && self.times.as_ref().is_none_or(is_in_time)
    }

    /// The rows at or after `from`, out of columns that were read as `layout` and `own` say.
    fn rows(&self, columns: &[ArrayRef], from: Offset) -> Result<RecordBatch> {
        let offsets = columns[columns.len() - 1].as_primitive::<Int64Type>().values();
        let skipped = offsets.partition_point(|&offset| Offset(offset as u64) < from);
        let column = |&place: &usize| -> ArrayRef {
            match columns[place].as_binary_opt::<i32>() {
                Some(bytes) => {
                    Arc::new(bytes.iter().map(|it| it.map(String::from_utf8_lossy)).collect::<StringArray>())
                }
                None => columns[place].clone(),
            }
        };
        let (columns, options) = (self.places.iter().map(column).collect(), RecordBatchOptions::new());
        let rows = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &options.with_row_count(Some(offsets.len())),
        )?;
        Ok(rows.slice(skipped, offsets.len() - skipped))
    }
}

impl Scan {
    pub(super) fn new(
        wanted: Arc<Wanted>,
        archive: Option<Archive>,
        history: Arc<History>,
        partition: u32,
        live: Option<Live>,
    ) -> Self {
        let next = Offset(wanted.offsets.least.max(0) as u64);
        Self { wanted, archive, history, partition, live, open: None, next }
    }

    pub(super) fn is_wanted(&self) -> bool {
        (self.wanted.partitions.least..=self.wanted.partitions.most).contains(&self.partition.into())
    }

    pub(super) fn rows(self) -> BoxStream<'static, Result<RecordBatch>> {
        let read = stream::try_unfold(self, |mut scan| async move {
            Ok::<_, stylus::Error>(scan.read().await?.map(|rows| (rows, scan)))
        });
        let pieces = |rows: RecordBatch| {
            let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
            stream::iter(starts.map(move |start| Ok(rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start)))))
        };
        read.map_ok(pieces).try_flatten().boxed()
    }

    async fn read(&mut self) -> Result<Option<RecordBatch>> {
        while self.next.0 as i64 <= self.wanted.offsets.most {
            let from = self.next;
            let file = self.history.files_from(self.partition, from).first().cloned();
            let archived = file.as_ref().map(|file| file.offsets.start);
            let columns = match (file, self.live.clone().filter(|live| from < live.extent.end)) {
                (Some(file), _) if file.offsets.start <= from => self.read_file(&file).await?,
                (_, Some(live)) if live.extent.start <= from => {
                    self.read_log(&live, archived.map_or(live.extent.end, |start| start.min(live.extent.end))).await?
                }
                (_, live) => {
                    let Some(resumes) = archived.into_iter().chain(live.map(|it| it.extent.start)).min() else { break };
                    self.pass_over(resumes);
                    None
                }
            };
            if let Some(columns) = columns {
                return self.wanted.rows(&columns, from).map(Some);
            }
        }
        Ok(None)
    }

    /// Goes past offsets that are nowhere. That is worth a word only in the middle of a history.
    fn pass_over(&mut self, resumes: Offset) {
        let first = self.history.files_from(self.partition, Offset(0)).first();
        let has_gaps = self.live.as_ref().is_none_or(|live| live.log.has_gaps());
        if let (Some(archive), false) = (&self.archive, has_gaps)
            && first.is_some_and(|file| file.offsets.start < self.next)
        {
            let Self { partition, next, .. } = self;
            tracing::warn!("{archive} lacks the offsets from {next} up to {resumes} of partition {partition}");
        }
        self.next = resumes;
    }

    async fn read_file(&mut self, file: &File) -> Result<Option<Vec<ArrayRef>>> {
        let from = std::mem::replace(&mut self.next, file.offsets.end);
        let Some(archive) = self.archive.as_ref().filter(|_| self.wanted.may_be_in(file)) else { return Ok(None) };
        let open = match self.open.take().filter(|open| open.file() == file) {
            Some(open) => open,
            None => Arc::new(archive.open_file(file).await?),
        };
        let Some(group) = open.groups_from(from).next() else { return Ok(None) };
        (self.next, self.open) = (open.end_of(group), Some(open.clone()));
        let Wanted { layout, own, .. } = &*self.wanted;
        // A column that has been added or changed since, and so any error too, must come from the records themselves.
        let own_place = |&own: &Own| (own != Own::Error).then(|| open.place_of_own(own));
        let places = layout.columns.iter().map(|column| open.place_of(column)).chain(own.iter().map(own_place));
        let places: Option<Vec<_>> = places.collect();
        Ok(Some(match places {
            Some(places) => open.columns(group, &places).await?.1,
            None => layout.rows(self.partition, &open.batches(group).await?, own)?,
        }))
    }

    async fn read_log(&mut self, live: &Live, until: Offset) -> Result<Option<Vec<ArrayRef>>> {
        if self.wanted.appended.least > i64::MIN {
            let first = live.log.offset_at(live.id.clone(), Timestamp(self.wanted.appended.least)).await?;
            // What retention has just deleted may have been wanted.
            if first > self.next && stylus::log::extent(live.log.as_ref(), &live.id).await?.start <= self.next {
                self.next = first.min(until);
                return Ok(None);
            }
        }
        let fetch =
            Fetch { from: live.id.clone(), offset: self.next, max_bytes: FETCH_BYTES, wait: Duration::from_secs(1) };
        let batches = match live.log.fetch(fetch).await {
            Ok(fetched) => fetched.batches,
            // Retention has overtaken the query, so the archive has more than it had.
            Err(Error::Expired { start, .. }) if let Some(archive) = &self.archive => {
                self.history = Arc::new(archive.history(self.history.generation).await?);
                self.live = Some(Live { extent: Extent { start, ..live.extent }, ..live.clone() });
                return Ok(None);
            }
            Err(lost @ (Error::Expired { start: end, .. } | Error::Lost { end, .. })) => {
                let what = if let Error::Lost { .. } = lost { "damage" } else { "retention" };
                tracing::warn!("the offsets from {} up to {end} of {} have been lost to {what}", self.next, live.id);
                self.next = end.min(until);
                return Ok(None);
            }
            Err(other) => return Err(other.into()),
        };
        self.next = batches.last().map_or(self.next, Batch::end).min(until);
        let batches: Vec<_> = batches.into_iter().filter(|it| it.offset() < until).map(|it| it.before(until)).collect();
        self.wanted.layout.rows(self.partition, &batches, &self.wanted.own).map(Some)
    }
}
