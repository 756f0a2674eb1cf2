//! Orders a step's writes. Pure, and the only place where a node's semantics matter.
//!
//! A step writes three things: its output; its state, as the entry from which recovery repeats it; and
//! its position. Each bracket is one commit, with a journal entry of its own, and so is fenced.
//!
//! | State | Output | Commits |
//! | --- | --- | --- |
//! | exactly once | exactly once | (output, state, position) |
//! | exactly once | at least once | (output) (state, position) |
//! | exactly once | at most once | (state, position) (output) |
//! | at least once | at least once | (output) (state) (position) |
//! | at most once | at most once | (position) (state) (output) |
//!
//! A commit that would hold nothing is left out. Tables, drains and what shards send each other stay
//! exact under all of them: they go with the state.

use stylus_client::protocol::{Append, PartitionId};

use crate::journal::{Entry, Step};
use crate::node::{Input, Node, Origin};
use crate::semantics::Guarantee::{AtLeastOnce, AtMostOnce, ExactlyOnce};

/// One commit.
pub(super) struct Write {
    pub(super) entry: Entry,
    pub(super) appends: Vec<Append>,
}

/// The commits of `step`, which follows the entry `before`. The last leaves the shard where `step` does.
pub(super) fn order(node: &Node, before: &Entry, step: Write) -> Vec<Write> {
    let (state, output) = (node.semantics.state(), node.semantics.output());
    if output == ExactlyOnce {
        return vec![step];
    }
    let Write { entry: after, appends } = step;
    let (sent, emitted): (Vec<_>, Vec<_>) = appends.into_iter().partition(|it| is_between_shards(node, &it.to.stream));
    let read = partitions_read(node, &after.step);
    let mut saved = Write { entry: after.clone(), appends: sent };
    let (mut earlier, mut later) = (Vec::new(), Vec::new());

    if state == AtMostOnce && !read.is_empty() {
        earlier.push(Write { entry: skipping(node, before, &after, &read), appends: Vec::new() });
    }
    // A step that reaches a drain cannot be read again, as its records would land after the drain.
    if state == AtLeastOnce && !read.is_empty() && after.step.inputs.values().all(|reading| !reading.draining) {
        saved.entry.resume = Some(rewound(&before.step, &after.step, &read));
        later.push(Write { entry: standing_at(node, &after, &after), appends: Vec::new() });
    }
    if output == AtLeastOnce && !emitted.is_empty() {
        earlier.push(Write { entry: emitting_early(node, before, &after), appends: emitted });
    } else if !emitted.is_empty() {
        saved.entry = withholding(node, before, saved.entry);
        later.push(Write { entry: standing_at(node, &after, &after), appends: emitted });
    }

    let mut writes: Vec<_> = earlier.into_iter().chain([saved]).chain(later).collect();
    let mut number = before.number;
    for write in &mut writes {
        number = number.next();
        write.entry.number = number;
    }
    writes
}

fn is_between_shards(node: &Node, stream: &str) -> bool {
    node.inputs.iter().any(|input| input.repartitions() && input.stream.name == stream)
}

/// The partitions of sources and of other nodes from which `step` took records.
fn partitions_read(node: &Node, step: &Step) -> Vec<PartitionId> {
    let is_stream = |input: &&Input| matches!(input.origin, Origin::Source(_) | Origin::Node { .. });
    let mut read = Vec::new();
    for stream in node.inputs.iter().filter(is_stream).map(|input| &input.stream.name) {
        let places = step.inputs.get(stream).into_iter().flat_map(|reading| &reading.places);
        read.extend(places.filter(|(_, it)| it.from < it.to).map(|(&number, _)| PartitionId::new(stream, number)));
    }
    read
}

/// An entry of the same step as `after`, which recovery passes over, and which leaves the shard at `place`.
fn standing_at(node: &Node, place: &Entry, after: &Entry) -> Entry {
    let step = Step { clock: after.step.clock, ..place.step.continued() };
    Entry { pending: place.pending, is_aside: true, ..place.next(node, after.epoch, step) }
}

/// Past the records, as if they had never been written.
fn skipping(node: &Node, before: &Entry, after: &Entry, read: &[PartitionId]) -> Entry {
    let reached = read.iter().filter_map(|id| Some((id.clone(), after.step.place(id)?.to))).collect();
    let mut step = after.step.clone();
    step.split_off(&reached, &before.step);
    Entry { step: step.continued(), ..standing_at(node, before, after) }
}

/// Where `after` ends, but back before the records that it `read`.
fn rewound(before: &Step, after: &Step, read: &[PartitionId]) -> Step {
    let (mut start, mut step) = (after.clone(), after.clone());
    start.split_off(&Default::default(), before);
    for id in read {
        let place = step.inputs.get_mut(&id.stream).and_then(|reading| reading.places.get_mut(&id.partition));
        place.into_iter().zip(start.place(id)).for_each(|(place, start)| place.clone_from(start));
    }
    step.continued()
}

/// The output is counted, but no watermark moves: the step may be taken again.
fn emitting_early(node: &Node, before: &Entry, after: &Entry) -> Entry {
    let mut entry = Entry { rejects: after.rejects, ..standing_at(node, before, after) };
    for (stream, mark) in after.marks.iter().filter(|(stream, _)| !is_between_shards(node, stream)) {
        entry.marks.entry(stream.clone()).or_default().ends.clone_from(&mark.ends);
    }
    entry
}

/// No watermark may overtake the output. Should that be lost, a pending step publishes them without it.
fn withholding(node: &Node, before: &Entry, mut entry: Entry) -> Entry {
    for (stream, mark) in entry.marks.iter_mut().filter(|(stream, _)| !is_between_shards(node, stream)) {
        *mark = before.marks.get(stream).cloned().unwrap_or_default();
    }
    Entry { rejects: before.rejects, pending: true, ..entry }
}
