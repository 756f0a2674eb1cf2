//! A shard's supervisor. The shard is a future: dropping it is a crash, and not polling it is a pause.

use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use prometheus::Registry;
use stylus::budget::Budget;
use stylus::checkpoint::Store;
use stylus::shard::{Metrics, Shard};
use stylus::workers::Workers;
use stylus::{Error, Result};
use stylus_pipelines::Pipeline;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::network::Route;
use crate::check::{Finding, Kind};
use crate::fault::Fault;
use crate::world::World;

const FAULTS: &[(Fault, u32)] =
    &[(Fault::ShardCrash, 10), (Fault::LostFolder, 8), (Fault::Zombie, 8), (Fault::ShardStop, 3)];
/// So that faults strike recovery too, which is over sooner than the usual wait for one.
const FAULTS_AT_START: &[(Fault, u32)] = &[(Fault::ShardCrash, 60), (Fault::Zombie, 30)];
/// How long a shard has to stop, as under `stylus node`.
const GRACE: Duration = Duration::from_secs(20);

/// The two machines that can run one shard.
pub struct Site {
    world: Arc<World>,
    pipeline: Arc<Pipeline>,
    /// The node's place in the pipeline, and the shard's number.
    id: (usize, u32),
    route: Route,
    store: Store,
    /// One on each machine. The first is where the shard runs now.
    folders: [PathBuf; 2],
    /// Each zombie holds a clone.
    zombies: Arc<()>,
}

/// One process.
struct Life {
    world: Arc<World>,
    name: Arc<str>,
    run: BoxFuture<'static, Result<()>>,
    stop: Option<oneshot::Sender<()>>,
    registry: Registry,
    had_no_folder: bool,
}

impl Site {
    pub fn new(
        world: &Arc<World>,
        pipeline: &Arc<Pipeline>,
        id: (usize, u32),
        route: Route,
        store: &Store,
        root: &Path,
    ) -> Self {
        let folders = ["a", "b"].map(|machine| root.join(format!("{}-{machine}", route.name)));
        let (world, pipeline, store) = (world.clone(), pipeline.clone(), store.clone());
        Self { world, pipeline, id, route, store, folders, zombies: Arc::default() }
    }

    pub async fn supervise(mut self) -> Result<(), Finding> {
        let (world, name) = (self.world.clone(), self.route.name.clone());
        loop {
            let has_rival = Arc::strong_count(&self.zombies) > 1;
            let mut life = self.start()?;
            let ended = match life.until_fault().await {
                Ok(ended) => Some(ended),
                Err(fault) => {
                    world.fire(fault, &name);
                    self.strike(life, fault).await
                }
            };
            match ended {
                // A zombie may have fenced it and run on, and then the log may rightly lack what it wants.
                Some(Err(Error::Refused(_))) if has_rival => {}
                Some(Err(error)) => Finding::unless_passing(error).map_err(|finding| finding.within(&name))?,
                Some(Ok(())) | None => {}
            }
            world.pause(0..=100).await;
        }
    }

    /// Returns how the shard ended, if it did so by itself.
    async fn strike(&mut self, mut life: Life, fault: Fault) -> Option<Result<()>> {
        if self.world.roll(&[(Fault::Move, 200)]).is_some() {
            self.world.fire(Fault::Move, &self.route.name);
            self.folders.reverse();
        }
        match fault {
            Fault::ShardStop => {
                life.stop.take();
                return timeout(GRACE, &mut life.run).await.ok();
            }
            Fault::Zombie => drop(tokio::spawn(life.haunt(self.zombies.clone()))),
            Fault::LostFolder => {
                drop(life);
                self.folders.iter().filter(|it| it.exists()).for_each(|it| std::fs::remove_dir_all(it).unwrap());
            }
            _ => drop(life),
        }
        None
    }

    fn start(&self) -> Result<Life, Finding> {
        let (world, (node, number)) = (&self.world, self.id);
        let (planned, registry) = (&self.pipeline.nodes[node], Registry::new());
        let shard = Shard {
            node: Arc::new(planned.node.clone()),
            number,
            log: Arc::new(self.route.client(None)),
            store: self.store.clone(),
            folder: self.folders[0].clone(),
            checkpoint_every: world.millis(50..=1500),
            upload_every: world.millis(0..=500),
            // The smallest takes two records in a step, and spills its state at nearly every one.
            budget: Budget::new(world.pick(&[8 << 10, 64 << 10, 1 << 20, Budget::LEAST_BYTES])),
            clock: world.clock(),
            workers: Workers::Yielding,
            metrics: Metrics::register(&registry, &planned.node, number)?,
        };
        world.note(format_args!("{}: starts with {:?}", self.route.name, shard.budget));
        let (stop, stopped) = oneshot::channel();
        let had_no_folder = !shard.folder.exists();
        let run = shard.run(planned.processor()?, stopped.map(drop)).boxed();
        Ok(Life { world: world.clone(), name: self.route.name.clone(), run, stop: Some(stop), registry, had_no_folder })
    }
}

impl Life {
    /// Runs until it ends, or until the await at which a fault is to strike.
    async fn until_fault(&mut self) -> Result<Result<()>, Fault> {
        let fault = match self.world.roll(FAULTS_AT_START) {
            Some(fault) => fault,
            None => tokio::select! {
                biased;
                ended = &mut self.run => return Ok(ended),
                fault = self.world.next_fault(FAULTS) => fault,
            },
        };
        // By time alone, a fault would nearly always find the shard at rest.
        let mut polls = self.world.draw(0..=40);
        poll_fn(|context| {
            let polled = self.run.poll_unpin(context);
            if polled.is_pending() && polls == 0 && self.world.is_stormy() {
                return Poll::Ready(Err(fault));
            }
            polls = polls.saturating_sub(1);
            polled.map(Ok)
        })
        .await
    }

    /// Stands still, and then runs on beside its successor. It may end in any way: only what it writes matters.
    async fn haunt(mut self, _zombie: Arc<()>) {
        self.world.pause(0..=self.world.pick(&[200, 1000])).await;
        self.world.note(format_args!("{}: a zombie wakes", self.name));
        if let Err(Error::Log(stylus_client::Error::Fenced { .. })) = (&mut self.run).await {
            self.world.fire(Fault::FencedZombie, &self.name);
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let families = self.registry.gather();
        let metric = |name| &families.iter().find(|family| family.name() == name).unwrap().get_metric()[0];
        if metric("stylus_differing_steps_total").get_counter().get_value() > 0.0 {
            self.world.report(Kind::DifferingStep.because("a repeated step gave other output").within(&self.name));
        }
        if self.had_no_folder && metric("stylus_restored_step").get_gauge().get_value() > 0.0 {
            self.world.fire(Fault::Download, &self.name);
        }
    }
}
