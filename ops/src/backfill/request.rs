//! From the command line to a job. All that is wrong with it is found here, before anything runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stylus::Timestamp;
use stylus::node::MAX_SHARDS;
use stylus_client::clock::{Clock, SystemClock};
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;
use xxhash_rust::xxh3::xxh3_64;

use super::job::{self, Job, Stamp, Supply};
use super::results::Delivery;
use super::{Engine, Options, archive, local};
use crate::cli::Binding;
use crate::exit::usage;
use crate::project::Project;
use crate::run::files::check_output;
use crate::transfer::load::Input;

pub(super) struct Request<'a> {
    pub(super) job: Job,
    pub(super) files: Vec<Delivery<PathBuf>>,
    pub(super) streams: Vec<Delivery<&'a Source>>,
    /// The same whenever the same results are asked for, by whichever engine.
    pub(super) key: u64,
}

impl<'a> Request<'a> {
    pub(super) async fn check(project: &'a Project, options: &Options) -> anyhow::Result<Self> {
        let pipeline = project.pipeline()?;
        let only = options.node.as_deref().map(|name| project.node(name)).transpose()?;
        if let Some(PlannedNode { node, .. }) = only.filter(|it| it.sink().is_some()) {
            return Err(usage(format!(
                "`{}` is a sink, and a backfill runs none; name a node that it reads",
                node.name
            )));
        }
        let is_wanted = |it: &PlannedNode| only.map_or(it.sink().is_none(), |only| only.node.name == it.node.name);
        let nodes = job::with_upstream(pipeline, is_wanted);
        if options.from.zip(options.to).is_some_and(|(from, to)| from >= to) {
            return Err(usage("--to must be later than --from"));
        }
        if options.engine != Engine::Spark && !options.spark.is_empty() {
            return Err(usage("what follows `--` is for spark-submit, and needs --engine spark"));
        }
        let job = Job {
            nodes: nodes.iter().map(|it| (it.node.name.clone(), shards(it, &nodes, options))).collect(),
            supplies: supplies(project, &nodes, options).await?,
            from: options.from,
            to: options.to,
            clock: SystemClock.now(),
            definition: job::definition(pipeline, &nodes),
            program: Stamp::of(std::env::current_exe()?)?,
        };
        let stream = |name: &str| {
            let stream = project.stream(name)?.name;
            let writes = |PlannedNode { node, .. }: &&PlannedNode| {
                node.rejects().name == stream || node.outputs.iter().any(|output| output.stream.name == stream)
            };
            if nodes.iter().any(writes) {
                Ok(stream)
            } else {
                Err(usage(format!("this backfill does not write `{name}`")))
            }
        };
        let mut outputs = options.output.clone();
        if outputs.is_empty() && options.into.is_empty() {
            let nowhere = || usage("name a node, or say where the results go with --output or --into");
            outputs.push(Binding { stream: options.node.clone().ok_or_else(nowhere)?, path: "-".into() });
        }
        let mut used: Vec<&Path> = vec![&project.file];
        for supply in job.supplies.values() {
            if let Supply::Files(copies) = supply {
                used.extend(copies.iter().flatten().map(|file| file.path.as_path()));
            }
        }
        let mut files = Vec::new();
        for Binding { stream: name, path } in &outputs {
            check_output(path, used.iter().copied())?;
            used.push(path);
            files.push(Delivery { stream: stream(name)?, name: name.clone(), to: path.clone() });
        }
        let mut streams = Vec::new();
        for (name, to) in &options.into {
            streams.push(Delivery { stream: stream(name)?, name: name.clone(), to: project.source(to)? });
        }
        let pairs = |all: &[Binding]| all.iter().map(|it| (it.stream.clone(), it.path.clone())).collect::<Vec<_>>();
        let asked = (&pipeline.file.name, &options.node, pairs(&options.input), pairs(&outputs), &options.into);
        let key = xxh3_64(&job::FORMAT.encode(&(asked, job.from, job.to))?);
        Ok(Self { job, files, streams, key })
    }
}

/// SQL spends its time on decoding, which takes every core anyway. Other code needs a shard for each core, but gets them
/// unasked only where no reader could see its results in another order.
fn shards(planned: &PlannedNode, nodes: &[&PlannedNode], options: &Options) -> u32 {
    let writes = |name: &String| name.split('.').next() == Some(&planned.node.name);
    let is_free = planned.kind().is_some() && !nodes.iter().any(|other| other.reads.iter().any(writes));
    let least = if is_free && options.engine == Engine::Local { local::cores().min(MAX_SHARDS as usize) } else { 1 };
    options.shards.unwrap_or(planned.node.shards.max(least as u32))
}

async fn supplies(
    project: &Project,
    nodes: &[&PlannedNode],
    options: &Options,
) -> anyhow::Result<BTreeMap<String, Supply>> {
    let mut given = BTreeMap::<&str, Vec<Vec<Stamp>>>::new();
    for Binding { stream, path } in &options.input {
        let (name, number) = stream.split_once('@').map_or((stream.as_str(), None), |(name, it)| (name, Some(it)));
        let source = project.source(name)?;
        let brokers = source.spread.as_ref().map_or(&[][..], |spread| &spread.brokers);
        let copies = given.entry(&source.name).or_insert_with(|| vec![Vec::new(); brokers.len().max(1)]);
        let last = copies.len() - 1;
        let usual = || brokers.iter().position(|it| Some(it) == project.broker.as_ref()).unwrap_or(0);
        let files = number.map_or_else(|| Some(usual()), |it| it.parse().ok()).and_then(|copy| copies.get_mut(copy));
        let files =
            files.ok_or_else(|| usage(format!("`{stream}`: the brokers of `{name}` count from 0 to {last}")))?;
        for Input { origin, .. } in Input::check(path, &source.into())? {
            let once = || usage(format!("a backfill may have to read {origin} again; save it to a file first"));
            files.push(Stamp::of(origin.file().ok_or_else(once)?.clone())?);
        }
    }
    let mut supplies = BTreeMap::new();
    for source @ Source { name, .. } in job::sources(project.pipeline()?, nodes) {
        let supply = match given.remove(name.as_str()) {
            Some(_) if source.time.is_none() && !source.is_table && options.from.or(options.to).is_some() => {
                return Err(usage(format!("--from and --to need event time, and the files of `{name}` have none")));
            }
            Some(copies) => Supply::Files(copies),
            None => {
                let period = options.from.unwrap_or(Timestamp::MIN)..options.to.unwrap_or(Timestamp::MAX);
                archive::supply(project.pipeline()?, source, &period).await?
            }
        };
        supplies.insert(name.clone(), supply);
    }
    Ok(supplies)
}
