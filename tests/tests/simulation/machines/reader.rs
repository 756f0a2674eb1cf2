//! A live reader of the source and of every result. It tells the ledger of each record as soon as it sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stylus::Offset;
use stylus_client::Client;
use stylus_client::protocol::{Fetch, PartitionId, Position, Reader, Report, Retention, StreamConfig, Upload};

use super::network::Route;
use crate::check::{self, Finding, Ledger};
use crate::world::World;

const NAME: &str = "reader";

/// Registers through `direct`, and then reads over `route`.
pub async fn start(world: &Arc<World>, direct: &Client, route: Route, ledger: &Arc<Ledger>) -> Result<(), Finding> {
    let (journal, partitions) = (PartitionId::new(NAME, 0), ledger.partitions());
    direct
        .create(StreamConfig { name: NAME.into(), partitions: 1, retention: Retention::default(), owned: true })
        .await?;
    let (pipeline, node, needs) = (NAME.into(), NAME.into(), partitions.clone());
    direct.register(Reader { journal: journal.clone(), pipeline, node, reads: Vec::new(), needs }).await?;
    let epoch = direct.claim(journal.clone()).await?.epoch;

    let (log, positions) = (route.client(None), Arc::new(Mutex::new(BTreeMap::new())));
    // Rejects are left to the audits. Retention spares them, as no report names them.
    for of in partitions.into_iter().filter(|of| !of.stream.ends_with(".rejects")) {
        world.spawn(follow(world.clone(), log.clone(), of, ledger.clone(), positions.clone()));
    }
    let reporter = world.clone();
    world.spawn(async move {
        loop {
            reporter.pause(100..=600).await;
            let holds = positions.lock().clone().into_iter().map(|(of, offset)| Position { of, offset }).collect();
            let upload = Some(Upload { time: reporter.now(), holds });
            let report = Report { journal: journal.clone(), epoch, checkpointed: None, upload };
            check::persist(&reporter, || log.report(report.clone())).await?;
        }
    });
    Ok(())
}

async fn follow(
    world: Arc<World>,
    log: Client,
    of: PartitionId,
    ledger: Arc<Ledger>,
    positions: Arc<Mutex<BTreeMap<PartitionId, Offset>>>,
) -> Result<(), Finding> {
    let mut offset = Offset(0);
    loop {
        let max_bytes = world.pick(&[1, 1 << 20]);
        let fetch = Fetch { from: of.clone(), offset, max_bytes, wait: Duration::from_secs(20) };
        for batch in check::persist(&world, || log.fetch(fetch.clone())).await?.batches {
            ledger.see(&of, &batch)?;
            offset = batch.end();
        }
        positions.lock().insert(of.clone(), offset);
    }
}
