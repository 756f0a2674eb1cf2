//! One client's connection: requests in, in order; answers out, as they are ready.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use stylus_client::Error;
use stylus_client::frame::{self, Frame, Prefix};
use stylus_client::limits::REQUESTS;
use stylus_client::message::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Shared;
use super::answer::{Answer, Answerer};
use crate::limits::{self, STALL};

const QUEUED_ANSWERS: usize = 64;
const FASTEST_BEAT: Duration = Duration::from_millis(10);

/// Serves a client until it leaves or breaks the protocol, or the broker is closed.
pub async fn serve(
    shared: Arc<Shared>,
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    _seat: OwnedSemaphorePermit,
) {
    let mut from = BufReader::new(from);
    let converse = async {
        let beat = greet(&shared, &mut from, &mut to).await?;
        let (outbox, answers) = mpsc::channel(QUEUED_ANSWERS);
        tokio::select! {
            biased;
            result = send(&mut to, answers, beat) => result,
            result = receive(&shared, &mut from, outbox) => result,
        }
    };
    let result = tokio::select! {
        biased;
        () = shared.closed() => Ok(()),
        result = converse => result,
    };
    if let Err(error) = result {
        tracing::debug!("a connection ended: {error}");
    }
}

/// Shakes hands, and returns how long the client will bear silence.
async fn greet(
    shared: &Shared,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Duration> {
    let beat = read_hello(from).await;
    let response = match &beat {
        Ok(_) => Response::Hello { log: shared.view.log_id() },
        Err(error) => Response::Error(Error::Refused(error.to_string())),
    };
    frame::write(to, [&Frame::new(0, &response, Vec::new())?], STALL).await?;
    beat
}

async fn read_hello(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Duration> {
    let prefix = Prefix::read(from, STALL).await?;
    if prefix.bytes() <= limits::SMALL_REQUEST_BYTES
        && let Request::Hello { beat } = frame::decode(&prefix.read_rest(from, STALL).await?.0)?
    {
        return Ok(beat.max(FASTEST_BEAT));
    }
    Err(io::Error::new(ErrorKind::InvalidData, "a connection must begin with a hello"))
}

async fn receive(
    shared: &Arc<Shared>,
    from: &mut (impl AsyncRead + Unpin),
    outbox: mpsc::Sender<Answer>,
) -> io::Result<()> {
    let answerer = Answerer { shared: shared.clone(), reads: Arc::new(Semaphore::new(limits::READS_PER_CONNECTION)) };
    let mut tasks = JoinSet::new();
    let mut fetches = BTreeMap::<u64, AbortHandle>::new();
    loop {
        let prefix = Prefix::read(from, Duration::MAX).await?;
        let id = prefix.id;
        let memory = Arc::new(reserve(shared, prefix.bytes()).await?);
        let (header, body) = prefix.read_rest(from, STALL).await?;
        while let Some(finished) = tasks.try_join_next() {
            if let Ok(id) = finished {
                fetches.remove(&id);
            }
        }

        let refusal = match frame::decode(&header) {
            Ok(Request::Cancel) => {
                fetches.remove(&id).inspect(|task| task.abort());
                continue;
            }
            Ok(request) if tasks.len() < REQUESTS => {
                let is_fetch = matches!(request, Request::Fetch(_));
                let (answer, outbox) = (answerer.begin(id, request, body, &memory), outbox.clone());
                let task = tasks.spawn(async move {
                    if let Some(answer) = answer.await {
                        let _ = outbox.send(answer).await;
                    }
                    drop(memory);
                    id
                });
                if is_fetch {
                    fetches.insert(id, task);
                }
                continue;
            }
            Ok(_) => format!("this connection has {REQUESTS} unanswered requests; wait for some, or use more clients"),
            Err(error) => format!("the broker cannot read a request: {error:.200}; use one release on both sides"),
        };
        outbox.send(Answer::error(id, Error::Refused(refusal))?).await.map_err(|_| ErrorKind::BrokenPipe)?;
    }
}

/// Waits until there is memory for a request. Meanwhile the socket is not read, which holds the client back.
async fn reserve(shared: &Shared, bytes: usize) -> io::Result<OwnedSemaphorePermit> {
    let budget = if bytes <= limits::SMALL_REQUEST_BYTES { &shared.small_requests } else { &shared.large_requests };
    let cost = u32::try_from(bytes + limits::REQUEST_OVERHEAD_BYTES).map_err(io::Error::other)?;
    budget.clone().acquire_many_owned(cost).await.map_err(io::Error::other)
}

async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    mut answers: mpsc::Receiver<Answer>,
    beat: Duration,
) -> io::Result<()> {
    let still_here = Frame::new(0, &Response::Beat, Vec::new())?;
    loop {
        // One at a time, so that each gives back its memory, and lets the next read begin, as soon as it is out.
        match timeout(beat, answers.recv()).await {
            Ok(Some(answer)) => frame::write(to, [&answer.frame], STALL).await?,
            Ok(None) => return Ok(()),
            Err(_) => frame::write(to, [&still_here], STALL).await?,
        }
    }
}
