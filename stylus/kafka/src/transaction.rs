//! One producer, and the steps of a transaction. Each of them blocks.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};
use stylus_client::batch::Batch;
use stylus_client::protocol::{PartitionId, Position};
use stylus_client::{Offset, Timestamp};

use crate::cluster::{self, Cluster, Handle, TIMEOUT, Trouble};
use crate::fault::{Attempt, Fault, blocking};

/// For a call to the coordinator, which a new cluster must first elect.
const COORDINATOR_TIMEOUT: Duration = TIMEOUT.saturating_mul(2);

/// After any fault it must be dropped. A new one under the same id ends its transaction, one way or the other.
pub(crate) struct Producer(Handle<ThreadedProducer<Deliveries>>);

struct Deliveries {
    trouble: Trouble,
    tally: Mutex<Tally>,
    all_answered: Condvar,
}

#[derive(Default)]
struct Tally {
    unanswered: usize,
    /// By topic, then partition.
    ends: BTreeMap<String, BTreeMap<u32, Offset>>,
    fault: Option<Fault>,
}

impl Producer {
    /// With an id, every earlier producer of that id is fenced and its transaction is over by the time this returns.
    pub(crate) async fn start(cluster: &Cluster, transactional_id: Option<&str>) -> Attempt<Self> {
        let (config, trouble) =
            (cluster.settings.producer(&cluster.servers, transactional_id), cluster.trouble.clone());
        let id = transactional_id.map(str::to_owned);
        blocking(move || {
            let deliveries = Deliveries { trouble, tally: Mutex::default(), all_answered: Condvar::new() };
            let producer = config.create_with_context(deliveries).map_err(|error| Fault::of("connect", &error))?;
            let producer = Self(Handle::new(producer));
            if let Some(id) = id {
                let doing = format!("begin transactions as `{id}`");
                producer.call(&doing, |it| it.init_transactions(COORDINATOR_TIMEOUT))?;
            }
            Ok(producer)
        })
        .await
    }

    pub(crate) fn begin(&self) -> Attempt<()> {
        self.0.begin_transaction().map_err(|error| Fault::of("begin a transaction", &error))
    }

    pub(crate) fn send_batch(&self, to: &PartitionId, batch: &Batch) -> Attempt<()> {
        for record in batch.records() {
            let record = record?;
            let headers = record.headers().fold(None, |headers: Option<OwnedHeaders>, (name, value)| {
                let header = Header { key: &String::from_utf8_lossy(name), value: Some(value) };
                Some(headers.unwrap_or_default().insert(header))
            });
            self.queue(to, record.key, Some(record.value), headers)?;
        }
        Ok(())
    }

    pub(crate) fn send(&self, to: &PartitionId, key: &[u8], value: Option<&[u8]>) -> Attempt<()> {
        self.queue(to, Some(key), value, None)
    }

    fn queue(
        &self,
        to: &PartitionId,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        headers: Option<OwnedHeaders>,
    ) -> Attempt<()> {
        let partition = Some(to.partition.cast_signed());
        let mut record = BaseRecord { partition, key, payload, headers, ..BaseRecord::to(&to.stream) };
        self.0.context().tally.lock().unanswered += 1;
        let mut was_empty = false;
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                // Every queued record is answered in the end, if only by a time-out.
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) if !was_empty => record = unsent,
                Err((KafkaError::MessageProduction(Code::QueueFull), _)) => {
                    return Err(Fault::refused(format!(
                        "a record for {to} is larger than `queue.buffering.max.kbytes`"
                    )));
                }
                Err((error, _)) => {
                    // An earlier record's fault is what stopped the transaction.
                    let cause = self.0.context().tally.lock().fault.take();
                    return Err(cause.unwrap_or_else(|| Fault::of(&format!("write to {to}"), &error)));
                }
            }
            std::thread::sleep(Duration::from_millis(1));
            was_empty = self.0.in_flight_count() == 0;
        }
    }

    /// Waits for all that has been sent, and returns the offset after the last record in each partition.
    pub(crate) fn delivered(&self) -> Attempt<Vec<Position>> {
        let deliveries = self.0.context();
        let mut tally = deliveries.tally.lock();
        deliveries.all_answered.wait_while(&mut tally, |tally| tally.unanswered > 0);
        let Tally { ends, fault, .. } = std::mem::take(&mut *tally);
        let of_topic = |(topic, ends): (String, BTreeMap<u32, Offset>)| {
            ends.into_iter()
                .map(move |(partition, offset)| Position { of: PartitionId::new(&topic, partition), offset })
        };
        fault.map_or_else(|| Ok(ends.into_iter().flat_map(of_topic).collect()), Err)
    }

    pub(crate) fn send_positions(&self, positions: &[Position], group: Arc<ConsumerGroupMetadata>) -> Attempt<()> {
        let offsets = cluster::list(positions.iter().map(|it| (&it.of, cluster::theirs(it.offset))))?;
        self.call("commit a group's offsets", move |it| {
            it.send_offsets_to_transaction(&offsets, &group, COORDINATOR_TIMEOUT)
        })
    }

    /// If this fails, the transaction may still have been committed.
    pub(crate) fn commit(&self) -> Attempt<()> {
        // rdkafka sleeps for 100 ms if it finds a report that is still being put away.
        for _ in (0..100).take_while(|_| self.0.in_flight_count() > 0) {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.call("commit a transaction", |it| it.commit_transaction(COORDINATOR_TIMEOUT))
    }

    /// Spares readers the wait for the transaction's time-out, if the cluster can be reached.
    pub(crate) fn abandon(self) {
        let _ = self.call("abort a transaction", |it| it.abort_transaction(Duration::from_secs(1)));
    }

    /// librdkafka can overstay a time-out for ever, as when a group's coordinator dies while it is being sent offsets.
    /// Such a call is left behind with its producer, which the next one fences.
    fn call(
        &self,
        doing: &str,
        call: impl FnOnce(&ThreadedProducer<Deliveries>) -> KafkaResult<()> + Send + 'static,
    ) -> Attempt<()> {
        let producer = Arc::clone(&self.0);
        match within(COORDINATOR_TIMEOUT + Duration::from_secs(2), move || call(&producer)) {
            Some(outcome) => outcome.map_err(|error| Fault::of(doing, &error)),
            None => Err(Fault::Passing(format!("cannot {doing}: librdkafka has not answered"))),
        }
    }
}

/// None if `call` takes longer than `limit`, or has no thread to run on.
fn within<T: Send + 'static>(limit: Duration, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (answer, answered) = mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || drop(answer.send(call()))).ok()?;
    answered.recv_timeout(limit).ok()
}

/// A batch from a `Builder`, checked.
pub(crate) fn unpack(built: &bytes::Bytes) -> Attempt<Batch> {
    Ok(Batch::new(Offset(0), Timestamp(0), built.clone())?)
}

impl ClientContext for Deliveries {
    fn error(&self, error: KafkaError, reason: &str) {
        self.trouble.error(error, reason);
    }

    fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
        self.trouble.log(level, facility, message);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let mut tally = self.tally.lock();
        match result.as_ref().map(|message| (message, u64::try_from(message.offset()))) {
            Ok((message, Ok(offset))) => {
                if !tally.ends.contains_key(message.topic()) {
                    tally.ends.insert(message.topic().into(), BTreeMap::new());
                }
                let ends = tally.ends.get_mut(message.topic());
                let end = ends.map(|ends| ends.entry(message.partition().cast_unsigned()).or_default());
                end.into_iter().for_each(|end| *end = Offset(offset + 1).max(*end));
            }
            // A broker may take a repeat without saying where the first lies.
            Ok((_, Err(_))) => drop(tally.fault.get_or_insert(Fault::Passing("a record's offset is unknown".into()))),
            Err((error, message)) => {
                let doing = format!("write to {} partition {}", message.topic(), message.partition());
                tally.fault.get_or_insert_with(|| Fault::of(&doing, error));
            }
        }
        tally.unanswered = tally.unanswered.saturating_sub(1);
        if tally.unanswered == 0 {
            self.all_answered.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_is_left_behind() {
        let (_held, never) = mpsc::channel::<()>();
        assert_eq!(within(Duration::from_millis(10), move || never.recv()), None);
        assert_eq!(within(Duration::from_secs(60), || 7), Some(7));
    }
}
