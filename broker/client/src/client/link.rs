//! Staying in touch with one broker: dialling, backing off, and sending again.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::connection::{Answer, Connection, describe};
use crate::access::Token;
use crate::frame::Frame;
use crate::message::{Request, Response};
use crate::network::Network;
use crate::{Error, LogId};

const FIRST_BACK_OFF: Duration = Duration::from_millis(10);
const LAST_BACK_OFF: Duration = Duration::from_millis(250);
/// Less patience than this would not cover a handshake on a busy machine.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
/// A connection that is silent for this long is replaced, however patient the caller.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// What the clones of a client share.
pub struct Link {
    network: Arc<dyn Network>,
    pub address: String,
    token: Option<Token>,
    patience: Option<Duration>,
    log: OnceLock<LogId>,
    next_id: AtomicU64,
    /// Why the broker is out of reach; `None` once a handshake succeeds.
    trouble: Mutex<Option<String>>,
    /// Apart, so that the answer to a commit never queues behind bulk data.
    control: Lane,
    fetches: Lane,
}

/// The caller who holds the lock dials for all who wait for it.
type Lane = tokio::sync::Mutex<Line>;

#[derive(Default)]
struct Line {
    open: Option<(Arc<Connection>, LogId)>,
    next_dial: Option<Instant>,
    back_off: Duration,
}

impl Link {
    pub fn new(network: Arc<dyn Network>, address: &str, token: Option<Token>, patience: Option<Duration>) -> Self {
        Self {
            network,
            address: address.to_owned(),
            token,
            patience: patience.map(|patience| patience.max(LEAST_PATIENCE)),
            log: OnceLock::new(),
            next_id: AtomicU64::new(1),
            trouble: Mutex::default(),
            control: Lane::default(),
            fetches: Lane::default(),
        }
    }

    /// The log at the other end of the present connection.
    pub async fn log_id(&self) -> Result<LogId, Error> {
        let (_, log) = self.reach(&self.control, Instant::now()).await.ok_or_else(|| self.give_up(false))??;
        Ok(log)
    }

    /// Sends a request until it is answered or patience runs out.
    pub async fn call(&self, request: Request, body: Vec<Bytes>) -> Result<Answer, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let frame = Frame::new(id, &request, body).map_err(|error| Error::Refused(format!("{error}; send less")))?;
        let is_fetch = matches!(request, Request::Fetch(_));
        let lane = if is_fetch { &self.fetches } else { &self.control };
        let mut since = Instant::now();
        let (mut perhaps_done, mut has_warned) = (false, false);
        loop {
            let (connection, _) = self.reach(lane, since).await.ok_or_else(|| self.give_up(perhaps_done))??;
            perhaps_done = request.writes();
            match connection.call(id, frame.clone(), is_fetch).await {
                // Space comes back, and a broker whose disk failed is restarted. A service waits for both.
                Ok((Response::Error(error @ (Error::Full(_) | Error::Failed(_))), _))
                    if request.writes() && self.patience.is_none() =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for the broker at {}: {error}", self.address);
                    }
                    sleep(LAST_BACK_OFF).await;
                }
                Ok((Response::Error(Error::Denied(why)), _)) => return Err(self.denied(&why)),
                Ok((Response::Error(error), _)) => return Err(error),
                Ok(answer) => return Ok(answer),
                Err(cause) => self.note_trouble(cause),
            }
            // Time spent waiting on a live broker, as a long poll does, costs no patience.
            since = connection.heard().map_or(since, |heard| heard.max(since));
        }
    }

    /// An open connection; `None` if patience, counted from `since`, runs out first.
    async fn reach(&self, lane: &Lane, since: Instant) -> Option<Result<(Arc<Connection>, LogId), Error>> {
        match self.patience.and_then(|patience| since.checked_add(patience)) {
            None => Some(self.connect(lane).await),
            Some(deadline) if deadline <= Instant::now() => None,
            Some(deadline) => timeout_at(deadline, self.connect(lane)).await.ok(),
        }
    }

    async fn connect(&self, lane: &Lane) -> Result<(Arc<Connection>, LogId), Error> {
        let mut line = lane.lock().await;
        loop {
            if let Some(open) = line.open.as_ref().filter(|(connection, _)| connection.is_open()) {
                return Ok(open.clone());
            }
            if let Some(time) = line.next_dial {
                sleep_until(time).await;
            }
            line.back_off = (line.back_off * 2).clamp(FIRST_BACK_OFF, LAST_BACK_OFF);
            line.next_dial = Some(Instant::now() + line.back_off);
            match self.dial().await {
                Ok((connection, now)) => {
                    let was = *self.log.get_or_init(|| now);
                    if was != now {
                        return Err(Error::NewLog { was, now });
                    }
                    if self.trouble.lock().take().is_some() && self.patience.is_none() {
                        tracing::info!("reached the broker at {}", self.address);
                    }
                    let open = Some((Arc::new(connection), now));
                    *line = Line { open, next_dial: Some(Instant::now() + FIRST_BACK_OFF), back_off: Duration::ZERO };
                }
                Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(Error::Denied(why)) => return Err(self.denied(why)),
                    _ => self.note_trouble(describe(&error)),
                },
            }
        }
    }

    async fn dial(&self) -> io::Result<(Connection, LogId)> {
        let silence = self.patience.map_or(LONGEST_SILENCE, |patience| patience.min(LONGEST_SILENCE));
        let socket = timeout(silence, self.network.connect(&self.address)).await??;
        Connection::open(socket, self.token.clone(), silence).await
    }

    fn note_trouble(&self, cause: String) {
        let mut trouble = self.trouble.lock();
        // A caller with limited patience gets an error instead, and reports it in its own way.
        if trouble.is_none() && self.patience.is_none() {
            tracing::warn!("waiting for the broker at {}: {cause}", self.address);
        }
        *trouble = Some(cause);
    }

    fn denied(&self, why: &str) -> Error {
        Error::Denied(format!("no access to the broker at {}: {why}", self.address))
    }

    fn give_up(&self, perhaps_done: bool) -> Error {
        let address = self.address.clone();
        let cause = self.trouble.lock().clone().unwrap_or_else(|| "it does not answer".to_owned());
        if perhaps_done { Error::Unknown { address, cause } } else { Error::Unreachable { address, cause } }
    }
}
