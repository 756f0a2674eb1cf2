//! Rescales in the rig.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use serde_json::Value;
use stylus::rescale::{self, Phase};
use stylus::{Error, Offset};
use stylus_client::Client;
use stylus_client::protocol::PartitionId;
use stylus_pipelines::PlannedNode;

use super::Rig;
use crate::harness::processors::registry;
use crate::harness::shard::{Life, shard};

impl Rig {
    /// Gives a node this many shards, and leaves its old ones running. The work is dropped as in a crash when it has
    /// been woken `wakes` times, and the node then cannot start.
    pub async fn rescale(&mut self, name: &str, shards: u32, wakes: Option<usize>) {
        self.zombies.drain(..).for_each(Life::bury);
        self.zombies.extend(self.lives.extract_if(.., |id, _| id.0 == name).map(|(_, life)| life));
        let planned = self.planned(name, shards);
        let make = |shards, number| {
            let (planned, id) = (self.planned(name, shards), (name.to_owned(), number));
            let log = Client::new(self.broker.network(), "the test", None);
            Ok((shard(&planned, number, log, &self.disk(&id), &self.store(&id), self.tuning), planned.processor()?))
        };
        let work = async {
            loop {
                match stylus::shard::rescale(&self.log, &planned.node, &make).await {
                    // By an old shard that was only just starting.
                    Err(Error::Log(stylus_client::Error::Fenced { .. })) => {}
                    outcome => return outcome.unwrap(),
                }
            }
        };
        let mut left = 0..wakes.unwrap_or(usize::MAX);
        {
            let mut work = pin!(work);
            poll_fn(|context| if left.next().is_some() { work.as_mut().poll(context) } else { Poll::Ready(()) }).await;
        }
        // With no rescale, they have not been fenced.
        if self.node(name).shards == shards {
            self.zombies.drain(..).for_each(Life::bury);
        }
        *self.pipeline.nodes.iter_mut().find(|it| it.node.name == name).unwrap() = planned;
    }

    fn planned(&self, name: &str, shards: u32) -> PlannedNode {
        self.pipeline.with_shards(name, shards, &registry()).unwrap().unwrap()
    }

    /// Adds partitions to a source, and takes the new `text` of the file, which names them.
    pub async fn grow(&mut self, text: &str) {
        self.pipeline = super::plan(text).unwrap();
        for stream in self.pipeline.file.sources.iter().map(|source| source.stream.clone()) {
            self.log.grow(stream).await.unwrap();
        }
    }

    /// Where each rescale left the partitions of a node's results.
    pub(super) async fn borders(&self, node: &str) -> Vec<Vec<Offset>> {
        let notices = rescale::notices(&self.log, node, Offset(0)).await.unwrap();
        notices.into_iter().filter(|it| it.phase == Phase::Done).map(|it| it.ends[node].clone()).collect()
    }

    /// A node's results between its rescales, by partition.
    pub async fn generations(&self, node: &str) -> Vec<Vec<Vec<Value>>> {
        let (mut rest, mut generations) = (self.partitions(node).await, Vec::new());
        for border in self.borders(node).await.into_iter().rev() {
            let end = |partition: usize| border.get(partition).map_or(0, |end| end.0 as usize);
            generations
                .push(rest.iter_mut().enumerate().map(|(partition, rows)| rows.split_off(end(partition))).collect());
        }
        generations.push(rest);
        generations.reverse();
        generations
    }

    /// For each shard of `node` that the broker knows, the partitions that retention spares.
    pub async fn needs(&self, node: &str) -> Vec<Vec<PartitionId>> {
        let readers = self.log.readers().await.unwrap().into_iter().map(|info| info.reader);
        readers.filter(|reader| reader.node == node).map(|reader| reader.needs).collect()
    }
}
