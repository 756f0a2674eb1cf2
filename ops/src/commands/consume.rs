//! `stylus consume`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use stylus::{Offset, log};
use stylus_client::protocol::{PartitionId, StreamConfig, StreamInfo};
use tokio::io::Interest;
use tokio::net::unix::pipe;

use crate::cli::{self, Start};
use crate::connect;
use crate::connect::Link;
use crate::project::Project;
use crate::transfer::print::{Printer, unless_closed};
use crate::transfer::tail::Tail;

pub(crate) async fn run(project: &Project, options: cli::Consume) -> anyhow::Result<()> {
    let declared = project.pipeline.as_ref().map(|_| project.stream(&options.stream)).transpose()?;
    let outcome = if options.follow {
        let follow = async {
            // Opening the log here would keep a broker from ever starting.
            let home = connect::service(project).await?;
            consume(connect::of_stream(project, &options.stream, &home, false)?, declared, &options).await
        };
        tokio::select! {
            outcome = follow => outcome,
            Some(()) = pipe_closed() => Ok(()),
        }
    } else {
        connect::with_stream(project, &options.stream, async |log| consume(log, declared, &options).await).await
    };
    outcome.or_else(unless_closed)
}

async fn consume(log: Link, declared: Option<StreamConfig>, options: &cli::Consume) -> anyhow::Result<()> {
    let stream = match declared {
        None => log.stream(&options.stream).await?,
        Some(declared) => match log::find(log.as_ref(), &declared.name).await? {
            Some(stream) => stream,
            None if options.follow => log.create(declared).await?,
            None => return Ok(()),
        },
    };
    let offsets = offsets(&log, &stream, options.from).await?;
    let mut tail = Tail::new(log, stream.config.name.clone(), offsets);
    let mut printer = Printer::new(options.json, options.table);
    while let Some(lines) = tail.read_before(&stream).await? {
        printer.print(lines)?;
    }
    if !options.follow {
        return Ok(());
    }
    loop {
        printer.print(tail.wait().await?)?;
    }
}

/// Resolves when standard output has no more readers, which a follower of a quiet stream would not learn by
/// writing. None if it is not a pipe.
async fn pipe_closed() -> Option<()> {
    let out = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
    out.metadata().ok().filter(|kind| kind.file_type().is_fifo())?;
    // It is never written through, so it can stay blocking.
    let pipe = pipe::Sender::from_file_unchecked(out).ok()?;
    while !pipe.ready(Interest::ERROR).await.ok()?.is_error() {}
    Some(())
}

pub(crate) async fn offsets(log: &Link, stream: &StreamInfo, from: Start) -> anyhow::Result<Vec<Offset>> {
    let mut offsets = Vec::new();
    for (partition, extent) in (0..).zip(&stream.partitions) {
        offsets.push(match from {
            Start::Oldest => extent.start,
            Start::End => extent.end,
            Start::Offset(offset) => offset,
            Start::Time(time) => log.offset_at(PartitionId::new(&stream.config.name, partition), time).await?,
        });
    }
    Ok(offsets)
}
