//! One client's connection. Requests take effect in order, and are answered in order.
//!
//! A produce request is done with once its batches are queued for the disk, so those that follow it can share its
//! fsync. Any other request is answered before the next is read.

use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::api::{self, Answer, Session};
use crate::budget::Memory;
use crate::limits::{self, IDLE, LINGER, STALL};
use crate::wire::{self, invalid};

/// This much of a frame must have come before any memory is reserved for it, so that a mere claim costs nothing.
const EARNEST_BYTES: usize = 16 << 10;
/// The key, the version and the correlation id.
const LEAST_FRAME_BYTES: usize = 8;

/// An answer that is due, and whom to tell once it is sent.
type Due = (Pin<Box<dyn Future<Output = io::Result<Answer>> + Send>>, oneshot::Sender<()>);

/// Serves a client until it leaves or breaks the protocol. It has `patience` for the first request.
pub async fn serve(
    session: Arc<Session>,
    patience: Duration,
    from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (outbox, answers) = mpsc::channel(limits::PIPELINE);
    let mut sending = pin!(send(to, answers));
    let received = tokio::select! {
        biased;
        sent = &mut sending => return sent,
        received = receive(&session, patience, BufReader::new(from), outbox) => received,
    };
    received.and(timeout(LINGER, sending).await.unwrap_or(Ok(())))
}

async fn receive(
    session: &Arc<Session>,
    mut patience: Duration,
    mut from: impl AsyncBufRead + Unpin,
    outbox: mpsc::Sender<Due>,
) -> io::Result<()> {
    while !within(patience, from.fill_buf()).await?.is_empty() {
        patience = IDLE;
        let (frame, frame_memory) = read_frame(session, &mut from).await?;
        let checked = wire::check(frame)?;
        let item_memory = session.budgets.items.reserve(checked.items * limits::ITEM_BYTES).await?;
        let (call, body) = api::Call::new(session.clone(), checked, frame_memory, item_memory);
        let (tell, sent) = oneshot::channel();
        let closed = |_| io::Error::from(ErrorKind::BrokenPipe);
        if call.key() == ApiKey::Produce {
            outbox.send((Box::pin(api::produce(call, body).await?), tell)).await.map_err(closed)?;
            continue;
        }
        outbox.send((Box::pin(api::answer(call, body)), tell)).await.map_err(closed)?;
        // A fetch or a join can wait for long, and a client that leaves meanwhile must not keep its place.
        tokio::select! {
            biased;
            _ = sent => {}
            left = has_left(&mut from) => return left,
        }
    }
    Ok(())
}

async fn has_left(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
    if !from.fill_buf().await?.is_empty() {
        std::future::pending::<()>().await;
    }
    Ok(())
}

async fn read_frame(session: &Session, from: &mut (impl AsyncRead + Unpin)) -> io::Result<(Bytes, Memory)> {
    let claimed = within(STALL, from.read_i32()).await?;
    let misfit =
        || invalid(format!("it sent a frame of {claimed} bytes, or does not speak Kafka's protocol in plain text"));
    let fits = |bytes: &usize| (LEAST_FRAME_BYTES..=limits::PRODUCE_BYTES).contains(bytes);
    let bytes = usize::try_from(claimed).ok().filter(fits).ok_or_else(misfit)?;
    let key = within(STALL, from.read_i16()).await?;
    if wire::Api::find(key)?.key != ApiKey::Produce && bytes > limits::REQUEST_BYTES {
        return Err(misfit());
    }
    let mut frame = key.to_be_bytes().to_vec();
    within(STALL, fill(from, &mut frame, bytes.min(EARNEST_BYTES))).await?;
    let memory = session.budgets.frames(bytes).reserve(bytes).await?;
    within(STALL, fill(from, &mut frame, bytes)).await?;
    Ok((frame.into(), memory))
}

/// Reads until `frame` has `bytes`, into memory that is not cleared first.
async fn fill(from: &mut (impl AsyncRead + Unpin), frame: &mut Vec<u8>, bytes: usize) -> io::Result<()> {
    frame.reserve_exact(bytes - frame.len());
    let mut from = from.take((bytes - frame.len()) as u64);
    while frame.len() < bytes {
        if from.read_buf(frame).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

async fn send(mut to: impl AsyncWrite + Unpin, mut answers: mpsc::Receiver<Due>) -> io::Result<()> {
    while let Some((answer, tell)) = answers.recv().await {
        let answer = answer.await?;
        within(STALL, answer.frame.send(&mut to)).await?;
        if let Some(reason) = answer.closes {
            return Err(invalid(reason));
        }
        let _ = tell.send(());
    }
    Ok(())
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("the client kept the broker waiting for {patience:?}"));
    timeout(patience, work).await.map_err(late)?
}
