//! `--drain`: marking the end of the inputs, waiting for every shard to pass it, and saying how it went.

use std::collections::BTreeMap;

use stylus::drain;
use stylus::journal::Entry;
use stylus::reject::{Counts, Reason};

use crate::connect::{self, Link};
use crate::monitor::table;
use crate::project::Project;

pub(super) async fn run(project: &Project, log: &Link) -> anyhow::Result<()> {
    let pipeline = project.pipeline()?;
    let copies = pipeline.file.sources.iter().map(|source| Ok((source, connect::copies(project, source, log)?)));
    let copies = copies.collect::<anyhow::Result<Vec<_>>>()?;
    let ends = async {
        let mut ends = BTreeMap::new();
        for (source, logs) in &copies {
            ends.insert(source.stream.name.clone(), connect::ends(source, logs).await?);
        }
        Ok(ends)
    };
    let number = drain::mark_at(log.as_ref(), &pipeline.drains(), ends).await?;
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        log.create_journal(node.journal()).await?;
        stylus::rescale::wait(log.as_ref(), node).await?;
        for shard in 0..node.shards {
            drain::passed(log.as_ref(), &node.journal_of(shard), &node.pipeline, number).await?;
        }
    }
    Ok(())
}

/// Prints each stream's records and each node's rejects, over all runs on this log.
pub(super) async fn summarise(project: &Project, log: &Link) -> anyhow::Result<()> {
    let pipeline = project.pipeline()?;
    let (mut rows, mut example) = (Vec::new(), None);
    for source in &pipeline.file.sources {
        let copies = connect::copies(project, source, log)?;
        let records: u64 = connect::ends(source, &copies).await?.iter().map(|end| end.0).sum();
        let has_gaps = copies.iter().any(|log| log.has_gaps());
        rows.push([source.name.clone(), format!("{}{records}", if has_gaps { "up to " } else { "" }), String::new()]);
    }
    for node in pipeline.nodes.iter().map(|planned| &planned.node) {
        let (mut rejects, mut records) = (Counts::default(), 0);
        // Shards that a rescale has retired count too.
        for shard in 0..log.stream(&node.journal().name).await?.config.partitions {
            let entry = Entry::last(log.as_ref(), &node.journal_of(shard)).await?.unwrap_or_default();
            Reason::ALL.into_iter().for_each(|reason| rejects.add(reason, entry.rejects.get(reason)));
            records += entry.marks.get(&node.stream).and_then(|mark| mark.ends.get(&shard)).map_or(0, |end| end.0);
        }
        if rejects != Counts::default() {
            example.get_or_insert(&node.name);
        }
        rows.push([node.name.clone(), records.to_string(), table::rejects(&rejects)]);
    }
    let mut summary = table::render(["STREAM", "RECORDS", "REJECTS"], rows.into_iter());
    summary.extend(example.map(|node| format!("`stylus consume {node}.rejects` shows a node's rejects, and why.\n")));
    // Standard output may be an --output.
    crate::logging::tell(&summary);
    Ok(())
}
