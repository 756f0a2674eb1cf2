//! Where each shard of a changed node starts, to be compared with the live one.
//!
//! It starts from the nearest state that fits it. If any shard has none, all start **cold**: with empty state, at the
//! oldest step whose input is left.

use std::ops::Range;

use super::past::{Past, Rigour, is_restart, shown};
use super::post::Post;
use super::rerun::Rerun;
use super::steps::{Entries, Noted};
use super::{Point, Replay, Stretch, explained, outgoing};
use crate::journal::{Entry, Jump, Step, StepNumber};
use crate::node::{Input, Node};
use crate::shard::cutter;
use crate::{Error, Offset, Result, log};

/// A table is loaded this many records at a time.
const TABLE_RECORDS: u64 = 4096;

/// One shard of the changed node, following the live shard's journal.
pub(super) struct Actor {
    pub(super) rerun: Rerun,
    entries: Entries,
    /// The last live step that it has followed.
    pub(super) done: Noted,
    /// None at the journal's end, or at a reset.
    pub(super) next: Option<Noted>,
    /// The steps after its start, up to its end, are compared.
    pub(super) compared: Range<StepNumber>,
}

struct Role {
    compared: Range<StepNumber>,
    /// Where it has state that fits.
    warm: Option<StepNumber>,
    cold: StepNumber,
}

impl Actor {
    pub(super) fn node(&self) -> &Node {
        &self.rerun.shard.node
    }

    pub(super) async fn look_ahead(&mut self) -> Result<()> {
        self.next = self.entries.next().await?.filter(|next| !is_restart(&next.entry));
        Ok(())
    }

    /// Stands at the live step, less what does not fit the changed node or its state.
    async fn take_place(&mut self, is_cold: bool) -> Result<()> {
        let (node, mut entry) = (self.rerun.shard.node.clone(), self.done.entry.clone());
        entry.step.inputs.retain(|stream, _| node.inputs.iter().any(|input| input.stream.name == *stream));
        for input in node.inputs.iter().filter(|input| input.repartitions() && !self.rerun.is_warm) {
            entry.step.inputs.remove(&input.stream.name);
            entry.times.remove(&input.stream.name);
            entry.marks.remove(&input.stream.name);
        }
        for (index, input) in node.inputs.iter().enumerate().filter(|(_, input)| input.is_table()) {
            self.load_table(index, input, is_cold).await?;
        }
        self.rerun.engine().stand_at(entry);
        Ok(())
    }

    /// Reads as much of a table as the live shard had, if that is not in the state; or all, if that read none of it.
    async fn load_table(&self, index: usize, input: &Input, is_cold: bool) -> Result<()> {
        let shard = &self.rerun.shard;
        let is_new = self.next.as_ref().is_some_and(|next| !next.entry.step.inputs.contains_key(&input.stream.name));
        if !is_new && !is_cold {
            return Ok(());
        }
        for (id, _, extent) in shard.partitions(input).await? {
            let (mut from, known) = (extent.unwrap_or_default().start, self.done.entry.step.place(&id));
            let end = if is_new { extent.unwrap_or_default().end } else { known.map_or(Offset(0), |place| place.to) };
            while from < end {
                let to = from.plus(TABLE_RECORDS).min(end);
                let batches = log::read(shard.log.as_ref(), &id, from, to).await?;
                self.rerun.take(Step::default(), vec![cutter::Range { input: index, id: id.clone(), batches }]).await?;
                from = to;
            }
        }
        Ok(())
    }
}

impl Replay<'_> {
    /// An actor for each shard. What was on its way between the live shards where they start goes into `post`.
    pub(super) async fn cast(
        &self,
        generation: usize,
        pasts: &mut [Past],
        stretch: &Stretch,
        post: &mut Post,
    ) -> Result<Vec<Actor>> {
        let mut roles = Vec::new();
        for past in pasts.iter() {
            roles.push(role(past, stretch).await.map_err(|error| explained(&past.shard, "compare", error, None))?);
        }
        let is_cold = roles.iter().any(|role| role.warm.is_none());
        let mut actors = Vec::new();
        for (past, Role { mut compared, warm, cold }) in pasts.iter_mut().zip(roles) {
            let (first, bench) = (warm.filter(|_| !is_cold).unwrap_or(cold), self.bench(generation, &past.shard)?);
            let time = past.time_after(first).await?;
            if first > compared.start && stretch.from != Point::Start {
                let gone = Error::Refused(format!("retention has deleted the steps up to {first}, or their input"));
                return Err(explained(&past.shard, "compare", gone, Some(time)));
            }
            compared.start = compared.start.max(first);
            let rerun = match is_cold {
                true => Rerun::new(&past.shard, Rigour::Loose, bench).await?,
                false => Rerun::at(past, first, Rigour::Loose, bench).await?,
            };
            let (shard, time) = (past.shard.number, shown(time));
            if is_cold {
                tracing::warn!(
                    "shard {shard} starts with empty state at {time}, so what the node held then will differ"
                );
            } else if first.0 > 0 {
                tracing::info!("shard {shard} runs as if it had been changed at {time}");
            }
            let (entries, done) = (past.journal.after(first), past.entry(first).await?);
            let mut actor = Actor { rerun, entries, done, next: None, compared };
            actor.look_ahead().await?;
            actor.take_place(is_cold).await?;
            actors.push(actor);
        }
        if actors.iter().any(|actor| actor.rerun.is_warm) {
            for (past, writer) in pasts.iter().zip(&actors) {
                forward(past, writer, &actors, post).await?;
            }
        }
        Ok(actors)
    }
}

async fn role(past: &Past, stretch: &Stretch) -> Result<Role> {
    let to = past.until(stretch.to, &stretch.stream).await?;
    let floor = past.restart_before(&past.journal.get(to).await?.entry).await?;
    let from = past.before(stretch.from, &stretch.stream).await?.min(to);
    if stretch.from != Point::Start
        && from.next() < floor
        && let Some(Noted { entry: Entry { step, jump, .. }, .. }) = past.journal.find(floor).await?
    {
        let what = if jump == Some(Jump::Rescale) { "rescaled" } else { "reset" };
        return Err(Error::Refused(format!(
            "it was {what} at {}; compare what came before, or after",
            shown(step.clock)
        )));
    }
    let from = from.max(floor);
    let warm = match stretch.from {
        Point::Start => past.starts(floor..to, Rigour::Loose).await?.first().copied(),
        _ => past.starts(floor..from, Rigour::Loose).await?.last().copied(),
    };
    let kept = past.first_kept(floor..to).await?;
    // It needs that step's own entry.
    let cold = if kept.0 > 0 && kept == past.journal.trimmed() { kept.next() } else { kept };
    Ok(Role { compared: from..to, warm, cold })
}

/// Posts what the live `writer` had sent by its first step, and the readers had not read by theirs.
async fn forward(past: &Past, writer: &Actor, actors: &[Actor], post: &mut Post) -> Result<()> {
    let last = writer.done.entry.number;
    for (of, reader) in outgoing(&past.shard) {
        let place = actors[reader].done.entry.step.place(&of).cloned().unwrap_or_default();
        let first = StepNumber(place.next_mark.0).max(past.journal.trimmed()).min(last);
        // Without its entry, all that the reader lacks goes with the next step.
        let (mut before, mut entries) = (past.journal.find(first).await?, past.journal.after(first));
        for _ in first.0..last.0 {
            let noted = entries.written().await?;
            let live = before.map_or(place.to..noted.end(&of), |before| noted.wrote(&before, &of));
            let batches = log::read(past.shard.log.as_ref(), &of, live.start, live.end).await?;
            post.send(&of, (noted.entry.number, live), &batches, noted.entry.marks.get(&of.stream))?;
            before = Some(noted);
        }
        post.skip_to(of, place);
    }
    Ok(())
}
