//! The store behind sockets: the thin, async shell.

mod answer;
mod bells;
mod connection;
mod embed;
mod rights;
mod writer;

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use stylus_client::clock::Clock;
use stylus_client::network::{Network, Socket};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use self::writer::Writer;
use crate::disk::Disk;
use crate::gate::{self, Gate, Tokens};
use crate::store::{Store, View};
use crate::{Error, Options, limits};

const PIPE_BYTES: usize = 256 << 10;

/// A running broker. Clones are the same broker.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

/// What all connections have in common.
struct Shared {
    view: Arc<View>,
    writer: Arc<Writer>,
    runtime: runtime::Handle,
    is_closed: watch::Sender<bool>,
    connections: Arc<Semaphore>,
    small_requests: Arc<Semaphore>,
    large_requests: Arc<Semaphore>,
    reads: Arc<Semaphore>,
}

impl Broker {
    /// Recovers the log on `disk`, or begins one. Call it inside a tokio runtime, which it blocks for milliseconds.
    pub fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, options: Options) -> Result<Self, Error> {
        let (interval, connections, blocking) = (options.retention_interval, options.connections, options.blocking);
        let store = Store::open(disk, clock, options)?;
        let budget = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        let shared = Shared {
            view: store.view().clone(),
            writer: Arc::new(Writer::new(store, blocking)),
            runtime: runtime::Handle::current(),
            is_closed: watch::Sender::new(false),
            connections: budget(connections),
            small_requests: budget(limits::SMALL_REQUESTS_BUDGET_BYTES),
            large_requests: budget(limits::LARGE_REQUESTS_BUDGET_BYTES),
            reads: budget(limits::READS),
        };
        tokio::spawn(retain(Arc::downgrade(&shared.writer), interval, shared.is_closed.subscribe()));
        Ok(Self(Arc::new(shared)))
    }

    /// Serves the native protocol to all comers.
    pub async fn serve(&self, listener: TcpListener) {
        self.serve_behind(listener, Gate::default()).await;
    }

    /// Serves the native protocol until the future is dropped, which ends its connections, or the broker is closed.
    pub async fn serve_behind(&self, listener: TcpListener, gate: Gate) {
        let admit = |socket, peer| Ok(connection::attend(self.0.clone(), gate.clone(), socket, peer, self.0.admit()?));
        tokio::select! {
            biased;
            () = self.0.closed() => {}
            () = gate::accept(listener, "clients", admit) => {}
        }
    }

    /// A network whose every address leads to this broker, within the process and with every right. It keeps the broker alive.
    pub fn network(&self) -> Arc<dyn Network> {
        Arc::new(Pipes(self.0.clone()))
    }

    /// Resolves once a write or an fsync has failed. From then on every write is answered with that error, and only
    /// opening the broker again can tell what the disk holds.
    pub async fn failed(&self) -> Error {
        let mut failure = self.0.writer.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            // The sender lives as long as `self`.
            let _ = failure.changed().await;
        }
    }

    /// Ends all connections, leaves nothing for the next start to replay, and lets go of the disk.
    /// An error on the way loses nothing; it is logged and shown by [`Broker::failed`].
    pub async fn close(&self) {
        self.0.is_closed.send_replace(true);
        let writer = self.0.writer.clone();
        let _ = writer.blocking.spawn(move || writer.close()).await;
    }
}

impl Shared {
    async fn closed(&self) {
        let _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    fn admit(&self) -> io::Result<OwnedSemaphorePermit> {
        if *self.is_closed.borrow() {
            return Err(io::Error::other("the broker is closed"));
        }
        let full = |_| io::Error::other("the broker has all the connections that it allows");
        self.connections.clone().try_acquire_owned().map_err(full)
    }
}

/// Applies retention until the broker is closed or dropped.
async fn retain(writer: Weak<Writer>, interval: Duration, mut is_closed: watch::Receiver<bool>) {
    while tokio::time::timeout(interval, is_closed.changed()).await.is_err() {
        let Some(writer) = writer.upgrade() else { return };
        let _ = writer.blocking.spawn(move || writer.trim()).await;
    }
}

struct Pipes(Arc<Shared>);

#[async_trait]
impl Network for Pipes {
    async fn connect(&self, _address: &str) -> io::Result<Box<dyn Socket>> {
        let seat = self.0.admit()?;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let (from, to) = tokio::io::split(far);
        let shared = self.0.clone();
        self.0.runtime.spawn(async move {
            connection::note_end(connection::serve(shared, &Tokens::default(), from, to).await, "this process");
            drop(seat);
        });
        Ok(Box::new(near))
    }
}
