//! The broker's machine: it runs the broker, breaks it, and starts it again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stylus::LogId;
use stylus_broker::disk::Memory;
use stylus_broker::{Blocking, Broker, Error, Options};
use stylus_client::Client;
use tokio::task::JoinSet;

use super::disk::Mount;
use crate::check::{Finding, Kind, Ledger};
use crate::fault::Fault;
use crate::world::World;

const FAULTS: &[(Fault, u32)] =
    &[(Fault::PowerCut, 25), (Fault::BrokerKill, 8), (Fault::FailedWrite, 8), (Fault::FailedSync, 12)];
const FAULTS_IN_RECOVERY: &[(Fault, u32)] =
    &[(Fault::PowerCut, 150), (Fault::BrokerKill, 60), (Fault::FailedWrite, 40), (Fault::FailedSync, 40)];

/// Where the broker listens, while it does.
#[derive(Clone, Default)]
pub struct Address(pub(super) Arc<Mutex<Option<Listener>>>);

pub(super) struct Listener {
    pub broker: Broker,
    pub mount: Mount,
    /// They end with the process.
    pub connections: JoinSet<()>,
}

impl Address {
    /// A client that no fault of the network reaches.
    pub async fn direct(&self) -> Client {
        loop {
            if let Some(listener) = &*self.0.lock() {
                return direct(&listener.broker);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

fn direct(broker: &Broker) -> Client {
    Client::new(broker.network(), "the broker", None)
}

pub struct Host {
    world: Arc<World>,
    ledger: Arc<Ledger>,
    memory: Memory,
    address: Address,
}

impl Host {
    /// A machine with a running broker, which meets no fault before [`Host::run`].
    pub async fn start(world: &Arc<World>, ledger: &Arc<Ledger>) -> Result<Self, Finding> {
        let host =
            Self { world: world.clone(), ledger: ledger.clone(), memory: Memory::new(), address: Address::default() };
        let mount = Mount::new(world, &host.memory);
        host.listen(host.open(&mount).map_err(refusal)?, mount);
        Ok(host)
    }

    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub async fn run(mut self) -> Result<(), Finding> {
        loop {
            let mount = self.serve().await?;
            self.go_down(&mount).await;
            self.recover().await?;
        }
    }

    /// Until a fault ends the process.
    async fn serve(&self) -> Result<Mount, Finding> {
        let (broker, mount) = self.address.0.lock().as_ref().map(|it| (it.broker.clone(), it.mount.clone())).unwrap();
        let trap = async {
            mount.set_trap(self.world.next_fault(FAULTS).await);
            mount.died().await;
        };
        tokio::select! {
            biased;
            () = mount.died() => {}
            error = broker.failed() => {
                mount.sprung().ok_or_else(|| refusal(error))?;
                // It goes on answering until it is stopped.
                self.world.pause(0..=50).await;
            }
            () = trap => {}
        }
        self.address.0.lock().take();
        broker.close().await;
        Ok(mount)
    }

    async fn go_down(&mut self, mount: &Mount) {
        let (world, fault) = (&self.world, mount.sprung());
        fault.into_iter().filter(|fault| *fault != Fault::PowerCut).for_each(|fault| world.fire(fault, "broker"));
        if fault == Some(Fault::PowerCut) || world.roll(&[(Fault::PowerCut, 150)]).is_some() {
            world.fire(Fault::PowerCut, "broker");
            let before = self.memory.files();
            self.memory = self.memory.crash(world.draw(0..=u64::MAX));
            let after = self.memory.files();
            if before.keys().ne(after.keys()) {
                world.fire(Fault::LostName, "broker");
            }
            if before.iter().any(|(name, bytes)| after.get(name).is_some_and(|kept| kept != bytes)) {
                world.fire(Fault::LostWrite, "broker");
            }
        }
        world.pause(0..=100).await;
    }

    /// Starts the broker, and reads the whole log back before any client can write to it.
    async fn recover(&mut self) -> Result<(), Finding> {
        loop {
            let mount = Mount::new(&self.world, &self.memory);
            self.world.roll(FAULTS_IN_RECOVERY).into_iter().for_each(|fault| mount.set_trap(fault));
            match self.open(&mount) {
                Ok(broker) => {
                    self.ledger.audit(&direct(&broker)).await?;
                    self.listen(broker, mount);
                    return Ok(());
                }
                Err(Error::Failed { .. }) if mount.sprung().is_some() => {
                    self.world.fire(Fault::BrokenRecovery, "broker");
                    self.go_down(&mount).await;
                }
                Err(error) => return Err(refusal(error)),
            }
        }
    }

    /// The limits are small, so that a short run takes every path to the disk.
    fn open(&self, mount: &Mount) -> Result<Broker, Error> {
        let world = &self.world;
        let options = Options {
            segment_bytes: world.pick(&[1 << 10, 8 << 10, 1 << 20]),
            wal_bytes: world.pick(&[8 << 10, 32 << 10, 1 << 20]),
            direct_bytes: world.pick(&[0, 600, 1 << 20]),
            retention_interval: world.millis(50..=400),
            blocking: Blocking::Inline,
            log_id: Some(LogId(world.draw(0..=u64::MAX))),
            ..Options::default()
        };
        world.note(format_args!("broker: starts with {options:?}"));
        Broker::open(Arc::new(mount.clone()), world.clock(), options)
    }

    fn listen(&self, broker: Broker, mount: Mount) {
        *self.address.0.lock() = Some(Listener { broker, mount, connections: JoinSet::new() });
    }
}

fn refusal(error: Error) -> Finding {
    Kind::Damaged.because(format!("the broker stopped: {error}"))
}
