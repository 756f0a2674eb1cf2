//! What stands before every port, whatever its protocol: accepting connections, TLS and tokens.

mod accept;
mod identity;
mod tokens;

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

pub use self::accept::accept;
pub use self::identity::Identity;
pub use self::tokens::Tokens;

/// The time that a new connection has for its TLS handshake, and then again to show its token.
pub const GREETING: Duration = Duration::from_secs(10);
/// The largest frame that is read before a token has been shown.
pub const GREETING_BYTES: usize = 4 << 10;
/// How long input is thrown away after the last answer, which closing at once could destroy.
const LINGER: Duration = Duration::from_secs(2);
/// The first byte of every TLS client.
const HANDSHAKE: u8 = 0x16;

/// What a port asks of its clients. The default asks nothing.
#[derive(Clone, Default)]
pub struct Gate {
    /// Whom it lets in.
    pub tokens: Tokens,
    /// With one, it speaks only TLS.
    pub identity: Option<Identity>,
}

/// A connection that is ready for its protocol. Callers match on it once, so that plain TCP pays nothing for TLS.
pub enum Wire {
    /// As it was accepted.
    Plain(TcpStream),
    /// After its handshake.
    Tls(Box<TlsStream<TcpStream>>),
}

impl Gate {
    /// Shakes hands, if the port speaks TLS. A client that does not is sent `refusal`, in its own protocol.
    pub async fn open(&self, mut socket: TcpStream, refusal: &[u8]) -> io::Result<Wire> {
        let Some(identity) = &self.identity else { return Ok(Wire::Plain(socket)) };
        let shake = async {
            let mut first = [0];
            if socket.peek(&mut first).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if first != [HANDSHAKE] {
                close(&mut socket, refusal).await;
                return Err(io::Error::new(ErrorKind::InvalidData, "it does not speak TLS"));
            }
            Ok(Wire::Tls(Box::new(identity.acceptor.accept(socket).await?)))
        };
        timeout(GREETING, shake).await?
    }
}

/// Ends a connection so that its client can still read `last_words`, and all that came before them.
pub async fn close(socket: &mut (impl AsyncRead + AsyncWrite + Unpin), last_words: &[u8]) {
    let linger = async {
        socket.write_all(last_words).await?;
        let _ = socket.shutdown().await;
        tokio::io::copy(socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}
