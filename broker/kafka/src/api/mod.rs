//! From a request to the frame that answers it.

pub mod cluster;
mod configs;
mod fetch;
mod groups;
mod list_offsets;
mod membership;
mod metadata;
mod offsets;
mod produce;
mod topics;

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, BrokerId};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use stylus_broker::Broker;
use stylus_broker::store::{Admin, Outcome, View, Write};
use stylus_client::Offset;
use stylus_client::access::Right;
use stylus_client::protocol::PartitionId;
use tokio::sync::Semaphore;

pub use self::produce::produce;
use crate::budget::{Budgets, Memory};
use crate::fault::Fault;
use crate::group::Coordinator;
use crate::wire::{Checked, Envelope, Parts, invalid};
use crate::{Address, sasl};

/// The one broker: the leader of every partition, the coordinator of every group and the controller.
const NODE: BrokerId = BrokerId(0);

/// What the requests of one connection have in common.
pub struct Session {
    pub broker: Broker,
    pub coordinator: Arc<Coordinator>,
    pub budgets: Budgets,
    /// Where this client is told to find the broker.
    pub address: Address,
    pub peer: IpAddr,
    pub right: Right,
}

/// One request, but for its body.
pub struct Call {
    session: Arc<Session>,
    envelope: Envelope,
    client_id: String,
    /// For its frame and for its items. The broker shares them for as long as it has writes that came from them.
    frame_memory: Arc<Memory>,
    item_memory: Arc<Memory>,
}

/// A frame on its way out.
#[derive(Default)]
pub struct Answer {
    /// Empty if the client expects none.
    pub frame: Parts,
    /// Why the connection is closed once it is sent.
    pub closes: Option<String>,
    _memory: Option<Memory>,
}

/// Answers any request but a produce request.
pub async fn answer(call: Call, body: Option<Bytes>) -> io::Result<Answer> {
    let Some(body) = body else {
        return call.session.reply(Envelope { version: 0, ..call.envelope }, &cluster::unknown_version());
    };
    match call.key() {
        ApiKey::ApiVersions => call.reply(&cluster::versions()),
        ApiKey::SaslHandshake => call.reply(&sasl::needless_handshake()),
        ApiKey::SaslAuthenticate => call.reply(&sasl::needless_log_in()),
        ApiKey::DescribeCluster => call.reply(&cluster::describe(&call, &call.decode(body)?)),
        ApiKey::FindCoordinator => call.reply(&cluster::find_coordinator(&call, call.decode(body)?)),
        ApiKey::InitProducerId => call.reply(&produce::init(&call.decode(body)?)),
        ApiKey::Metadata => call.reply(&metadata::answer(&call, call.decode(body)?).await),
        ApiKey::Fetch => fetch::answer(&call, call.decode(body)?).await,
        ApiKey::ListOffsets => call.reply(&list_offsets::answer(&call, call.decode(body)?).await?),
        ApiKey::JoinGroup => membership::join(call, body).await,
        ApiKey::SyncGroup => membership::sync(call, body).await,
        ApiKey::Heartbeat => call.reply(&membership::heartbeat(&call, &call.decode(body)?)),
        ApiKey::LeaveGroup => call.reply(&membership::leave(&call, call.decode(body)?)),
        ApiKey::OffsetCommit => call.reply(&offsets::commit(&call, call.decode(body)?).await),
        ApiKey::OffsetFetch => call.reply(&offsets::fetch(&call, call.decode(body)?)),
        ApiKey::OffsetDelete => call.reply(&offsets::delete(&call, call.decode(body)?).await),
        ApiKey::ListGroups => call.reply(&groups::list(&call, &call.decode(body)?)),
        ApiKey::DescribeGroups => call.reply(&groups::describe(&call, call.decode(body)?)),
        ApiKey::DeleteGroups => call.reply(&groups::delete(&call, call.decode(body)?).await),
        ApiKey::CreateTopics => call.reply(&topics::create(&call, call.decode(body)?).await),
        ApiKey::DeleteTopics => call.reply(&topics::delete(&call, call.decode(body)?).await),
        ApiKey::CreatePartitions => call.reply(&topics::grow(&call, call.decode(body)?).await),
        ApiKey::DescribeConfigs => call.reply(&configs::describe(&call, call.decode(body)?)),
        ApiKey::AlterConfigs => call.reply(&configs::replace(&call, call.decode(body)?).await),
        ApiKey::IncrementalAlterConfigs => call.reply(&configs::amend(&call, call.decode(body)?).await),
        key => Err(invalid(format!("it sent a {key:?} request, which the broker does not offer"))),
    }
}

impl Session {
    fn reply(&self, envelope: Envelope, response: &impl Encodable) -> io::Result<Answer> {
        self.send(envelope.frame(response)?)
    }

    /// The frame exists already, so waiting for memory would bound nothing.
    fn send(&self, frame: Vec<u8>) -> io::Result<Answer> {
        let crowded = || io::Error::other("too many large answers are waiting for their clients to read them");
        let memory = self.budgets.answers.try_reserve(frame.len()).ok_or_else(crowded)?;
        Ok(Answer { frame: frame.into(), closes: None, _memory: Some(memory) })
    }
}

impl Call {
    pub fn new(session: Arc<Session>, checked: Checked, frame: Memory, items: Memory) -> (Self, Option<Bytes>) {
        let Checked { envelope, client_id, body, .. } = checked;
        (Self { session, envelope, client_id, frame_memory: frame.into(), item_memory: items.into() }, body)
    }

    pub fn key(&self) -> ApiKey {
        self.envelope.key
    }

    fn version(&self) -> i16 {
        self.envelope.version
    }

    fn view(&self) -> &View {
        self.session.broker.view()
    }

    /// Whether the client's token lets it do to a topic what needs this right.
    fn may(&self, needed: Right) -> Result<(), Fault> {
        self.session.right.allows(needed).map_err(|why| Fault::new(ResponseError::TopicAuthorizationFailed, why))
    }

    /// Whether it may delete a group's offsets.
    fn may_delete_offsets(&self) -> Result<(), ResponseError> {
        self.may(Right::Admin).map_err(|_| ResponseError::GroupAuthorizationFailed)
    }

    fn decode<T: Decodable>(&self, body: Bytes) -> io::Result<T> {
        self.decode_as(body, self.version())
    }

    fn decode_as<T: Decodable>(&self, mut body: Bytes, version: i16) -> io::Result<T> {
        let malformed = |error| invalid(format!("its {:?} request cannot be decoded: {error}", self.key()));
        T::decode(&mut body, version).map_err(malformed)
    }

    fn reply(&self, response: &impl Encodable) -> io::Result<Answer> {
        self.session.reply(self.envelope, response)
    }

    /// Runs `work` where it may wait for the disk, once it has one of `turns`.
    async fn read<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&View) -> T + Send + 'static,
    ) -> io::Result<T> {
        let turn = turns.clone().acquire_owned().await.map_err(io::Error::other)?;
        // The turn goes along, since the work would outlive a connection that is closed.
        let (result, _) = self.session.broker.blocking(|view| (work(view), turn)).await.map_err(io::Error::other)?;
        Ok(result)
    }

    /// Queues writes at once. The future gives their outcomes.
    fn submit(&self, writes: Vec<Write>) -> impl Future<Output = Vec<Outcome>> + use<> {
        self.session.broker.submit(writes, &self.item_memory)
    }

    /// Makes the changes that have no fault yet, or only judges them. Returns a result for each.
    async fn administer(&self, plans: Vec<Result<(&str, Admin), Fault>>, is_rehearsal: bool) -> Vec<Result<(), Fault>> {
        let needs = |admin: &Admin| if matches!(admin, Admin::Add { .. }) { Right::Write } else { Right::Admin };
        let plans: Vec<_> =
            plans.into_iter().map(|plan| plan.and_then(|it| self.may(needs(&it.1)).map(|()| it))).collect();
        let write = |(name, admin): &(&str, Admin)| Write::Admin((*name).to_owned(), admin.clone());
        if is_rehearsal {
            return plans.into_iter().map(|plan| Ok(self.view().rehearse(write(&plan?))?)).collect();
        }
        let writes = plans.iter().flatten().map(write).collect();
        let mut outcomes = self.submit(writes).await.into_iter();
        plans.into_iter().map(|plan| plan.and_then(|_| Ok(outcomes.next().transpose().map(drop)?))).collect()
    }
}

fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// A negative index names a partition that no stream has, and so does a name too long for one, once it is cut.
fn partition(topic: &str, index: i32) -> PartitionId {
    let name = &topic[..topic.ceil_char_boundary(stylus_client::limits::NAME_BYTES + 1)];
    PartitionId::new(name, index.cast_unsigned())
}

fn signed(offset: Offset) -> i64 {
    offset.0.try_into().unwrap_or(i64::MAX)
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

/// Keeps the first of each. A short request could otherwise ask for the same long answer thousands of times.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}
