//! The loop that takes a port's connections.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// An accept fails when the process is out of files, which passes.
const BACK_OFF: Duration = Duration::from_millis(100);

/// Runs what `admit` returns for each connection, until the future is dropped, which ends them all. An error from
/// `admit` says why there is no room. `clients` is what the log calls them.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    clients: &str,
    mut admit: impl FnMut(TcpStream, SocketAddr) -> io::Result<F>,
) {
    // Connections inherit it. Without it, a client whose machine has gone could hold its seat for ever.
    let _ =
        listener.as_fd().try_clone_to_owned().and_then(|it| TcpSocket::from_std_stream(it.into()).set_keepalive(true));
    let (mut connections, mut was_full) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                // It fails only on a socket that is closed already.
                let _ = socket.set_nodelay(true);
                let refusal = admit(socket, peer).map(|connection| connections.spawn(connection)).err();
                if let (Some(why), false) = (&refusal, was_full) {
                    tracing::warn!("turning {clients} away: {why}");
                }
                was_full = refusal.is_some();
            }
            Err(error) => {
                tracing::warn!("cannot accept {clients}: {error}");
                sleep(BACK_OFF).await;
            }
        }
    }
}
