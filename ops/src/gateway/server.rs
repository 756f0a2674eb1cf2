//! The connections of `--http`: a bounded number, each dropped once its client stalls.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep, timeout};

use super::fault::{Fault, JSON};
use super::limits::{CONNECTIONS, HEAD_BYTES, LINGER, REFUSALS, STALL};

/// An accept fails when the process is out of files, which passes.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn serve(listener: TcpListener, routes: Router) {
    // Connections inherit it. Without it, a follower whose machine has gone would hold its seat for ever.
    let _ =
        listener.as_fd().try_clone_to_owned().and_then(|it| TcpSocket::from_std_stream(it.into()).set_keepalive(true));
    let (seats, refusals) = (Arc::new(Semaphore::new(CONNECTIONS)), Arc::new(Semaphore::new(REFUSALS)));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let routes = routes.clone();
        if let Ok(seat) = seats.clone().try_acquire_owned() {
            tokio::spawn(converse(socket, routes).map(move |()| drop(seat)));
        } else if let Ok(seat) = refusals.clone().try_acquire_owned() {
            tokio::spawn(refuse(socket).map(move |()| drop(seat)));
        }
    }
}

async fn converse(mut socket: TcpStream, routes: Router) {
    let _ = socket.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(STALL).max_buf_size(HEAD_BYTES);
    let watched = TokioIo::new(Watched { socket: &mut socket, stalled: None });
    // A client's fault is no fault of ours.
    let _ = builder.serve_connection(watched, TowerToHyperService::new(routes)).await;
    close(socket, &[]).await;
}

async fn refuse(socket: TcpStream) {
    let body = Fault::busy("connections").body();
    let head = format!("HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: {JSON}");
    close(socket, format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await;
}

async fn close(mut socket: TcpStream, last_words: &[u8]) {
    let linger = async {
        socket.write_all(last_words).await?;
        let _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}

/// A socket whose writes fail once they have made no progress for too long.
struct Watched<'a> {
    socket: &'a mut TcpStream,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.socket).poll_write_vectored(context, parts);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(STALL))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_shutdown(context)
    }
}
