//! The pipeline file and the options of every command, resolved into what the commands need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prometheus::Registry;
use stylus::brokers::Brokers;
use stylus::checkpoint::{Location, Store};
use stylus::log::Log;
use stylus::node::Node;
use stylus::shard::{Metrics, Shard};
use stylus::workers::Workers;
use stylus_client::clock::SystemClock;
use stylus_client::protocol::StreamConfig;
use stylus_pipelines::file::{Kafka, Loading, Source, check_broker};
use stylus_pipelines::{Pipeline, PlannedNode, suggest};

use crate::access::Access;
use crate::cli::Common;
use crate::connect::Link;
use crate::data::Data;
use crate::exit::usage;
use crate::{connect, kafka};

pub(crate) const DEFAULT_FILE: &str = "pipeline.toml";

pub(crate) struct Project {
    pub(crate) file: PathBuf,
    /// None if no file was named and the default one does not exist. A broker needs none.
    pub(crate) pipeline: Option<Pipeline>,
    pub(crate) data: Data,
    pub(crate) access: Access,
    /// Its links to brokers refuse every write.
    pub(crate) only_reads: bool,
    /// Named by a flag or by the file.
    pub(crate) broker: Option<String>,
    /// Named by a flag.
    pub(crate) store: Option<String>,
    /// The binary's own processors and functions.
    pub(crate) registry: stylus_typed::Registry,
}

impl Project {
    pub(crate) fn open(
        Common { file, data, broker, store, security }: Common,
        own: &stylus_typed::Registry,
        loading: &Loading,
    ) -> anyhow::Result<Self> {
        // Here and not by clap, whose error would quote any password in it.
        broker.iter().try_for_each(|it| check_broker(it)).map_err(|why| usage(format!("--broker: {why}")))?;
        let access = Access::new(security)?;
        let is_wanted = file.is_some() || Path::new(DEFAULT_FILE).exists();
        let file = file.unwrap_or_else(|| DEFAULT_FILE.into());
        let pipeline = is_wanted.then(|| Pipeline::load_with(&file, own, loading)).transpose()?;
        pipeline.iter().try_for_each(kafka::check)?;
        let data = Data::new(data.unwrap_or_else(|| file.with_file_name(".stylus")));
        let broker = broker.or_else(|| pipeline.as_ref()?.file.broker.clone());
        Ok(Self { file, pipeline, data, access, only_reads: false, broker, store, registry: own.clone() })
    }

    pub(crate) fn reading(self) -> Self {
        Self { only_reads: true, ..self }
    }

    pub(crate) fn pipeline(&self) -> anyhow::Result<&Pipeline> {
        let missing = || usage(format!("there is no {DEFAULT_FILE} in this folder; name the pipeline file with -f"));
        self.pipeline.as_ref().ok_or_else(missing)
    }

    pub(crate) fn node(&self, name: &str) -> anyhow::Result<&PlannedNode> {
        let pipeline = self.pipeline()?;
        let names = pipeline.nodes.iter().map(|planned| planned.node.name.as_str());
        pipeline.node(name).ok_or_else(|| self.unknown("node", name, names))
    }

    /// A stream that may be written from outside.
    pub(crate) fn source(&self, name: &str) -> anyhow::Result<&Source> {
        let pipeline = self.pipeline()?;
        if pipeline.node(name).is_some() {
            return Err(usage(format!("`{name}` is a node, and only it writes its stream; name one of the [streams]")));
        }
        let sources = &pipeline.file.sources;
        let names = sources.iter().map(|source| source.name.as_str());
        sources.iter().find(|source| source.name == name).ok_or_else(|| self.unknown("stream", name, names))
    }

    /// The streams that may be read, by name: sources, and nodes' results, other outputs and rejects.
    pub(crate) fn streams(&self) -> anyhow::Result<Vec<(String, StreamConfig)>> {
        let pipeline = self.pipeline()?;
        let mut streams: Vec<_> =
            pipeline.file.sources.iter().map(|it| (it.name.clone(), it.stored().clone())).collect();
        for planned @ PlannedNode { node, .. } in &pipeline.nodes {
            streams.extend(planned.other_outputs().map(|(name, output)| (name, output.stream.clone())));
            streams.extend(planned.sink().is_none().then(|| (node.name.clone(), node.output())));
            streams.push((format!("{}.rejects", node.name), node.rejects()));
        }
        Ok(streams)
    }

    /// One of those.
    pub(crate) fn stream(&self, name: &str) -> anyhow::Result<StreamConfig> {
        if self.pipeline()?.node(name).is_some_and(|planned| planned.sink().is_some()) {
            return Err(usage(format!("`{name}` is a sink, and has no results; `{name}.rejects` is its only stream")));
        }
        let streams = self.streams()?;
        let found = streams.iter().find(|(known, _)| known == name).map(|(_, stream)| stream.clone());
        found.ok_or_else(|| self.unknown("stream", name, streams.iter().map(|(name, _)| name.as_str())))
    }

    /// Where commands write and read a source that names its own brokers: on the project's broker if that is
    /// one of them, and otherwise on the first.
    pub(crate) fn broker_of(&self, name: &str) -> Option<(&Source, &str)> {
        let source = self.pipeline.as_ref()?.file.sources.iter().find(|source| source.name == name)?;
        let brokers = &source.spread.as_ref()?.brokers;
        brokers.iter().find(|&it| Some(it) == self.broker.as_ref()).or(brokers.first()).map(|it| (source, it.as_str()))
    }

    /// The file's `[kafka]` table.
    pub(crate) fn kafka(&self) -> Option<&Kafka> {
        self.pipeline.as_ref()?.file.kafka.as_ref()
    }

    /// Whether the pipeline's own broker is a Kafka cluster.
    pub(crate) fn is_on_kafka(&self) -> bool {
        self.broker.as_deref().and_then(kafka::servers).is_some()
    }

    /// The log as the shards of `node` see it: `home`, and the other brokers that hold its sources.
    fn log_of(&self, node: &Node, home: Link) -> anyhow::Result<Arc<dyn Log>> {
        let is_read = |source: &&Source| node.inputs.iter().any(|input| input.stream.name == source.stream.name);
        let (mut spreads, mut links) = (Vec::new(), BTreeMap::new());
        for source in self.pipeline()?.file.sources.iter().filter(is_read) {
            for address in source.spread.iter().flat_map(|spread| &spread.brokers) {
                links.insert(address.as_str(), connect::of_source(self, source, address, None)?);
            }
            spreads.extend(source.spread.clone());
        }
        if spreads.is_empty() {
            return Ok(home);
        }
        Ok(Arc::new(Brokers::start(home, node, &spreads, |address| links[address].clone())))
    }

    fn unknown<'a>(&self, kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
        usage(format!("{} has no {kind} `{name}`{}", self.file.display(), suggest::advice(name, known)))
    }

    pub(crate) fn store(&self) -> anyhow::Result<Store> {
        let store = match (&self.store, &self.pipeline()?.file.store) {
            (Some(location), _) => Store::open(&Location::parse(location, Path::new("."))?)?,
            (None, Some(location)) => Store::open(location)?,
            (None, None) => Store::folder(&self.data.store())?,
        };
        Ok(store.keeping(self.pipeline()?.file.history))
    }

    /// The store, with the server that keeps the state of `planned` if it has one.
    pub(crate) fn store_of(&self, planned: &PlannedNode) -> anyhow::Result<Store> {
        Ok(self.store()?.with_server(planned.state.clone().map(|server| Arc::new(server) as _)))
    }

    /// One shard of `planned`, with its metrics in `registry`.
    pub(crate) fn shard(
        &self,
        planned: &PlannedNode,
        number: u32,
        log: Link,
        registry: &Registry,
    ) -> anyhow::Result<Shard> {
        let (node, file) = (&planned.node, &self.pipeline()?.file);
        Ok(Shard {
            node: Arc::new(node.clone()),
            number,
            log: connect::with_archives(self, planned, self.log_of(node, log)?)?,
            store: self.store_of(planned)?,
            folder: self.data.shard(&node.stream, number),
            checkpoint_every: file.checkpoint_every,
            upload_every: file.upload_every,
            budget: planned.budget,
            clock: Arc::new(SystemClock),
            workers: Workers::threads(),
            metrics: Metrics::register(registry, node, number)?,
        })
    }
}
