//! One connection, on which any number of calls wait for their answers.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::LogId;
use crate::access::Token;
use crate::frame::{self, Frame, Prefix};
use crate::message::{Request, Response};
use crate::network::Socket;

const QUEUED_FRAMES: usize = 1024;
const FRAMES_PER_WRITE: usize = 64;
const BEATS_PER_SILENCE: u32 = 4;

/// A response and its body.
pub type Answer = (Response, Bytes);

/// A task owns the socket, so a call that is dropped never leaves half a frame on it.
pub struct Connection {
    outbox: mpsc::Sender<Frame>,
    calls: Arc<Mutex<Calls>>,
    task: AbortHandle,
}

#[derive(Default)]
struct Calls {
    waiting: BTreeMap<u64, oneshot::Sender<Answer>>,
    /// When the last frame after the handshake came.
    heard: Option<Instant>,
    /// Why the connection ended. Once set, `waiting` stays empty.
    ended: Option<String>,
}

impl Connection {
    /// Shakes hands. The connection ends when the broker says nothing for `silence`.
    pub async fn open(
        mut socket: Box<dyn Socket>,
        token: Option<Token>,
        silence: Duration,
    ) -> io::Result<(Self, LogId)> {
        let hello = Frame::new(0, &Request::Hello { beat: silence / BEATS_PER_SILENCE, token }, Vec::new())?;
        frame::write(&mut socket, [&hello], silence).await?;
        let log = match read(&mut socket, silence).await? {
            (_, (Response::Hello { log }, _)) => log,
            (_, (Response::Error(error), _)) => return Err(io::Error::other(error)),
            _ => return Err(io::Error::other("the peer is not a Stylus broker")),
        };

        let (outbox, queued) = mpsc::channel(QUEUED_FRAMES);
        let calls = Arc::new(Mutex::new(Calls::default()));
        let ending = Ending(calls.clone());
        let task = tokio::spawn(async move {
            let (from, to) = tokio::io::split(socket);
            let result = tokio::select! {
                biased;
                result = receive(BufReader::new(from), &ending.0, silence) => result,
                result = send(to, queued) => result,
            };
            ending.0.lock().ended = result.err().map(|error| describe(&error));
        });
        Ok((Self { outbox, calls, task: task.abort_handle() }, log))
    }

    /// Whether a call could still be answered.
    pub fn is_open(&self) -> bool {
        self.calls.lock().ended.is_none()
    }

    /// When the broker last showed that it was alive.
    pub fn heard(&self) -> Option<Instant> {
        self.calls.lock().heard
    }

    /// Sends a frame and waits for the answer, or says why the connection ended.
    /// If the future is dropped and `cancel` is set, the broker is told to stop working on it.
    pub async fn call(&self, id: u64, frame: Frame, cancel: bool) -> Result<Answer, String> {
        let (reply, answer) = oneshot::channel();
        {
            let mut calls = self.calls.lock();
            if let Some(cause) = &calls.ended {
                return Err(cause.clone());
            }
            calls.waiting.insert(id, reply);
        }
        let _waiting = Waiting { connection: self, id, cancel };
        // If this fails the task is ending, and that drops `reply`.
        let _ = self.outbox.send(frame).await;
        answer.await.map_err(|_| self.calls.lock().ended.clone().unwrap_or_default())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Withdraws a call whose future is dropped.
struct Waiting<'a> {
    connection: &'a Connection,
    id: u64,
    cancel: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let unanswered = self.connection.calls.lock().waiting.remove(&self.id).is_some();
        if unanswered
            && self.cancel
            && let Ok(frame) = Frame::new(self.id, &Request::Cancel, Vec::new())
        {
            // With a full queue, the long poll runs out by itself.
            let _ = self.connection.outbox.try_send(frame);
        }
    }
}

/// Fails the waiting calls however the task ends, even if its runtime is shut down.
struct Ending(Arc<Mutex<Calls>>);

impl Drop for Ending {
    fn drop(&mut self) {
        let mut calls = self.0.lock();
        calls.ended.get_or_insert_with(|| "the connection was closed".to_owned());
        calls.waiting.clear();
    }
}

/// An I/O error, in words for an operator.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof => "the peer closed the connection".to_owned(),
        _ => error.to_string(),
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin), silence: Duration) -> io::Result<(u64, Answer)> {
    let prefix = Prefix::read(from, silence).await?;
    let (header, body) = prefix.read_rest(from, silence).await?;
    Ok((prefix.id, (frame::decode(&header)?, body)))
}

async fn receive(mut from: impl AsyncRead + Unpin, calls: &Mutex<Calls>, silence: Duration) -> io::Result<()> {
    loop {
        let (id, answer) = read(&mut from, silence).await?;
        let mut calls = calls.lock();
        calls.heard = Some(Instant::now());
        if let Some(reply) = calls.waiting.remove(&id) {
            let _ = reply.send(answer);
        }
    }
}

async fn send(mut to: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Frame>) -> io::Result<()> {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, FRAMES_PER_WRITE).await > 0 {
        // A busy broker may leave us unread for long. Its beats tell `receive` whether it lives.
        frame::write(&mut to, &frames, Duration::MAX).await?;
        frames.clear();
    }
    Ok(())
}
