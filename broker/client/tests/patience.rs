//! The client against peers that misbehave, on paused time.
#![allow(clippy::unwrap_used)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use stylus_client::frame::{self, Frame, Prefix};
use stylus_client::message::{Request, Response};
use stylus_client::network::{Network, Socket};
use stylus_client::protocol::PartitionId;
use stylus_client::{Client, Error, LogId};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Peer {
    Absent,
    Mute,
    WebServer,
    /// Shakes hands, then says nothing.
    Frozen,
    /// Shakes hands, takes a request and hangs up.
    Crashing,
    /// Beats for a minute before it answers.
    Slow,
}

/// Plays one peer for each dial, and the last from then on.
struct Script(Vec<Peer>, AtomicUsize);

#[async_trait]
impl Network for Script {
    async fn connect(&self, _: &str) -> io::Result<Box<dyn Socket>> {
        let peer = self.0[self.1.fetch_add(1, Ordering::Relaxed).min(self.0.len() - 1)];
        if let Peer::Absent = peer {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (near, far) = tokio::io::duplex(4096);
        tokio::spawn(play(peer, far));
        Ok(Box::new(near))
    }
}

async fn read(socket: &mut DuplexStream) -> io::Result<(u64, Request)> {
    let prefix = Prefix::read(socket, Duration::MAX).await?;
    Ok((prefix.id, frame::decode(&prefix.read_rest(socket, Duration::MAX).await?.0)?))
}

async fn write(socket: &mut DuplexStream, id: u64, response: Response) -> io::Result<()> {
    frame::write(socket, [&Frame::new(id, &response, Vec::new())?], Duration::MAX).await
}

async fn play(peer: Peer, mut socket: DuplexStream) -> io::Result<()> {
    let (_, Request::Hello { beat, .. }) = read(&mut socket).await? else { panic!("no hello") };
    match peer {
        Peer::Absent | Peer::Mute => {}
        Peer::WebServer => socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await?,
        Peer::Frozen | Peer::Crashing | Peer::Slow => write(&mut socket, 0, Response::Hello { log: LogId(1) }).await?,
    }
    let (id, _) = read(&mut socket).await?;
    match peer {
        Peer::Crashing => return Ok(()),
        Peer::Slow => {
            for _ in 0..60_000 / beat.as_millis() {
                sleep(beat).await;
                write(&mut socket, 0, Response::Beat).await?;
            }
            write(&mut socket, id, Response::Forgotten(true)).await?;
        }
        _ => {}
    }
    std::future::pending().await
}

fn client(peers: &[Peer], patience: Option<Duration>) -> (Client, Arc<Script>) {
    let script = Arc::new(Script(peers.to_vec(), AtomicUsize::new(0)));
    (Client::new(script.clone(), "there", patience), script)
}

async fn forget(client: &Client) -> Result<bool, Error> {
    client.forget(PartitionId::new("journal", 0)).await
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_never_sent_is_not_done() {
    for (peer, why) in [(Peer::Absent, "refused"), (Peer::Mute, ""), (Peer::WebServer, "another protocol")] {
        let (client, script) = client(&[peer], Some(PATIENCE));
        let began = Instant::now();
        let error = forget(&client).await.unwrap_err();
        assert!(matches!(&error, Error::Unreachable { cause, .. } if cause.contains(why)), "{error}");
        assert_eq!(began.elapsed(), PATIENCE);
        assert!(script.1.load(Ordering::Relaxed) < 15, "it must back off");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_sent_is_unknown_and_a_read_is_not() {
    for peers in [&[Peer::Frozen][..], &[Peer::Crashing], &[Peer::Crashing, Peer::Absent]] {
        let (client, _) = client(peers, Some(PATIENCE));
        let began = Instant::now();
        assert!(matches!(forget(&client).await, Err(Error::Unknown { .. })));
        assert_eq!(began.elapsed(), PATIENCE);
        assert!(matches!(client.streams().await, Err(Error::Unreachable { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_broker_that_beats_costs_no_patience() {
    let (client, script) = client(&[Peer::Slow], Some(PATIENCE));
    assert_eq!(forget(&client).await, Ok(true));
    assert_eq!(script.1.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn endless_patience_outlasts_every_peer() {
    let (client, _) =
        client(&[Peer::Absent, Peer::Mute, Peer::WebServer, Peer::Frozen, Peer::Crashing, Peer::Slow], None);
    assert_eq!(tokio::spawn(async move { forget(&client).await }).await.unwrap(), Ok(true));
}
