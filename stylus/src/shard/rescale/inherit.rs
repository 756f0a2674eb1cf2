//! Makes each new shard's first checkpoint from the last ones of the old shards, by key group.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use super::MakeShard;
use crate::checkpoint::manifest::Name;
use crate::journal::{Entry, StepNumber};
use crate::key_group::KeyGroup;
use crate::processor::{Estate, Processor};
use crate::rescale::Notice;
use crate::shard::keeper::Save;
use crate::shard::{Owner, recovery};
use crate::state::{Scope, Snapshot, State};
use crate::{Error, Result};

/// Sees to it that the store has a checkpoint of each new shard's entry. The old state lies in the owners' live
/// databases meanwhile.
pub(super) async fn all(owners: &[Owner], entries: &[Entry], notice: &Notice, make: &MakeShard<'_>) -> Result<()> {
    let mut is_restored = vec![false; notice.steps.len()];
    for (owner, entry) in owners.iter().zip(entries).take(notice.to as usize) {
        if owner.has_uploaded(entry.number).await? {
            continue;
        }
        let (shard, mut estates) = (&owner.shard, Vec::new());
        for (old, (number, &step)) in owners.iter().zip((0..).zip(&notice.steps)) {
            let groups = shared((number, notice.from), (shard.number, notice.to));
            if groups.is_empty() && (number != 0 || notice.from == notice.to) {
                continue;
            }
            if !std::mem::replace(&mut is_restored[number as usize], true) {
                restore(old, step).await?;
            }
            estates.push((old.local.live(), groups, number == 0));
        }
        let (budget, live) = (shard.budget, owner.local.live());
        let snapshot = if notice.from == notice.to {
            shard.workers.run(move || State::open(live, budget)?.snapshot()).await?
        } else {
            let (processor, folder) = (make(notice.to, shard.number)?.1, live.with_extension("new"));
            shard.workers.run(move || inherit(processor, estates, folder, |it| State::open(it, budget))).await?
        };
        let saved = Save::start(owner, snapshot, entry.clone(), None).publish(owner, Vec::new()).await?;
        // With no clean-up, which could remove what the next shard inherits from.
        owner.remote.upload(&saved, owner.claim.epoch).await?;
    }
    for owner in owners {
        // A new shard fills its server from the store.
        if owner.has_state_on_server().await? {
            owner.clear_server().await?;
        }
        let (local, is_retired) = (owner.local.clone(), owner.shard.number >= notice.to);
        let tidy = move || {
            // The shard's next start would remove them too, but may be on another machine.
            let _ = [local.live(), local.live().with_extension("new")].map(fs::remove_dir_all);
            if is_retired { local.keep_only(&[]) } else { Ok(()) }
        };
        owner.shard.workers.run(tidy).await?;
    }
    Ok(())
}

/// The key groups that two shards both own, each given with the number of shards that it is one of.
fn shared(one: (u32, u32), other: (u32, u32)) -> Range<usize> {
    let mut groups = KeyGroup::all().filter(|it| it.shard(one.1) == one.0 && it.shard(other.1) == other.0);
    groups.next().map_or(0..0, |first| first.index()..first.index() + 1 + groups.count())
}

/// Makes the live database of `old` a copy of its checkpoint of `step`.
async fn restore(old: &Owner, step: StepNumber) -> Result<()> {
    if step == StepNumber(0) {
        return Ok(());
    }
    let of_step = |names: &[Name]| names.iter().copied().filter(|it| it.log == old.log_id && it.step == step).collect();
    let Some(saved) = old.search(of_step).await?.complete()? else {
        return Err(Error::Refused(format!(
            "the rescale of node `{}` needs the checkpoint of step {step} of shard {}, and there is none in {} or in the \
             store. Bring it back, or give the node a new name",
            old.shard.node.name,
            old.shard.number,
            old.shard.folder.display()
        )));
    };
    recovery::check_layout(&old.shard, &saved.manifest.layout)?;
    let local = old.local.clone();
    old.shard.workers.run(move || local.restore(&saved)).await
}

/// Builds a state in `folder`. An estate is an old shard's database, the key groups to take, and whether to take copies.
fn inherit(
    mut processor: Box<dyn Processor>,
    estates: Vec<(PathBuf, Range<usize>, bool)>,
    folder: PathBuf,
    open: impl Fn(PathBuf) -> Result<State>,
) -> Result<Snapshot> {
    let mut state = open(folder)?;
    processor.restore(&state)?;
    for (folder, groups, has_copies) in estates {
        let estate = Estate { state: &open(folder)?, has_copies, groups };
        for scope in estate.groups().map(Scope::Group) {
            for pair in estate.state.scan(scope, &[]) {
                let (key, value) = pair?;
                state.put(scope, &key, value)?;
            }
        }
        let heir = processor.heir().ok_or_else(|| Error::Refused("the processor cannot take over state".into()))?;
        heir.inherit(&estate, &mut state)?;
        processor.flush(&mut state)?;
    }
    state.snapshot()
}
