//! From a request to the frame that answers it.

use std::sync::Arc;
use std::{io, slice};

use bytes::Bytes;
use stylus_client::Error;
use stylus_client::access::Right;
use stylus_client::frame::Frame;
use stylus_client::message::{Request, Response};
use stylus_client::protocol::{Append, Commit, PartitionId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use super::{Shared, rights};
use crate::store::{Outcome, View, Write};

/// A frame on its way out.
pub struct Answer {
    pub frame: Frame,
    /// For a read, its turn on the connection and in the broker. Held until it is sent, they bound the memory in use.
    _turns: Option<[OwnedSemaphorePermit; 2]>,
}

impl Answer {
    pub fn error(id: u64, error: Error) -> io::Result<Self> {
        Self::new(id, Err(error), None)
    }

    fn new(
        id: u64,
        result: Result<(Response, Bytes), Error>,
        turns: Option<[OwnedSemaphorePermit; 2]>,
    ) -> io::Result<Self> {
        let (response, body) = result.unwrap_or_else(|error| (Response::Error(error), Bytes::new()));
        let frame = Frame::new(id, &response, vec![body]).or_else(|error| {
            let refusal = Error::Refused(format!("the answer is too large: {error}; ask for less"));
            Frame::new(id, &Response::Error(refusal), Vec::new())
        })?;
        Ok(Self { frame, _turns: turns })
    }
}

/// Answers the requests of one connection.
#[derive(Clone)]
pub struct Answerer {
    pub shared: Arc<Shared>,
    pub right: Right,
    /// This connection's own, so that a client that stops reading holds up no other.
    pub reads: Arc<Semaphore>,
}

enum Work {
    Written(oneshot::Receiver<Outcome>),
    /// The answer describes the stream of this name.
    Created(oneshot::Receiver<Outcome>, String),
    Read(Request),
    Refused(Error),
}

impl Answerer {
    /// Queues a write at once, so that writes keep the order of their arrival. The future does the rest, and gives
    /// `None` if the broker closes first.
    pub fn begin(
        &self,
        id: u64,
        request: Request,
        body: Bytes,
        memory: &Arc<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Option<Answer>> + use<> {
        let submit = |write| self.shared.writer.submit(write, memory.clone());
        let work = rights::permit(self.right, request, &self.shared.view).map(|request| match request {
            Request::Create(config) => Work::Created(submit(Write::Create(config.clone())), config.name),
            Request::Grow(config) => Work::Created(submit(Write::Grow(config.clone())), config.name),
            Request::Claim { journal, token } => Work::Written(submit(Write::Claim { journal, token })),
            Request::Commit { guard, appends } => match pair(appends, body) {
                Some(appends) => Work::Written(submit(Write::Commit(Commit { guard, appends }))),
                None => Work::Refused(Error::Refused("a commit's batches do not add up to its body".to_owned())),
            },
            Request::Register(reader) => Work::Written(submit(Write::Register(reader))),
            Request::Report(report) => Work::Written(submit(Write::Report(report))),
            Request::Forget(journal) => Work::Written(submit(Write::Forget(journal))),
            other => Work::Read(other),
        });
        self.clone().finish(id, work.unwrap_or_else(Work::Refused))
    }

    async fn finish(self, id: u64, work: Work) -> Option<Answer> {
        let outcome = match work {
            Work::Written(outcome) => outcome.await.ok()?.map_err(Error::from),
            Work::Created(outcome, name) => match outcome.await.ok()? {
                Ok(_) => return self.read(id, Request::Stream(name)).await,
                Err(refusal) => Err(refusal.into()),
            },
            Work::Read(request) => return self.read(id, request).await,
            Work::Refused(error) => Err(error),
        };
        Answer::new(id, outcome.map(|response| (response, Bytes::new())), None).ok()
    }

    async fn read(&self, id: u64, request: Request) -> Option<Answer> {
        if let Request::Fetch(fetch) = &request
            && !fetch.wait.is_zero()
            && self.shared.view.is_at_end(fetch)
        {
            let has_moved = || !self.shared.view.is_at_end(fetch);
            let _ = timeout(fetch.wait, self.shared.writer.bells.wait(slice::from_ref(&fetch.from), has_moved)).await;
        }
        let own_turn = self.reads.clone().acquire_owned().await.ok()?;
        let turns = [own_turn, self.shared.reads.clone().acquire_owned().await.ok()?];
        // For a reader that keeps up, waking a thread would cost more than the read.
        if matches!(&request, Request::Fetch(fetch) if self.shared.view.is_at_hand(fetch)) {
            return Answer::new(id, look_up(&self.shared.view, request), Some(turns)).ok();
        }
        let (view, blocking) = (self.shared.view.clone(), self.shared.writer.blocking);
        blocking.spawn(move || Answer::new(id, look_up(&view, request), Some(turns))).await.ok()?.ok()
    }
}

/// Gives each append its part of the body; `None` unless the sizes add up.
fn pair(appends: Vec<(PartitionId, u32)>, mut body: Bytes) -> Option<Vec<Append>> {
    if appends.iter().map(|(_, bytes)| u64::from(*bytes)).sum::<u64>() != body.len() as u64 {
        return None;
    }
    Some(appends.into_iter().map(|(to, bytes)| Append { to, batch: body.split_to(bytes as usize) }).collect())
}

fn look_up(view: &View, request: Request) -> Result<(Response, Bytes), Error> {
    let response = match request {
        Request::Fetch(fetch) => {
            let read = view.fetch(&fetch)?;
            return Ok((Response::Fetched { end: read.end, quiet: read.quiet }, read.batches));
        }
        Request::Stream(name) => Response::Stream(view.stream(&name)?),
        Request::Streams => Response::Streams(view.streams()),
        Request::OffsetAt { of, time } => Response::Offset(view.offset_at(&of, time)?),
        Request::Readers => Response::Readers(view.readers()),
        Request::GroupLags => Response::GroupLags(view.group_lags()),
        Request::Pulse(pulse) => view.hear(pulse).map(|()| Response::Done)?,
        Request::Usage => Response::Usage(view.usage()),
        _ => return Err(Error::Refused("a hello may only begin a connection".to_owned())),
    };
    Ok((response, Bytes::new()))
}
