//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use stylus_broker::Broker;
use stylus_broker::gate::{self, GREETING, Gate, Wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::api::Session;
use crate::budget::Budgets;
use crate::group::Coordinator;
use crate::{Address, connection, limits, sasl};

/// Speaks the Kafka protocol for a broker. Clones are the same listener. Make only one for each broker, since it is
/// the listener that knows the members of consumer groups.
#[derive(Clone)]
pub struct Listener {
    broker: Broker,
    gate: Gate,
    advertised: Option<Address>,
    coordinator: Arc<Coordinator>,
    budgets: Arc<Budgets>,
    connections: Arc<Semaphore>,
}

impl Listener {
    /// Clients are told to connect to `advertised`, or else to the address at which they first reached it.
    pub fn new(broker: Broker, advertised: Option<Address>) -> Self {
        let connections = Arc::new(Semaphore::new(limits::CONNECTIONS));
        let (gate, coordinator) = Default::default();
        Self { broker, gate, advertised, coordinator, budgets: Arc::new(Budgets::new()), connections }
    }

    /// Puts `gate` before it. Without one, it serves all comers.
    pub fn behind(self, gate: Gate) -> Self {
        Self { gate, ..self }
    }

    /// Serves clients until the future is dropped, which ends its connections, or the broker is closed.
    pub async fn serve(&self, listener: TcpListener) {
        let admit = |socket, peer| Ok(self.clone().attend(socket, peer, self.admit()?));
        tokio::select! {
            biased;
            () = self.broker.closed() => {}
            () = gate::accept(listener, "Kafka clients", admit) => {}
        }
    }

    /// Serves one client, at `peer`, that has reached this machine at `local`, over any pair of streams.
    /// Fails with [`io::ErrorKind::InvalidData`] if the client breaks the protocol or a limit.
    pub async fn converse(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> io::Result<()> {
        let (right, patience) = match self.gate.tokens.right_of(None) {
            Some(right) => (right, limits::STALL),
            None => (timeout(GREETING, sasl::log_in(&self.gate.tokens, &mut from, &mut to)).await??, limits::IDLE),
        };
        let session = Session {
            right,
            broker: self.broker.clone(),
            coordinator: self.coordinator.clone(),
            budgets: self.budgets.for_connection(),
            address: self.advertised.clone().unwrap_or_else(|| local.into()),
            peer: peer.ip().to_canonical(),
        };
        connection::serve(Arc::new(session), patience, from, to).await
    }

    fn admit(&self) -> io::Result<[OwnedSemaphorePermit; 2]> {
        let full = |_| io::Error::other(format!("they have all the {} connections allowed them", limits::CONNECTIONS));
        Ok([self.connections.clone().try_acquire_owned().map_err(full)?, self.broker.admit()?])
    }

    async fn attend(self, socket: TcpStream, peer: SocketAddr, _seats: [OwnedSemaphorePermit; 2]) {
        let outcome = async {
            let local = socket.local_addr()?;
            match self.gate.open(socket, &[]).await? {
                Wire::Plain(mut socket) => {
                    let (from, to) = socket.split();
                    self.converse(from, to, local, peer).await
                }
                Wire::Tls(socket) => {
                    let (from, to) = tokio::io::split(socket);
                    self.converse(from, to, local, peer).await
                }
            }
        };
        match outcome.await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("closed the connection of the Kafka client at {peer}: {error}");
            }
            Err(error) => tracing::debug!("the connection of the Kafka client at {peer} ended: {error}"),
            Ok(()) => {}
        }
    }
}
