//! `/console/state`: the plan, joined to where the log says that each shard stands. Counts are totals, of which the
//! page takes differences.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use stylus::journal::Entry;
use stylus::log::{self, Expiry};
use stylus::node::{Input, Node, Origin};
use stylus_client::clock::{Clock, SystemClock};
use tokio::time::timeout;

use super::plan::{Plan, Stream, Vertex};
use super::{bottleneck, hold};
use crate::connect::Link;
use crate::monitor::shards::{self, ShardStatus};

/// If a broker that only holds sources is away, the rest is still worth showing.
const SOURCE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn read(plan: &Plan, home: &Link) -> anyhow::Result<Value> {
    let home_id = home.id().await?;
    let ids = join_all(plan.brokers.iter().map(|log| timeout(SOURCE_PATIENCE, log.id()))).await;
    let others = plan.brokers.iter().zip(ids).filter(|(_, id)| matches!(id, Ok(Ok(id)) if *id != home_id));
    let others: Vec<Link> = others.map(|(log, _)| log.clone()).collect();
    let sources: Vec<_> = plan.streams.iter().filter(|stream| stream.writer.is_none()).collect();
    let nodes: Vec<&Node> = plan.nodes.iter().map(|vertex| &vertex.node).collect();
    let now = SystemClock.now();
    let (survey, ends) = tokio::join!(
        shards::of_nodes(home, &others, &plan.name, &nodes),
        join_all(sources.iter().map(|source| end(plan, source, home)))
    );
    let survey = survey?;
    let plan = &plan.rescaled(&survey.shards);
    let retired = retired(plan, &survey.shards, home).await?;

    let mut warnings = Expiry::warnings(&survey.expiries);
    let mut streams = Vec::new();
    for (source, end) in plan.streams.iter().filter(|stream| stream.writer.is_none()).zip(ends) {
        if end.is_none() {
            warnings.push(format!("A broker that holds {} does not answer, so its lag is left out", source.name));
        }
        streams.push(with(&source.facts, json!({ "written": end })));
    }
    for stream in plan.streams.iter().filter(|stream| stream.writer.is_some()) {
        streams.push(with(&stream.facts, json!({ "written": written(stream, &survey.shards, &retired) })));
    }
    let lags = plan.nodes.iter().flat_map(|vertex| {
        shards_of(vertex, &survey.shards).into_iter().map(|shard| (shard, shard.lag_seconds, vertex.allowance))
    });
    Ok(json!({
        "pipeline": plan.name,
        "time": now.0 / 1000,
        "bottleneck": bottleneck::worst(lags).map(|shard| json!({ "node": shard.node, "shard": shard.shard })),
        "warnings": warnings,
        "streams": streams,
        "nodes": plan.nodes.iter().map(|vertex| node(plan, vertex, &survey.shards, now)).collect::<Vec<_>>(),
    }))
}

/// The records ever appended to a source, unless one of its brokers is away.
async fn end(plan: &Plan, source: &Stream, home: &Link) -> Option<u64> {
    let patience = if source.brokers.is_empty() { super::PATIENCE } else { SOURCE_PATIENCE };
    let mut end = 0;
    for log in plan.logs_of(source, home) {
        let stream = timeout(patience, log::find(log.as_ref(), &source.config.name)).await.ok()?.ok()?;
        end += stream.iter().flat_map(|it| &it.partitions).map(|extent| extent.end.0).sum::<u64>();
    }
    Some(end)
}

/// The last entry of each shard that a rescale has removed, with the name of its node.
async fn retired(plan: &Plan, shards: &[ShardStatus], home: &Link) -> anyhow::Result<Vec<(String, Entry)>> {
    let mut entries = Vec::new();
    for vertex in &plan.nodes {
        let width = shards_of(vertex, shards).first().map_or(0, |shard| shard.entry.scale.width);
        for number in vertex.node.shards..width {
            let journal = vertex.node.journal_of(number);
            if let Some(entry) = Entry::last(home.as_ref(), &journal).await? {
                entries.push((vertex.node.name.clone(), entry));
            }
        }
    }
    Ok(entries)
}

/// The records that a node's shards, present and past, have written to one of its streams.
fn written(stream: &Stream, shards: &[ShardStatus], retired: &[(String, Entry)]) -> u64 {
    let present = shards.iter().filter(|shard| !shard.entry.scale.is_retired).map(|shard| (&shard.node, &shard.entry));
    let all = present.chain(retired.iter().map(|(node, entry)| (node, entry)));
    let writers = all.filter(|(node, _)| stream.writer.as_ref() == Some(*node)).map(|(_, entry)| entry);
    if stream.name.ends_with(".rejects") {
        return writers.flat_map(|entry| stylus::reject::Reason::ALL.map(|reason| entry.rejects.get(reason))).sum();
    }
    let marks = writers.filter_map(|entry| entry.marks.get(&stream.config.name));
    marks.flat_map(|mark| mark.ends.values()).map(|end| end.0).sum()
}

/// In order.
fn shards_of<'a>(vertex: &Vertex, shards: &'a [ShardStatus]) -> Vec<&'a ShardStatus> {
    let find = |number| shards.iter().find(|shard| shard.node == vertex.node.name && shard.shard == number);
    vertex.shards().filter_map(find).collect()
}

fn node(plan: &Plan, vertex: &Vertex, all: &[ShardStatus], now: stylus::Timestamp) -> Value {
    let shards = shards_of(vertex, all);
    let input = |input: &Input| Some(edge(&plan.stored(&input.stream.name)?.name, input, &shards));
    let standing = |node: &str, number: u32| {
        let shard = all.iter().find(|shard| shard.node == node && shard.shard == number)?;
        Some((&shard.entry, shard.lags.as_slice()))
    };
    let live = json!({
        "shard_count": vertex.node.shards,
        "is_failing": shards.iter().any(|shard| shard.figures.as_ref().is_some_and(|it| it.is_failing)),
        "shards": shards,
        "inputs": vertex.node.inputs.iter().filter_map(input).collect::<Vec<_>>(),
        "hold": hold::explain(plan, vertex, &standing, now),
    });
    with(&vertex.facts, live)
}

fn edge(name: &str, input: &Input, shards: &[&ShardStatus]) -> Value {
    // Every shard reads all of a table.
    let total = |counts: Vec<u64>| match input.origin {
        Origin::Table => counts.into_iter().max().unwrap_or(0),
        _ => counts.into_iter().sum(),
    };
    let stream = &input.stream.name;
    let (mut read, mut unread, mut age) = (Vec::new(), Vec::new(), Duration::ZERO);
    for shard in shards {
        let places = shard.entry.step.inputs.get(stream).into_iter().flat_map(|reading| reading.places.values());
        read.push(places.map(|place| place.to.0).sum());
        let lags = shard.lags.iter().filter(|lag| lag.of.stream == *stream);
        unread.push(lags.clone().map(|lag| lag.records).sum());
        age = lags.map(|lag| lag.age).fold(age, Duration::max);
    }
    json!({ "stream": name, "read": total(read), "lag_records": total(unread), "lag_seconds": age.as_secs_f64() })
}

/// The fields of two objects.
fn with(facts: &Value, more: Value) -> Value {
    let fields = [facts, &more].into_iter().filter_map(Value::as_object).flatten();
    Value::Object(fields.map(|(name, value)| (name.clone(), value.clone())).collect())
}
