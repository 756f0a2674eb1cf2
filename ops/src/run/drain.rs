//! `--drain`: marking the end of the inputs, waiting for every shard to pass it, and saying how it went.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use stylus::drain::{self, DrainNumber};
use stylus::journal::Entry;
use stylus::log;
use stylus::node::Node;
use stylus::reject::{Counts, Reason};
use stylus_client::Client;
use stylus_client::protocol::Fetch;
use stylus_pipelines::Pipeline;

use crate::connect;
use crate::monitor::table;

const LONG_POLL: Duration = Duration::from_secs(20);

pub(super) async fn run(pipeline: &Pipeline, log: &Client) -> anyhow::Result<()> {
    let ends = async {
        let mut ends = BTreeMap::new();
        for source in &pipeline.file.sources {
            ends.insert(source.stream.name.clone(), connect::ends(source, log).await?);
        }
        Ok(ends)
    };
    let number = drain::mark_at(log, &pipeline.drains(), ends).await?;
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        log.create(node.journal()).await?;
        for shard in 0..node.shards {
            wait(log, node, shard, number).await?;
        }
    }
    Ok(())
}

async fn wait(log: &Client, node: &Node, shard: u32, number: DrainNumber) -> anyhow::Result<()> {
    let journal = node.journal_of(shard);
    loop {
        let extent = log::extent(log, &journal).await?;
        let last = log::last_readable(log, &journal, extent).await?.map(|value| Entry::decode(&value)).transpose()?;
        if last.is_some_and(|entry| entry.pipeline == node.pipeline && entry.drained(&node.stream) >= number) {
            return Ok(());
        }
        log.fetch(Fetch { from: journal.clone(), offset: extent.end, max_bytes: 1, wait: LONG_POLL }).await?;
    }
}

/// Prints each stream's records and each node's rejects, over all runs on this log.
pub(super) async fn summarise(pipeline: &Pipeline, log: &Client) -> anyhow::Result<()> {
    let records = async |stream: &str| {
        let records: u64 = log.stream(stream).await?.partitions.iter().map(|extent| extent.end.0).sum();
        anyhow::Ok(records.to_string())
    };
    let (mut rows, mut example) = (Vec::new(), None);
    for source in &pipeline.file.sources {
        let records: u64 = connect::ends(source, log).await?.iter().map(|end| end.0).sum();
        rows.push([source.name.clone(), records.to_string(), String::new()]);
    }
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        let mut rejects = Counts::default();
        for shard in 0..node.shards {
            let entry = Entry::last(log, &node.journal_of(shard)).await?.unwrap_or_default();
            Reason::ALL.into_iter().for_each(|reason| rejects.add(reason, entry.rejects.get(reason)));
        }
        if rejects != Counts::default() {
            example.get_or_insert(&node.name);
        }
        rows.push([node.name.clone(), records(&node.stream).await?, table::rejects(&rejects)]);
    }
    let mut summary = table::render(["STREAM", "RECORDS", "REJECTS"], rows.into_iter());
    summary.extend(example.map(|node| format!("`stylus consume {node}.rejects` shows a node's rejects, and why.\n")));
    // Standard output may be an --output.
    Ok(std::io::stderr().write_all(summary.as_bytes())?)
}
