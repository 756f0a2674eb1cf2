//! The network, as a seam.

use std::io;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// An ordered, two-way flow of bytes.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// A way to reach a broker.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Makes one attempt to connect. The caller sets the time limit.
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>>;
}

/// The real network. An address is `host:port`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tcp;

impl Tcp {
    pub(crate) async fn dial(address: &str) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(address).await?;
        // Redialling a closed local port can draw that very port, which would keep the broker from binding it.
        if socket.local_addr()? == socket.peer_addr()? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

#[async_trait]
impl Network for Tcp {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(Self::dial(address).await?))
    }
}
