//! The network: a relay between each client and the broker, which passes frames on, or fails to.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use stylus_client::frame::{self, Frame};
use stylus_client::message::{Request, Response};
use stylus_client::network::{Network, Socket};
use stylus_client::protocol::Guard;
use stylus_client::{Client, Epoch};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::broker::Address;
use super::disk::Mount;
use crate::fault::{Fault, Sabotage};
use crate::world::World;

const REQUEST_FAULTS: &[(Fault, u32)] =
    &[(Fault::LostRequest, 4), (Fault::DelayedRequest, 10), (Fault::RepeatedRequest, 10), (Fault::StrayRequest, 5)];
const ANSWER_FAULTS: &[(Fault, u32)] =
    &[(Fault::LostAnswer, 5), (Fault::DelayedAnswer, 10), (Fault::RepeatedAnswer, 10)];
/// For each connection. It is rare, as a client takes longer than a storm to notice.
const SILENCE: &[(Fault, u32)] = &[(Fault::Silence, 5)];
const PIPE_BYTES: usize = 1 << 20;
const PREFIX_BYTES: usize = 20;

/// The way from one producer, reader or shard to the broker.
#[derive(Clone)]
pub struct Route {
    world: Arc<World>,
    address: Address,
    pub name: Arc<str>,
    /// The longest that a frame takes when nothing is wrong.
    latency_millis: u64,
    /// The newest that was granted over this route. Only sabotage keeps track.
    epoch: Arc<AtomicU64>,
}

/// A frame as it travels.
#[derive(Clone)]
struct Raw(Vec<u8>);

impl Route {
    pub fn new(world: &Arc<World>, address: &Address, name: &str) -> Self {
        let (address, latency_millis) = (address.clone(), world.pick(&[0, 1, 6]));
        Self { world: world.clone(), address, name: name.into(), latency_millis, epoch: Arc::default() }
    }

    pub fn client(&self, patience: Option<Duration>) -> Client {
        Client::new(Arc::new(self.clone()), "the broker", patience)
    }

    async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let network = self.address.0.lock().as_ref().map(|listener| listener.broker.network());
        network.ok_or(ErrorKind::ConnectionRefused)?.connect("").await
    }

    /// Ends, and so cuts the connection, when either direction does.
    async fn relay(self, client: impl Socket, mount: Mount) -> io::Result<()> {
        let (from_client, to_client) = tokio::io::split(client);
        let (from_broker, to_broker) = tokio::io::split(self.dial().await?);
        let silence = async {
            let Some(fault) = self.world.roll(SILENCE) else { return std::future::pending().await };
            self.world.pause(0..=500).await;
            self.world.fire(fault, &self.name);
        };
        let mut requests = std::pin::pin!(self.requests(from_client, to_broker));
        let mut answers = std::pin::pin!(self.answers(from_broker, to_client, &mount));
        tokio::select! {
            biased;
            ended = &mut requests => ended,
            ended = &mut answers => ended,
            () = silence => std::future::pending().await,
        }
    }

    async fn requests(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let hello = Raw::read(&mut from).await?;
        to.write_all(&hello.0).await?;
        loop {
            let mut raw = Raw::read(&mut from).await?;
            let fault = self.travel(REQUEST_FAULTS).await;
            if self.world.is_sabotaged(Sabotage::NoEpochCheck) {
                raw = self.with_newest_epoch(raw).await?;
            }
            self.world.note_bytes(&raw.0, || format!("{} asks {}: {:?}", self.name, raw.id(), raw.request()));
            if fault == Some(Fault::StrayRequest) {
                tokio::spawn(self.clone().stray([hello, raw]));
                return Ok(());
            }
            self.deliver(&raw, fault, &mut to).await?;
        }
    }

    async fn answers(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        mount: &Mount,
    ) -> io::Result<()> {
        loop {
            let raw = Raw::read(&mut from).await?;
            if mount.is_dead() {
                return Ok(());
            }
            if self.world.is_sabotaged(Sabotage::NoEpochCheck)
                && let Response::Claim(claim) = raw.response()
            {
                self.epoch.fetch_max(claim.epoch.0, Ordering::Relaxed);
            }
            let fault = self.travel(ANSWER_FAULTS).await;
            self.world.note_bytes(&raw.0, || format!("{} hears {}: {:?}", self.name, raw.id(), raw.response()));
            self.deliver(&raw, fault, &mut to).await?;
        }
    }

    async fn travel(&self, faults: &[(Fault, u32)]) -> Option<Fault> {
        let fault = self.world.roll(faults).inspect(|fault| self.world.fire(*fault, &self.name));
        let is_delayed = matches!(fault, Some(Fault::DelayedRequest | Fault::DelayedAnswer));
        self.world.pause(if is_delayed { 10..=300 } else { 0..=self.latency_millis }).await;
        fault
    }

    async fn deliver(&self, raw: &Raw, fault: Option<Fault>, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        match fault {
            Some(Fault::LostRequest | Fault::LostAnswer) => {
                let arrived = self.world.draw(0..=raw.0.len() as u64 - 1) as usize;
                to.write_all(&raw.0[..arrived]).await?;
                Err(ErrorKind::ConnectionReset.into())
            }
            Some(Fault::RepeatedRequest | Fault::RepeatedAnswer) => to.write_all(&raw.0.repeat(2)).await,
            _ => to.write_all(&raw.0).await,
        }
    }

    /// Delivers frames late, on a connection that nobody reads, perhaps to a later broker.
    async fn stray(self, frames: [Raw; 2]) -> io::Result<()> {
        self.world.pause(0..=700).await;
        let mut socket = self.dial().await?;
        self.world.note(format_args!("{}: stray request {} arrives", self.name, frames[1].id()));
        socket.write_all(&frames.map(|raw| raw.0).concat()).await?;
        self.world.pause(1..=1).await;
        Ok(())
    }

    async fn with_newest_epoch(&self, raw: Raw) -> io::Result<Raw> {
        let mut request = raw.request();
        let Request::Commit { guard: Guard::Journal { epoch, .. }, .. } = &mut request else { return Ok(raw) };
        *epoch = Epoch(self.epoch.load(Ordering::Relaxed));
        let (frame, mut bytes) = (Frame::new(raw.id(), &request, vec![raw.parts().1.to_vec().into()])?, Vec::new());
        frame::write(&mut bytes, [&frame], Duration::MAX).await?;
        Ok(Raw(bytes))
    }
}

#[async_trait]
impl Network for Route {
    async fn connect(&self, _address: &str) -> io::Result<Box<dyn Socket>> {
        let mut listener = self.address.0.lock();
        let listener = listener.as_mut().ok_or(ErrorKind::ConnectionRefused)?;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let relay = self.clone().relay(far, listener.mount.clone());
        listener.connections.spawn(async { drop(relay.await) });
        Ok(Box::new(near))
    }
}

impl Raw {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut raw = Self(vec![0; PREFIX_BYTES]);
        from.read_exact(&mut raw.0).await?;
        raw.0.resize(PREFIX_BYTES + raw.size_at(4) + raw.size_at(8), 0);
        from.read_exact(&mut raw.0[PREFIX_BYTES..]).await?;
        Ok(raw)
    }

    fn size_at(&self, at: usize) -> usize {
        u32::from_be_bytes(*self.0[at..].first_chunk().unwrap()) as usize
    }

    fn id(&self) -> u64 {
        u64::from_be_bytes(*self.0[12..].first_chunk().unwrap())
    }

    /// The header and the body.
    fn parts(&self) -> (&[u8], &[u8]) {
        self.0[PREFIX_BYTES..].split_at(self.size_at(4))
    }

    fn request(&self) -> Request {
        frame::decode(self.parts().0).unwrap()
    }

    fn response(&self) -> Response {
        frame::decode(self.parts().0).unwrap()
    }
}
