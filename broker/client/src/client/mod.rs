//! The broker's operations, as async calls.

mod connection;
mod link;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::link::Link;
use crate::access::Token;
use crate::batch::stored;
use crate::message::{Request, Response};
use crate::network::Network;
use crate::protocol::{
    Append, Claim, Commit, Fetch, Fetched, GroupLag, PartitionId, Reader, ReaderInfo, Report, StreamConfig, StreamInfo,
};
use crate::vitals::{Pulse, Usage};
use crate::{Error, LogId, Offset, Timestamp};

/// A handle on one broker. Clones share its connections.
///
/// It connects when first used, and reconnects and sends again by itself. Any call may be dropped; a dropped write
/// may still be made. Calls that overlap may reach the broker in any order.
#[derive(Clone)]
pub struct Client(Arc<Link>);

impl Client {
    /// `patience` is how long one call goes on trying while the broker is out of reach or silent; `None` is for ever.
    /// With `None`, a write also outwaits a disk that is full or has failed.
    pub fn new(network: Arc<dyn Network>, address: &str, patience: Option<Duration>) -> Self {
        Self::with_token(network, address, None, patience)
    }

    /// The same, for a broker that may ask for a token.
    pub fn with_token(
        network: Arc<dyn Network>,
        address: &str,
        token: Option<Token>,
        patience: Option<Duration>,
    ) -> Self {
        Self(Arc::new(Link::new(network, address, token, patience)))
    }

    /// The log of the first connection. Should the broker come back with another, calls fail with [`Error::NewLog`].
    pub async fn log_id(&self) -> Result<LogId, Error> {
        self.0.log_id().await
    }

    /// Makes a stream, or with an admin's right sets the retention of one that exists. Refused if its other settings differ.
    pub async fn create(&self, config: StreamConfig) -> Result<StreamInfo, Error> {
        let retention = config.retention;
        let Response::Stream(stream) = self.ask(Request::Create(config)).await? else { return Err(self.confused()) };
        if stream.config.retention != retention {
            tracing::warn!(
                "{} keeps the retention that it has; only an admin's token changes that",
                stream.config.name
            );
        }
        Ok(stream)
    }

    /// Adds partitions to a stream, unless it has as many as `config` already.
    pub async fn grow(&self, config: StreamConfig) -> Result<StreamInfo, Error> {
        let Response::Stream(stream) = self.ask(Request::Grow(config)).await? else { return Err(self.confused()) };
        Ok(stream)
    }

    /// Describes one stream.
    pub async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        let request = Request::Stream(name.to_owned());
        let Response::Stream(stream) = self.ask(request).await? else { return Err(self.confused()) };
        Ok(stream)
    }

    /// Describes every stream, in order of name.
    pub async fn streams(&self) -> Result<Vec<StreamInfo>, Error> {
        let Response::Streams(streams) = self.ask(Request::Streams).await? else { return Err(self.confused()) };
        Ok(streams)
    }

    /// Takes a journal under a new epoch, and durably fences every earlier one.
    pub async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        let request = Request::Claim { journal, token: fastrand::u64(..) };
        let Response::Claim(claim) = self.ask(request).await? else { return Err(self.confused()) };
        Ok(claim)
    }

    /// Appends all of the batches or none, and returns once they are durable.
    pub async fn commit(&self, commit: Commit) -> Result<(), Error> {
        // A size that does not fit is far over the limit of a frame, which refuses it.
        let sized = |Append { to, batch }| ((to, u32::try_from(Bytes::len(&batch)).unwrap_or(u32::MAX)), batch);
        let (appends, body) = commit.appends.into_iter().map(sized).unzip();
        self.write(Request::Commit { guard: commit.guard, appends }, body).await
    }

    /// Reads batches, waiting for some if there are none yet. It may stop short of both `max_bytes` and the end.
    pub async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let (response, body) = self.0.call(Request::Fetch(fetch), Vec::new()).await?;
        let Response::Fetched { end, quiet } = response else { return Err(self.confused()) };
        let batches = stored::split(body).map_err(|fault| {
            Error::Damaged(format!("in an answer from the broker at {}, {fault}; check the network", self.0.address))
        })?;
        Ok(Fetched { batches, end, quiet })
    }

    /// The offset of the first batch appended at or after `time`, or else the partition's end.
    pub async fn offset_at(&self, of: PartitionId, time: Timestamp) -> Result<Offset, Error> {
        let request = Request::OffsetAt { of, time };
        let Response::Offset(offset) = self.ask(request).await? else { return Err(self.confused()) };
        Ok(offset)
    }

    /// Adds or replaces a reader, keeping its positions and holds in the partitions that it still names.
    /// Those need not exist yet.
    pub async fn register(&self, reader: Reader) -> Result<(), Error> {
        self.write(Request::Register(reader), Vec::new()).await
    }

    /// Records the checkpoints of a registered reader.
    pub async fn report(&self, report: Report) -> Result<(), Error> {
        self.write(Request::Report(report), Vec::new()).await
    }

    /// Removes a reader and its holds. False if there was none, as after a first attempt whose answer was lost.
    pub async fn forget(&self, journal: PartitionId) -> Result<bool, Error> {
        let Response::Forgotten(known) = self.ask(Request::Forget(journal)).await? else { return Err(self.confused()) };
        Ok(known)
    }

    /// Describes every reader, with its lag.
    pub async fn readers(&self) -> Result<Vec<ReaderInfo>, Error> {
        let Response::Readers(readers) = self.ask(Request::Readers).await? else { return Err(self.confused()) };
        Ok(readers)
    }

    /// The lag of every Kafka consumer group, in each partition for which it has committed an offset.
    pub async fn group_lags(&self) -> Result<Vec<GroupLag>, Error> {
        let Response::GroupLags(lags) = self.ask(Request::GroupLags).await? else { return Err(self.confused()) };
        Ok(lags)
    }

    /// Says that a registered reader is alive. The broker remembers that until it stops.
    pub async fn pulse(&self, pulse: Pulse) -> Result<(), Error> {
        self.write(Request::Pulse(pulse), Vec::new()).await
    }

    /// The size of each stream, and the room on the broker's disk.
    pub async fn usage(&self) -> Result<Usage, Error> {
        let Response::Usage(usage) = self.ask(Request::Usage).await? else { return Err(self.confused()) };
        Ok(usage)
    }

    async fn ask(&self, request: Request) -> Result<Response, Error> {
        Ok(self.0.call(request, Vec::new()).await?.0)
    }

    async fn write(&self, request: Request, body: Vec<Bytes>) -> Result<(), Error> {
        let (Response::Done, _) = self.0.call(request, body).await? else { return Err(self.confused()) };
        Ok(())
    }

    fn confused(&self) -> Error {
        Error::Unknown { address: self.0.address.clone(), cause: "it sent the answer to another request".to_owned() }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.0.address).finish()
    }
}
