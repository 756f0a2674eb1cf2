//! The connections of `--http`: a bounded number, each dropped once its client stalls, with a guard on every request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use stylus_broker::gate::{self, Gate, Wire};
use stylus_client::network::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep};

use super::fault::{Fault, JSON};
use super::guard::Guard;
use super::limits::{CONNECTIONS, HEAD_BYTES, REFUSALS, STALL};
use crate::access::{Port, is_loopback};

/// On every answer, for a browser that does not say where its requests come from.
const FENCES: [(&str, &str); 3] = [
    ("cross-origin-resource-policy", "same-origin"),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
];

/// `hosts` are the names, beside its addresses, under which a browser may know the server.
pub(crate) async fn serve(Port { listener, gate }: Port, hosts: Vec<String>, routes: Router) {
    let is_loopback = listener.local_addr().is_ok_and(|address| is_loopback(&address));
    let guard = Arc::new(Guard { tokens: gate.tokens.clone(), is_loopback, hosts });
    let routes = routes.layer(middleware::from_fn_with_state(guard, guarded));
    let (seats, refusals) = (Arc::new(Semaphore::new(CONNECTIONS)), Arc::new(Semaphore::new(REFUSALS)));
    let admit = |socket, _| {
        let full = |_| io::Error::other(format!("they have all the {CONNECTIONS} connections allowed them"));
        let (seat, routes) = match seats.clone().try_acquire_owned() {
            Ok(seat) => (seat, Some(routes.clone())),
            Err(_) => (refusals.clone().try_acquire_owned().map_err(full)?, None),
        };
        Ok(attend(gate.clone(), socket, routes, seat))
    };
    gate::accept(listener, "HTTP clients", admit).await;
}

async fn guarded(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match guard.check(&head) {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(fault) => fault.into_response(),
    };
    for (name, value) in FENCES {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Without `routes`, the client is only told that there is no room.
async fn attend(gate: Gate, socket: TcpStream, routes: Option<Router>, _seat: OwnedSemaphorePermit) {
    let not_tls = last_answer(&Fault::new(StatusCode::BAD_REQUEST, "this port speaks only TLS; use https://"));
    match gate.open(socket, not_tls.as_bytes()).await {
        Ok(Wire::Plain(socket)) => converse(socket, routes).await,
        Ok(Wire::Tls(socket)) => converse(socket, routes).await,
        // A client's fault is no fault of ours.
        Err(_) => {}
    }
}

async fn converse(mut socket: impl Socket, routes: Option<Router>) {
    let Some(routes) = routes else {
        return gate::close(&mut socket, last_answer(&Fault::busy("connections")).as_bytes()).await;
    };
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(STALL).max_buf_size(HEAD_BYTES);
    let mut watched = Watched { socket, stalled: None };
    let _ = builder.serve_connection(TokioIo::new(&mut watched), TowerToHyperService::new(routes)).await;
    gate::close(&mut watched.socket, &[]).await;
}

/// An answer to a request that is never read.
fn last_answer(fault: &Fault) -> String {
    let (status, body) = (fault.status, fault.body());
    let retry = if status == StatusCode::TOO_MANY_REQUESTS { "retry-after: 1\r\n" } else { "" };
    let head = format!("HTTP/1.1 {status}\r\n{retry}connection: close\r\ncontent-type: {JSON}");
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// A socket whose writes fail once they have made no progress for too long.
struct Watched<S> {
    socket: S,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S> Watched<S> {
    fn watch<T>(&mut self, context: &mut Context<'_>, progress: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if progress.is_pending() {
            ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(STALL))).as_mut().poll(context));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        self.stalled = None;
        progress
    }
}

impl<S: Socket> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl<S: Socket> AsyncWrite for Watched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, parts);
        self.watch(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.socket).poll_flush(context);
        self.watch(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.socket).poll_shutdown(context);
        self.watch(context, closed)
    }
}
