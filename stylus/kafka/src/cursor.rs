//! librdkafka's consumers fetch ahead from a position, while a [`Log`](stylus::log::Log) is asked for any offset.
//! So each read borrows a cursor, and one that goes on where the last ended finds its records waiting.
//!
//! Cursors share consumers, each with a queue of its own. A consumer has one position in a partition, so a second
//! consumer is made only when a partition is read twice at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message};
use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;
use stylus_client::{Error, Offset, Timestamp};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cluster::{self, Cluster, Handle, TIMEOUT, Trouble};
use crate::fault::{Attempt, Fault};
use crate::gather::{self, Gatherer};

const CONSUMERS: usize = 16;
const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A cursor that nobody has used for this long stops fetching, and frees what it has fetched.
const UNUSED_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Pool {
    config: ClientConfig,
    trouble: Trouble,
    held: Mutex<Held>,
    /// A record came outside its cursor's queue. librdkafka's source rules that out; if it happened, it would be lost.
    has_strayed: AtomicBool,
}

#[derive(Default)]
struct Held {
    consumers: Vec<Handle<BaseConsumer<Trouble>>>,
    /// The seats that have a cursor, lent or not.
    taken: BTreeSet<Seat>,
    idle: BTreeMap<Seat, (Cursor, Instant)>,
}

/// A partition, and the number of a consumer.
type Seat = (PartitionId, usize);

struct Cursor {
    consumer: Arc<BaseConsumer<Trouble>>,
    /// While the partition is assigned.
    queue: Option<PartitionQueue<Trouble>>,
    /// Where the queue goes on; none after a fault.
    next: Option<Offset>,
    /// What it last gave, up to `next`. Recovery reads in short ranges, each of which is given more than it takes.
    recent: Vec<Batch>,
    has_recent_headers: bool,
    arrived: Arc<Notify>,
}

/// A borrowed cursor.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    seat: Seat,
    cursor: Cursor,
}

impl Pool {
    pub(crate) fn start(cluster: &Cluster) -> Result<Arc<Self>, Error> {
        let (config, trouble) = (cluster.reading_config(), cluster.trouble.clone());
        let pool = Arc::new(Self { config, trouble, held: Mutex::default(), has_strayed: false.into() });
        let (swept, askers) =
            (Arc::downgrade(&pool), [&cluster.asker, &cluster.eager_asker].map(|it| Arc::downgrade(it)));
        let thread = std::thread::Builder::new().name("kafka sweeper".into()).spawn(move || sweep(&swept, &askers));
        thread.map(|_| pool).map_err(|cause| Error::Failed(format!("cannot start a thread: {cause}")))
    }

    pub(crate) fn lend(self: &Arc<Self>, of: &PartitionId, offset: Offset) -> Attempt<Lease> {
        let mut held = self.held.lock();
        let idle = held.idle.range((of.clone(), 0)..(of.clone(), CONSUMERS));
        let best = idle
            .min_by_key(|(_, (cursor, since))| (cursor.next != Some(offset), !cursor.recalls(offset), *since))
            .map(|it| it.0.clone());
        if let Some((seat, (cursor, _))) = best.and_then(|seat| held.idle.remove_entry(&seat)) {
            return Ok(Lease { pool: self.clone(), seat, cursor });
        }
        let free = (0..CONSUMERS).map(|number| (of.clone(), number)).find(|seat| !held.taken.contains(seat));
        let seat = free.ok_or_else(|| Fault::Passing(format!("{of} is being read {CONSUMERS} times at once")))?;
        if seat.1 == held.consumers.len() {
            held.consumers.push(cluster::consumer(&self.config, &self.trouble)?);
        }
        held.taken.insert(seat.clone());
        let cursor = Cursor::new(Arc::clone(&held.consumers[seat.1]));
        Ok(Lease { pool: self.clone(), seat, cursor })
    }

    /// Serves a consumer's own queue, where its faults arrive.
    fn serve(&self, consumer: &BaseConsumer<Trouble>) {
        // With no time at all, it would stop after each line of librdkafka's log.
        while let Some(event) = consumer.poll(Duration::from_millis(5)) {
            self.has_strayed.fetch_or(event.is_ok(), Ordering::Relaxed);
        }
    }
}

fn sweep(pool: &Weak<Pool>, askers: &[Weak<BaseConsumer<Trouble>>]) {
    while let Some(pool) = pool.upgrade() {
        let consumers: Vec<_> = pool.held.lock().consumers.iter().map(|it| Arc::clone(it)).collect();
        consumers.into_iter().chain(askers.iter().filter_map(Weak::upgrade)).for_each(|consumer| pool.serve(&consumer));
        let is_unused = |_: &Seat, (_, since): &mut (Cursor, Instant)| since.elapsed() >= UNUSED_AFTER;
        let unused: Vec<_> = pool.held.lock().idle.extract_if(.., is_unused).collect();
        for (seat, (mut cursor, _)) in unused {
            cursor.unassign(&seat.0);
            pool.held.lock().taken.remove(&seat);
        }
        drop(pool);
        std::thread::sleep(SWEEP_EVERY);
    }
}

impl Lease {
    /// Resolves once there may be more to take.
    pub(crate) async fn arrival(&self) {
        self.cursor.arrived.notified().await;
    }

    /// What has arrived from `offset` on. None if the partition does not have that offset. It blocks, briefly.
    pub(crate) fn take(&mut self, offset: Offset, max_bytes: usize, with_headers: bool) -> Attempt<Option<Vec<Batch>>> {
        let (of, cursor) = (&self.seat.0, &mut self.cursor);
        if cursor.recalls(offset) && cursor.has_recent_headers == with_headers {
            return Ok(Some(gather::again(&cursor.recent, offset, max_bytes)?));
        }
        cursor.recent.clear();
        if cursor.next.take() != Some(offset) {
            cursor.assign(of, offset)?;
        }
        let mut gatherer = Gatherer::new(offset);
        while let Some(message) = cursor.queue.as_ref().and_then(|queue| queue.poll(Duration::ZERO)) {
            match message {
                Ok(message) => add(&mut gatherer, &message, with_headers),
                Err(KafkaError::PartitionEOF(_)) => continue,
                Err(KafkaError::MessageConsumption(Code::AutoOffsetReset)) if gatherer.bytes() == 0 => return Ok(None),
                Err(error) if gatherer.bytes() == 0 => return Err(Fault::of(&format!("read {of}"), &error)),
                // The next read starts afresh, and meets the fault itself.
                Err(_) => return Ok(Some(gatherer.finish(None))),
            }
            if gatherer.bytes() >= max_bytes {
                break;
            }
        }
        let batches = gatherer.finish(cursor.position(of)?);
        if self.pool.has_strayed.load(Ordering::Relaxed) {
            return Err(Error::Failed("librdkafka delivered a record outside its partition's queue".into()).into());
        }
        cursor.next = Some(batches.last().map_or(offset, Batch::end));
        (cursor.recent, cursor.has_recent_headers) = (batches.clone(), with_headers);
        Ok(Some(batches))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let spent = Cursor::new(self.cursor.consumer.clone());
        let cursor = std::mem::replace(&mut self.cursor, spent);
        self.pool.held.lock().idle.insert(self.seat.clone(), (cursor, Instant::now()));
    }
}

impl Cursor {
    fn new(consumer: Arc<BaseConsumer<Trouble>>) -> Self {
        Self {
            consumer,
            queue: None,
            next: None,
            recent: Vec::new(),
            has_recent_headers: false,
            arrived: Arc::default(),
        }
    }

    fn recalls(&self, offset: Offset) -> bool {
        self.recent
            .first()
            .zip(self.recent.last())
            .is_some_and(|(first, last)| (first.offset()..last.end()).contains(&offset))
    }

    fn assign(&mut self, of: &PartitionId, offset: Offset) -> Attempt<()> {
        if self.queue.is_none() {
            // Left to itself, librdkafka would look for a topic that is new to it only after a second.
            let _ = self.consumer.fetch_metadata(Some(&of.stream), TIMEOUT);
        }
        self.unassign(of);
        // Split before it is assigned, so that no record can reach the consumer's own queue.
        let queue = self.consumer.split_partition_queue(&of.stream, of.partition.cast_signed());
        let mut queue = queue.ok_or_else(|| Fault::Passing(format!("librdkafka has no queue for {of}")))?;
        let arrived = self.arrived.clone();
        queue.set_nonempty_callback(move || arrived.notify_one());
        self.queue = Some(queue);
        let list = cluster::list([(of, cluster::theirs(offset))].into_iter())?;
        self.consumer.incremental_assign(&list).map_err(|error| Fault::of(&format!("read {of}"), &error))?;
        // The last assignment's position is cleared in the background. Until then it would pass for a gap.
        let began = Instant::now();
        while self.position(of)?.is_some() {
            if began.elapsed() >= TIMEOUT {
                return Err(Fault::Passing(format!("librdkafka has not let go of {of}")));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn unassign(&mut self, of: &PartitionId) {
        if let (Some(_), Ok(list)) = (self.queue.take(), cluster::list([(of, rdkafka::Offset::Invalid)].into_iter())) {
            // It fails only if the partition was not assigned.
            let _ = self.consumer.incremental_unassign(&list);
        }
    }

    /// The offset after all that has been taken from the queue, the markers of transactions included.
    fn position(&self, of: &PartitionId) -> Attempt<Option<Offset>> {
        let positions = self.consumer.position().map_err(|error| Fault::of(&format!("read {of}"), &error))?;
        Ok(positions.find_partition(&of.stream, of.partition.cast_signed()).and_then(|it| cluster::ours(it.offset())))
    }
}

/// rdkafka panics on a header whose name is not UTF-8, so only those that our nodes wrote are read.
fn add(gatherer: &mut Gatherer, message: &BorrowedMessage<'_>, with_headers: bool) {
    let time = Timestamp(message.timestamp().to_millis().unwrap_or(0).saturating_mul(1000));
    let headers = with_headers.then(|| message.headers()).flatten().into_iter().flat_map(Headers::iter);
    let headers: Vec<_> = headers.map(|header| (header.key, header.value.unwrap_or_default())).collect();
    let batch = gatherer.place(Offset(message.offset().unsigned_abs()), time);
    batch.push_with(message.key(), message.payload().unwrap_or_default(), &headers);
}
