//! A shard's signs of life. They carry its own figures to the log, so that whoever can reach that can show them.

use std::time::Duration;

use stylus::shard::Shard;
use stylus_client::vitals::Pulse;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::connect::Link;

/// A shard is down once it has missed this many.
const MISSED: u32 = 5;

/// The silence after which a shard is down.
pub(super) fn patience(log: &Link) -> Duration {
    log.pulse_every().1 * MISSED
}

/// Sends them until the result is dropped. It is a task of its own, as a sink can hold up the command's thread.
pub(crate) fn start(shard: &Shard, log: &Link) -> JoinSet<()> {
    measure(shard);
    let mut task = JoinSet::new();
    task.spawn(send(shard.clone(), log.clone()));
    task
}

async fn send(shard: Shard, log: Link) {
    let (least, most) = log.pulse_every();
    let (mut sent, mut due) = (None, Instant::now());
    loop {
        let is_due = Instant::now() >= due;
        if is_due {
            measure(&shard);
            due = Instant::now() + most.saturating_sub(least / 2);
        }
        let figures = shard.metrics.figures();
        if let (true, Ok(bytes)) = (is_due || sent.as_ref() != Some(&figures), figures.encode()) {
            let pulse =
                Pulse { journal: shard.node.journal_of(shard.number), epoch: figures.epoch, figures: bytes.into() };
            // The shard's own calls tell of a log that is away.
            if let Err(error) = log.pulse(pulse).await {
                tracing::debug!("a pulse was not sent: {error}");
            }
            sent = Some(figures);
        }
        tokio::time::sleep(least).await;
    }
}

fn measure(shard: &Shard) {
    shard.metrics.uses(resident_bytes(), stylus_broker::disk::space_at(&shard.folder));
}

/// The memory of this process.
pub(super) fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    Some(kib.parse::<u64>().ok()? << 10)
}
