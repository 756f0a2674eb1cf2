//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use stylus_broker::Broker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::api::Session;
use crate::budget::Budgets;
use crate::group::Coordinator;
use crate::{Address, connection, limits};

const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// Speaks the Kafka protocol for a broker. Clones are the same listener. Make only one for each broker, since it is
/// the listener that knows the members of consumer groups.
#[derive(Clone)]
pub struct Listener {
    broker: Broker,
    advertised: Option<Address>,
    coordinator: Arc<Coordinator>,
    budgets: Arc<Budgets>,
    connections: Arc<Semaphore>,
}

impl Listener {
    /// Clients are told to connect to `advertised`, or else to the address at which they first reached it.
    pub fn new(broker: Broker, advertised: Option<Address>) -> Self {
        let connections = Arc::new(Semaphore::new(limits::CONNECTIONS));
        Self { broker, advertised, coordinator: Arc::default(), budgets: Arc::new(Budgets::new()), connections }
    }

    /// Serves clients until the future is dropped, which ends its connections, or the broker is closed.
    pub async fn serve(&self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        let mut was_full = false;
        loop {
            let accepted = tokio::select! {
                biased;
                () = self.broker.closed() => return,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, peer)) => {
                    let seats = self.admit();
                    if let (Err(error), false) = (&seats, was_full) {
                        tracing::warn!("turning Kafka clients away: {error}");
                    }
                    was_full = seats.is_err();
                    if let Ok(seats) = seats {
                        connections.spawn(self.clone().attend(socket, peer, seats));
                    }
                }
                Err(error) => {
                    tracing::warn!("cannot accept a Kafka client: {error}");
                    sleep(ACCEPT_BACK_OFF).await;
                }
            }
        }
    }

    /// Serves one client, at `peer`, that has reached this machine at `local`, over any pair of streams.
    /// Fails with [`io::ErrorKind::InvalidData`] if the client breaks the protocol or a limit.
    pub async fn converse(
        &self,
        from: impl AsyncRead + Unpin,
        to: impl AsyncWrite + Unpin,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> io::Result<()> {
        let session = Session {
            broker: self.broker.clone(),
            coordinator: self.coordinator.clone(),
            budgets: self.budgets.for_connection(),
            address: self.advertised.clone().unwrap_or_else(|| local.into()),
            peer: peer.ip().to_canonical(),
        };
        connection::serve(Arc::new(session), from, to).await
    }

    fn admit(&self) -> io::Result<[OwnedSemaphorePermit; 2]> {
        let full = |_| io::Error::other(format!("they have all the {} connections allowed them", limits::CONNECTIONS));
        Ok([self.connections.clone().try_acquire_owned().map_err(full)?, self.broker.admit()?])
    }

    async fn attend(self, mut socket: TcpStream, peer: SocketAddr, _seats: [OwnedSemaphorePermit; 2]) {
        let Ok(local) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else { return };
        let (from, to) = socket.split();
        match self.converse(from, to, local, peer).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("closed the connection of the Kafka client at {peer}: {error}");
            }
            Err(error) => tracing::debug!("the connection of the Kafka client at {peer} ended: {error}"),
            Ok(()) => {}
        }
    }
}
