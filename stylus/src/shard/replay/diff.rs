//! Comparing what a node wrote with what it would write as it is now defined.
//!
//! All its shards run together. Each reads from outside just what the live shard's steps read, with their clocks and
//! seeds, and they reach each other through the [`Post`]. A step waits for those of other shards that the live one had
//! seen, which cannot make a cycle.

use std::ops::Range;

use stylus_client::batch::{Batch, Builder};
use stylus_client::protocol::PartitionId;

use super::cast::Actor;
use super::post::Post;
use super::steps::Noted;
use super::tally::Tally;
use super::{Point, Replay, Stretch, batches, incoming, outgoing};
use crate::journal::{Entry, Place, Reading, Step};
use crate::node::Node;
use crate::shard::writes::Write;
use crate::shard::{cutter, recovery};
use crate::state::State;
use crate::{Error, Offset, Result, log};

struct Play<'a> {
    stream: &'a str,
    actors: Vec<Actor>,
    post: Post,
    tally: Tally,
    /// The live records that have been counted.
    records: u64,
}

impl Replay<'_> {
    /// Shows `see` each record of `stretch` that would differ, with how many more of it there would be. Returns the
    /// number of records that the node wrote there.
    pub async fn diff(&self, stretch: &Stretch, see: &mut dyn FnMut(&[u8], i64) -> Result<()>) -> Result<u64> {
        let generation = self.generation_at(stretch.to, Some(&stretch.stream)).await?;
        if generation > 0 && stretch.from == Point::Start {
            tracing::info!(
                "only what came after rescale {generation} is compared; an earlier --to compares what came before"
            );
        }
        let mut pasts = self.pasts(generation, stretch).await?;
        let Some(budget) = pasts.first().map(|past| past.shard.budget) else { return Ok(0) };
        let mut post = Post::new(State::open(self.scratch.join("post"), budget)?);
        let tally = Tally::new(State::open(self.scratch.join("tally"), budget)?, budget.cache_bytes());
        let actors = self.cast(generation, &mut pasts, stretch, &mut post).await?;
        if actors.iter().all(|actor| actor.compared.is_empty()) {
            return Err(Error::Refused("the node has no step in that range that can be compared".into()));
        }
        let mut play = Play { stream: &stretch.stream, actors, post, tally, records: 0 };
        play.run().await?;
        play.tally.each(see)?;
        Ok(play.records)
    }
}

impl Play<'_> {
    async fn run(&mut self) -> Result<()> {
        let is_unfinished = |actor: &Actor| actor.done.entry.number < actor.compared.end;
        while self.actors.iter().any(is_unfinished) {
            if let Some(shard) = self.first_ready(is_unfinished) {
                self.follow(shard).await?;
            } else if !self.deliver(|play, shard| play.last(shard).step.is_mid_drain()).await? {
                // One that has finished must go further, for another that had seen more of it.
                let stuck = || Error::Damaged("the journals of the node's shards wait for each other".into());
                self.follow(self.first_ready(|_| true).ok_or_else(stuck)?).await?;
            }
        }
        // The live shards took no step for which they had no news, where these may have some.
        while self.deliver(Self::is_at_rest).await? {}
        Ok(())
    }

    fn last(&self, shard: usize) -> Entry {
        self.actors[shard].rerun.engine().last().clone()
    }

    /// The earliest goes first, so that few letters wait.
    fn first_ready(&self, is_wanted: impl Fn(&Actor) -> bool) -> Option<usize> {
        let clock = |shard: usize| Some((self.actors[shard].next.as_ref()?.entry.step.clock, shard));
        let wanted = (0..self.actors.len()).filter(|&shard| is_wanted(&self.actors[shard]) && self.is_ready(shard));
        wanted.filter_map(clock).min().map(|(_, shard)| shard)
    }

    fn incoming(&self, shard: usize) -> impl Iterator<Item = (PartitionId, &Actor)> {
        incoming(&self.actors[shard].rerun.shard).into_iter().map(|(of, writer)| (of, &self.actors[writer]))
    }

    fn is_ready(&self, shard: usize) -> bool {
        let actor = &self.actors[shard];
        let Some(Noted { entry, .. }) = &actor.next else { return false };
        let awaits = |(of, writer): (PartitionId, &Actor)| {
            let seen = entry.step.place(&of).zip(writer.next.as_ref());
            seen.is_some_and(|(place, next)| next.is_seen(&writer.done, &of, place))
        };
        // With more rounds than the live node had, it is still at a drain when that went on.
        let is_held = {
            let engine = actor.rerun.engine();
            engine.last().step.is_mid_drain() && goes_on(actor.node(), &engine.last().step, entry)
        };
        !is_held && !self.incoming(shard).any(awaits)
    }

    /// Whether the live shard had taken in all that had been sent to it.
    fn is_at_rest(&self, shard: usize) -> bool {
        self.incoming(shard).all(|(of, writer)| {
            let mark = writer.done.entry.marks.get(&of.stream).cloned().unwrap_or_default();
            self.actors[shard].done.entry.step.place(&of).is_none_or(|place| {
                place.to >= writer.done.end(&of)
                    && (&place.watermarks, place.drained) == (&mark.watermarks, mark.drained)
            })
        })
    }

    /// Takes the live shard's next step.
    async fn follow(&mut self, shard: usize) -> Result<()> {
        let (last, actor) = (self.last(shard), &mut self.actors[shard]);
        let Some(next) = actor.next.take() else { return Ok(()) };
        let before = std::mem::replace(&mut actor.done, next);
        actor.look_ahead().await?;
        let (live, number) = (&actor.done.entry, actor.done.entry.number);
        let (is_compared, is_pending) = (actor.compared.start < number && number <= actor.compared.end, live.pending);
        let of = PartitionId::new(self.stream, shard as u32);
        let Range { start, end } = if is_compared { actor.done.wrote(&before, &of) } else { Range::default() };
        for batch in log::read(actor.rerun.shard.log.as_ref(), &of, start, end).await? {
            for record in batch.records() {
                self.tally.add(record?.value, -1)?;
                self.records += 1;
            }
        }
        if !live.is_aside {
            let mut step = Step { inputs: last.step.continued().inputs, ..live.step.clone() };
            let mut ranges = Vec::new();
            if !last.pending {
                let outside = from_outside(actor.node(), live)?;
                ranges = recovery::ranges(&actor.rerun.shard, &outside).await?;
                step.inputs = outside.step.inputs;
                ranges.extend(receive(&mut self.post, actor, &last.step, Some(&live.step), &mut step)?);
            }
            let write = actor.rerun.take(step, ranges).await?;
            self.note(shard, &write, Some(&before), is_compared)?;
        }
        if is_pending { Ok(()) } else { self.finish(shard, is_compared).await }
    }

    /// Gives each shard that `may` a step of its own, for the letters that wait. False if none had any.
    async fn deliver(&mut self, may: impl Fn(&Self, usize) -> bool) -> Result<bool> {
        let mut has_moved = false;
        for shard in 0..self.actors.len() {
            let last = self.last(shard);
            if last.pending || !may(self, shard) {
                continue;
            }
            let actor = &self.actors[shard];
            let mut step = Step { flushed: false, seed: last.step.seed.wrapping_add(1), ..last.step.continued() };
            let ranges = receive(&mut self.post, actor, &last.step, None, &mut step)?;
            let places = |step: &Step| step.continued().inputs.into_values().map(|it| it.places).collect::<Vec<_>>();
            if ranges.is_empty() && places(&step) == places(&last.step) {
                continue;
            }
            let is_compared = (actor.compared.start..=actor.compared.end).contains(&actor.done.entry.number);
            let write = actor.rerun.take(step, ranges).await?;
            self.note(shard, &write, None, is_compared)?;
            self.finish(shard, is_compared).await?;
            has_moved = true;
        }
        Ok(has_moved)
    }

    async fn finish(&mut self, shard: usize, is_compared: bool) -> Result<()> {
        while let Some(write) = self.actors[shard].rerun.go_on().await? {
            self.note(shard, &write, None, is_compared)?;
        }
        Ok(())
    }

    /// Counts a step's output and posts its letters. It stands for the live step after `before`, if it has one.
    fn note(&mut self, shard: usize, write: &Write, before: Option<&Noted>, is_compared: bool) -> Result<()> {
        let actor = &self.actors[shard];
        for (of, _) in outgoing(&actor.rerun.shard) {
            let live = (actor.done.entry.number, before.map(|it| actor.done.wrote(it, &of)).unwrap_or_default());
            self.post.send(&of, live, &batches(&write.appends, &of)?, write.entry.marks.get(&of.stream))?;
        }
        if is_compared {
            for batch in batches(&write.appends, &PartitionId::new(self.stream, shard as u32))? {
                batch.records().try_for_each(|record| self.tally.add(record?.value, 1))?;
            }
        }
        Ok(())
    }
}

/// Whether the `live` step reads past the drain at which `last` stands.
fn goes_on(node: &Node, last: &Step, live: &Entry) -> bool {
    let streams = node.inputs.iter().filter(|input| !input.repartitions() && !input.is_table());
    let mut readings =
        streams.filter_map(|it| last.inputs.get(&it.stream.name).zip(live.step.inputs.get(&it.stream.name)));
    !live.retries.records.is_empty()
        || readings.any(|(own, live)| live.drained > own.drained || live.places.values().any(|it| it.from < it.to))
}

/// The `live` entry, with only what `node` reads from outside.
fn from_outside(node: &Node, live: &Entry) -> Result<Entry> {
    let mut entry = live.clone();
    let outside = || node.inputs.iter().filter(|input| !input.repartitions());
    entry.step.inputs.retain(|stream, _| outside().any(|input| input.stream.name == *stream));
    let drained = entry.step.drained();
    for input in outside().filter(|input| !live.step.inputs.contains_key(&input.stream.name)) {
        if !input.is_table() {
            return Err(Error::Refused(format!(
                "node `{}` did not read `{}` at step {}, so its journal cannot say how that went with its other input",
                node.name, input.stream.name, live.number
            )));
        }
        entry.step.inputs.insert(input.stream.name.clone(), Reading { drained, ..Reading::default() });
    }
    Ok(entry)
}

/// Adds to `step` what the shards have sent since `last`, and says which of its inputs are at a drain.
fn receive(
    post: &mut Post,
    actor: &Actor,
    last: &Step,
    live: Option<&Step>,
    step: &mut Step,
) -> Result<Vec<cutter::Range>> {
    let (node, drained, mut ranges) = (actor.node(), last.drained(), Vec::new());
    for (index, input) in node.inputs.iter().enumerate().filter(|(_, input)| input.repartitions()) {
        let mut reading =
            last.inputs.get(&input.stream.name).cloned().unwrap_or(Reading { drained, ..Reading::default() });
        for (id, _) in node.assigned(input, actor.rerun.shard.number) {
            let place = reading.places.entry(id.partition).or_insert(Place { drained, ..Place::default() });
            let records = post.receive(&id, live.and_then(|live| live.place(&id)), drained.next(), place)?;
            if !records.is_empty() {
                let mut batch = Builder::new();
                records.iter().for_each(|record| batch.push(record));
                let batches = vec![Batch::gathered(Offset(0)..Offset(records.len() as u64), step.clock, batch)];
                ranges.push(cutter::Range { input: index, id, batches });
            }
        }
        if reading.places.values().all(|place| place.drained > drained) {
            reading.drained = drained.next();
        }
        step.inputs.insert(input.stream.name.clone(), reading);
    }
    step.inputs.values_mut().for_each(|reading| reading.draining = reading.drained > drained);
    Ok(ranges)
}
