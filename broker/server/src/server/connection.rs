//! One client's connection: requests in, in order; answers out, as they are ready.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use stylus_client::Error;
use stylus_client::access::Right;
use stylus_client::frame::{self, Frame, Prefix};
use stylus_client::limits::REQUESTS;
use stylus_client::message::{Request, Response};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Shared;
use super::answer::{Answer, Answerer};
use crate::gate::{GREETING, GREETING_BYTES, Gate, Tokens, Wire};
use crate::limits::{self, IDLE, PACE, STALL};

const QUEUED_ANSWERS: usize = 64;
const FASTEST_BEAT: Duration = Duration::from_millis(10);
/// A beat is also how the broker finds that a client's machine has gone.
const SLOWEST_BEAT: Duration = Duration::from_secs(60);

/// Takes a new connection through the gate, and serves it.
pub async fn attend(shared: Arc<Shared>, gate: Gate, socket: TcpStream, peer: SocketAddr, _seat: OwnedSemaphorePermit) {
    let outcome = async {
        let not_tls = Error::Denied("it speaks only TLS; put tls:// before its address".to_owned());
        match gate.open(socket, Frame::new(0, &Response::Error(not_tls), Vec::new())?.head()).await? {
            Wire::Plain(mut socket) => {
                let (from, to) = socket.split();
                serve(shared, &gate.tokens, from, to).await
            }
            Wire::Tls(socket) => {
                let (from, to) = tokio::io::split(socket);
                serve(shared, &gate.tokens, from, to).await
            }
        }
    };
    note_end(outcome.await, peer);
}

pub fn note_end(outcome: io::Result<()>, peer: impl Display) {
    match outcome {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            tracing::warn!("refused the client at {peer}: {error}")
        }
        Err(error) => tracing::debug!("the connection from {peer} ended: {error}"),
        Ok(()) => {}
    }
}

/// Serves a client until it leaves or breaks the protocol, or the broker is closed.
pub async fn serve(
    shared: Arc<Shared>,
    tokens: &Tokens,
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let converse = async {
        let (beat, right) = greet(&shared, tokens, &mut from, &mut to).await?;
        let (outbox, answers) = mpsc::channel(QUEUED_ANSWERS);
        tokio::select! {
            biased;
            result = send(&mut to, answers, beat) => result,
            result = receive(&shared, right, &mut from, outbox) => result,
        }
    };
    tokio::select! {
        biased;
        () = shared.closed() => Ok(()),
        result = converse => result,
    }
}

/// Shakes hands, and returns how long the client will bear silence, and what it may do.
async fn greet(
    shared: &Shared,
    tokens: &Tokens,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<(Duration, Right)> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("the client was slow or silent for {GREETING:?}"));
    let hello = timeout(GREETING, read_hello(tokens, from)).await.map_err(late).flatten();
    let response = match &hello {
        Ok(_) => Response::Hello { log: shared.view.log_id() },
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Response::Error(Error::Denied(error.to_string())),
        Err(error) => Response::Error(Error::Refused(error.to_string())),
    };
    frame::write(to, [&Frame::new(0, &response, Vec::new())?], GREETING).await?;
    hello
}

async fn read_hello(tokens: &Tokens, from: &mut (impl AsyncRead + Unpin)) -> io::Result<(Duration, Right)> {
    let prefix = Prefix::read(from, STALL).await?;
    if prefix.bytes() <= GREETING_BYTES
        && let Ok(Request::Hello { beat, token }) = frame::decode(&prefix.read_rest(from, STALL).await?.0)
    {
        let why = match token {
            Some(_) => "the token is not one of this broker's",
            None => "a token is needed; set STYLUS_TOKEN, or give --token-file",
        };
        let right = tokens.right_of(token.as_ref().map(|token| token.reveal().as_bytes()));
        let right = right.ok_or_else(|| io::Error::new(ErrorKind::PermissionDenied, why))?;
        return Ok((beat.clamp(FASTEST_BEAT, SLOWEST_BEAT), right));
    }
    Err(io::Error::new(ErrorKind::InvalidData, "a connection must begin with a hello"))
}

async fn receive(
    shared: &Arc<Shared>,
    right: Right,
    from: &mut (impl AsyncBufRead + Unpin),
    outbox: mpsc::Sender<Answer>,
) -> io::Result<()> {
    let answerer =
        Answerer { shared: shared.clone(), right, reads: Arc::new(Semaphore::new(limits::READS_PER_CONNECTION)) };
    let mut tasks = JoinSet::new();
    let mut fetches = BTreeMap::<u64, AbortHandle>::new();
    loop {
        let is_quiet = timeout(IDLE, from.fill_buf()).await.ok().transpose()?.is_none();
        while let Some(finished) = tasks.try_join_next() {
            if let Ok(id) = finished {
                fetches.remove(&id);
            }
        }
        match is_quiet {
            true if tasks.is_empty() => return Ok(()),
            true => continue,
            false => {}
        }
        let prefix = Prefix::read(from, STALL).await?;
        let id = prefix.id;
        let memory = Arc::new(reserve(shared, prefix.bytes()).await?);
        let (header, body) = prefix.read_rest(from, PACE).await?;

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
            Ok(Some(answer)) => frame::write(to, [&answer.frame], PACE).await?,
            Ok(None) => return Ok(()),
            Err(_) => frame::write(to, [&still_here], STALL).await?,
        }
    }
}
