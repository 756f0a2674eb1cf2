//! One seed: start everything, let the storm pass, drain, and check.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures::future::try_join_all;
use stylus::drain;
use stylus::journal::Entry;
use stylus_client::Client;
use stylus_client::protocol::StreamConfig;
use stylus_pipelines::Pipeline;
use tokio::time::{sleep, timeout};

use crate::check::{self, Finding, Kind, Ledger};
use crate::fault::{Fault, Sabotage};
use crate::lockstep;
use crate::machines::broker::Host;
use crate::machines::network::Route;
use crate::machines::shard::Site;
use crate::machines::store::FaultyStore;
use crate::machines::{producer, reader};
use crate::pipeline::Shape;
use crate::world::World;

/// On the simulated clock. Several times the longest time-out or stall.
const DEADLINE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
pub struct Setup {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    /// Whether the trace is printed, and the product's own log with it.
    pub prints: bool,
}

impl Setup {
    pub fn of(seed: u64) -> Self {
        Self { seed, sabotage: None, prints: false }
    }
}

pub struct Outcome {
    pub trace: u64,
    pub fired: BTreeMap<Fault, u64>,
    pub finding: Option<Finding>,
}

thread_local! {
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Tokio swallows the panic of a task, and a retry could then hide it.
fn watch_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            print(panic);
        }));
    });
}

pub fn run(setup: Setup) -> Outcome {
    watch_for_panics();
    let _log =
        setup.prints.then(|| tracing::subscriber::set_default(tracing_subscriber::fmt().without_time().finish()));
    // The client draws the tokens of its claims from this.
    fastrand::seed(setup.seed);
    // RocksDB needs real files, and in memory their fsyncs cost nothing.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (world, trace) = lockstep::block_on(async {
        let world = World::new(setup);
        let late = |_| Err(Kind::Stuck.because("the pipeline has not drained, long after the last fault"));
        tokio::select! {
            biased;
            () = world.has_finding() => {}
            played = timeout(DEADLINE, play(&world, folder.path())) => {
                played.unwrap_or_else(late).unwrap_or_else(|finding| world.report(finding));
            }
        }
        (world.clone(), world.trace())
    });
    let finding = PANIC.take().map(|panic| Kind::Panic.because(panic)).or(world.finding());
    Outcome { trace, fired: world.fired(), finding }
}

async fn play(world: &Arc<World>, folder: &Path) -> Result<(), Finding> {
    let shape = Shape::draw(world);
    world.note(format_args!("{shape:?}"));
    let pipeline = shape.plan();
    let ledger = Arc::new(Ledger::new(&pipeline));
    let host = Host::start(world, &ledger).await?;
    let address = host.address();
    let route = |name: &str| Route::new(world, &address, name);

    // As `stylus broker` does, so that retention spares the input of a shard that has yet to start.
    let log = address.direct().await;
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        try_join_all(node.journals().into_iter().chain(node.streams()).map(|stream| log.create(stream))).await?;
        try_join_all((0..node.shards).map(|shard| log.register(node.reader(shard)))).await?;
    }
    reader::start(world, &log, route("reader"), &ledger).await?;
    world.spawn(host.run());

    let store = FaultyStore::open(world);
    for (index, planned) in pipeline.nodes.iter().enumerate() {
        for number in 0..planned.node.shards {
            let route = route(&format!("{}-{number}", planned.node.name));
            world.spawn(Site::new(world, &pipeline, (index, number), route, &store, folder).supervise());
        }
    }
    let producers = (0..2).map(|id| producer::run(world, id, route(&format!("producer-{id}")), shape, &ledger));
    // They end once the storm is over and all that they sent is acknowledged.
    try_join_all(producers).await?;

    drain_all(world, &pipeline, &route("drain").client(None)).await?;
    ledger.audit(&address.direct().await).await?;
    check::results(shape, &ledger.history())
}

async fn drain_all(world: &World, pipeline: &Pipeline, log: &Client) -> Result<(), Finding> {
    let sources: Vec<StreamConfig> = pipeline.file.sources.iter().map(|source| source.stream.clone()).collect();
    let drains = pipeline.drains();
    let number = check::persist(world, || drain::mark(log, &drains, &sources)).await?;
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        for journal in (0..node.shards).map(|shard| node.journal_of(shard)) {
            while check::persist(world, || Entry::last(log, &journal)).await?.unwrap_or_default().drained(&node.stream)
                < number
            {
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
    Ok(())
}
