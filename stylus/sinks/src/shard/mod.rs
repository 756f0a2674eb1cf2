//! One shard of a sink, running.

mod feed;
mod goal;
mod layout;
mod rescale;
mod session;
mod standing;

use std::time::Duration;

use futures::FutureExt;
pub use rescale::Rescale;
use session::End;
use standing::Standing;
use stylus::shard::Shard;
use stylus::shard::claimed::Claimed;
use stylus::{Error, Result};
use stylus_client::Error::{Expired, Lost, Refused};

use crate::context::Stop;
use crate::{Context, Sink};

/// How long a shard that has been told to stop has to deliver the step under way.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// Delivers the shard's inputs until `stop` resolves. It blocks at times, so it should have a thread to itself.
pub async fn run(shard: Shard, sink: &dyn Sink, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let (stop, name) = (stop.boxed().shared(), shard.node.name.clone());
    tokio::select! {
        outcome = deliver(shard, sink, stop.clone()) => outcome.map_err(|error| with_advice(error, &name)),
        () = stop.then(|()| tokio::time::sleep(STOP_PATIENCE)) => {
            tracing::warn!("stopped in the middle of a step, which the next start will take up");
            Ok(())
        }
    }
}

async fn deliver(shard: Shard, sink: &dyn Sink, stop: Stop) -> Result<()> {
    let start = async {
        stylus::rescale::wait(shard.log.as_ref(), &shard.node).await?;
        // A copy that is going to refuse must not fence the one that runs.
        Claimed::check(&shard, false).await?;
        let standing = Standing::claim(&shard, false).await?;
        stylus::rescale::check_none_began(shard.log.as_ref(), &shard.node).await.map(|()| standing)
    };
    let mut standing = tokio::select! {
        biased;
        () = stop.clone() => return Ok(()),
        started = start => started?,
    };
    work(&mut standing, sink, stop, false).await
}

/// Opens the destination as often as it takes.
async fn work(standing: &mut Standing, sink: &dyn Sink, stop: Stop, is_closing: bool) -> Result<()> {
    let shard = standing.journal.shard().clone();
    let log = shard.log.id().await?;
    let (epoch, buffer_bytes) = (standing.journal.epoch(), standing.journal.buffer_bytes());
    let stream_numbers = standing.stream_numbers.clone();
    let context = Context { shard, log, epoch, stream_numbers, buffer_bytes, stop, failures: Default::default() };
    loop {
        let mut outcome = match session::run(&context, sink, standing, is_closing).await {
            Ok(End::Stale) => continue,
            outcome => outcome.map(drop),
        };
        if let Err(Error::Failed(fault)) = &outcome
            && !context.is_stopping()
        {
            outcome = context.wait_out(fault, Duration::ZERO).await;
            if outcome.is_ok() {
                continue;
            }
        }
        match outcome {
            Err(Error::Failed(fault)) => tracing::warn!("the rest will be delivered after the next start: {fault}"),
            other => other?,
        }
        return standing.journal.release().await;
    }
}

/// Lets a shard go on past records that the log no longer has. A running copy is fenced.
pub async fn reset(shard: Shard) -> Result<()> {
    Claimed::check(&shard, true).await?;
    Standing::claim(&shard, true).await?.accept_losses(&shard).await
}

fn with_advice(error: Error, sink: &str) -> Error {
    let refuse = |why| Error::Refused(format!("sink `{sink}` {why}. To accept the loss, run `stylus reset {sink}`"));
    match error {
        Error::Log(Expired { of, wanted, start }) => {
            refuse(format!("needs the offsets from {wanted} up to {start} of {of}, which retention has deleted"))
        }
        Error::Log(cause @ Lost { .. }) => refuse(format!("cannot go on exactly: {cause}")),
        Error::Log(Refused(why)) => Error::Refused(why),
        other => other,
    }
}
