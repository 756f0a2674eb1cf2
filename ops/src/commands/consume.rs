//! `stylus consume`.

use std::io::{self, Write};

use anyhow::Context;
use stylus::{Offset, log};
use stylus_client::protocol::{PartitionId, StreamConfig, StreamInfo};

use crate::cli::{self, Start};
use crate::connect;
use crate::connect::Link;
use crate::project::Project;
use crate::transfer::tail::Tail;

pub(crate) async fn run(project: &Project, options: cli::Consume) -> anyhow::Result<()> {
    let declared = project.pipeline.as_ref().map(|_| project.stream(&options.stream)).transpose()?;
    let outcome = if options.follow {
        // Opening the log here would keep a broker from ever starting.
        let home = connect::service(project).await?;
        consume(connect::of_stream(project, &options.stream, &home, false)?, declared, &options).await
    } else {
        connect::with_stream(project, &options.stream, async |log| consume(log, declared, &options).await).await
    };
    // The reader has had enough, as `head` does.
    let is_closed =
        |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
    outcome.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })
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
    let print = |lines: Vec<u8>| {
        let mut out = io::stdout().lock();
        out.write_all(&lines).and_then(|()| out.flush()).context("cannot print")
    };
    while let Some(lines) = tail.read_before(&stream).await? {
        print(lines)?;
    }
    if !options.follow {
        return Ok(());
    }
    loop {
        print(tail.wait().await?)?;
    }
}

async fn offsets(log: &Link, stream: &StreamInfo, from: Start) -> anyhow::Result<Vec<Offset>> {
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
