//! Whether a write is made, is a repeat, or is refused. Pure: it reads the catalog and changes nothing.

use stylus_client::batch::header::Header;
use stylus_client::message::Response;
use stylus_client::protocol::{Append, Claim, Commit, Extent, Guard, PartitionId, Reader, Report, StreamConfig};
use stylus_client::{Epoch, Error, Offset, Timestamp, batch, limits};

use super::catalog::{Catalog, Change, Owner};
use super::refusal::{Refusal, Rule};
use super::{Write, admin, bookmarks};

/// What to do about a write that is not refused. For a repeat, nothing but answer.
pub struct Decision {
    pub change: Option<Change>,
    /// Valid batches for partitions that exist, each with its number of records.
    pub appends: Vec<(Append, u32)>,
    pub answer: Response,
}

impl Decision {
    pub fn new(change: Option<Change>, answer: Response) -> Self {
        Self { change, appends: Vec::new(), answer }
    }
}

pub fn decide(catalog: &Catalog, write: Write, now: Timestamp) -> Result<Decision, Refusal> {
    match write {
        Write::Create(config) => create(catalog, config, now),
        Write::Grow(config) => admin::grow(catalog, config, now),
        Write::Claim { journal, token } => claim(catalog, journal, token),
        Write::Commit(request) => commit(catalog, request),
        Write::Register(reader) => register(catalog, reader),
        Write::Report(request) => report(catalog, request),
        Write::Forget(journal) => {
            let known = catalog.readers.contains_key(&journal);
            Ok(Decision::new(known.then_some(Change::Forget(journal)), Response::Forgotten(known)))
        }
        Write::Append(request) => append(catalog, request),
        Write::Admin(name, request) => admin::decide(catalog, name, request, now),
        Write::Bookmark(moves) => bookmarks::decide(catalog, moves, now),
        Write::Ungroup(group) => {
            let known = catalog.bookmarks.contains_key(&group);
            Ok(Decision::new(known.then_some(Change::Ungroup(group)), Response::Forgotten(known)))
        }
    }
}

fn refuse<T>(why: String) -> Result<T, Refusal> {
    Err(Error::Refused(why).into())
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.is_empty() || name.len() > limits::NAME_BYTES || name.starts_with('.') || !name.bytes().all(allowed) {
        let (shown, most) = (name.chars().take(limits::NAME_BYTES).collect::<String>(), limits::NAME_BYTES);
        return Rule::ValidName.broken(format!(
            "{shown:?} cannot name a stream; use 1 to {most} ASCII letters, digits, `_`, `-` and `.`, with no `.` first"
        ));
    }
    Ok(())
}

pub fn create(catalog: &Catalog, config: StreamConfig, time: Timestamp) -> Result<Decision, Refusal> {
    let StreamConfig { name, partitions, .. } = &config;
    check_name(name)?;
    if !(1..=limits::PARTITIONS).contains(partitions) {
        let how = format!("stream {name} cannot have {partitions} partitions; use 1 to {}", limits::PARTITIONS);
        return Rule::PartitionCount.broken(how);
    }
    match catalog.streams.get(name).map(|stream| &stream.config) {
        // A node's streams keep the partitions of the most shards that it has had, and only a rescale adds any.
        Some(old) if old.partitions != *partitions && old.owned && config.owned => {
            create(catalog, StreamConfig { partitions: old.partitions, ..config }, time)
        }
        Some(old) if old.partitions != *partitions => refuse(format!(
            "stream {name} exists with {0} partitions, not {partitions}; ask for {0}, or use another name",
            old.partitions
        )),
        Some(old) if old.owned != config.owned => {
            let (is, wanted) = if old.owned { ("a node", "outside") } else { ("outside", "a node") };
            let or = if old.owned { "" } else { ", or delete the topic if a Kafka client made it by asking for it" };
            refuse(format!("stream {name} exists and is written from {is}, not from {wanted}; use another name{or}"))
        }
        Some(old) if *old == config => Ok(Decision::new(None, Response::Done)),
        _ => Ok(Decision::new(Some(Change::Stream { number: catalog.number_for(name), config, time }), Response::Done)),
    }
}

fn claim(catalog: &Catalog, journal: PartitionId, token: u64) -> Result<Decision, Refusal> {
    let (stream, partition) = catalog.partition(&journal)?;
    if !stream.config.owned {
        return refuse(format!("{journal} is written from outside, so it cannot be a journal; use an owned stream"));
    }
    let repeat = partition.owner.filter(|owner| owner.token == token);
    let owner = repeat.unwrap_or_else(|| {
        let epoch = Epoch(partition.owner.map_or(0, |owner| owner.epoch.0) + 1);
        Owner { epoch, token, from: partition.end }
    });
    let claim = Claim { epoch: owner.epoch, extent: Extent { end: owner.from, ..partition.extent() } };
    Ok(Decision::new(repeat.is_none().then_some(Change::Claim { journal, owner }), Response::Claim(claim)))
}

/// The journal's owner and end, if `epoch` is that owner.
fn check_epoch(catalog: &Catalog, journal: &PartitionId, epoch: Epoch) -> Result<(Owner, Offset), Refusal> {
    let (_, partition) = catalog.partition(journal)?;
    match partition.owner {
        Some(owner) if owner.epoch == epoch => Ok((owner, partition.end)),
        Some(owner) if owner.epoch > epoch => {
            Err(Error::Fenced { journal: journal.clone(), epoch, newest: owner.epoch }.into())
        }
        _ => refuse(format!("epoch {epoch} of {journal} was never granted; claim the journal first")),
    }
}

fn commit(catalog: &Catalog, Commit { guard, appends }: Commit) -> Result<Decision, Refusal> {
    let (is_new, journal) = match &guard {
        Guard::Producer { id, sequence } => (is_next_sequence(catalog, *id, *sequence)?, None),
        Guard::Journal { journal, epoch, at, .. } => (is_next_entry(catalog, journal, *epoch, *at)?, Some(journal)),
    };
    if !is_new {
        return Ok(Decision::new(None, Response::Done));
    }
    let checked = |append: Append| check_append(catalog, &append, journal).map(|records| (append, records));
    let appends = appends.into_iter().map(checked).collect::<Result<Vec<_>, _>>()?;
    let change = match guard {
        Guard::Producer { id, sequence } => Some(Change::Sequence { producer: id, sequence }),
        Guard::Journal { journal, positions, .. } => {
            let to_journal = appends.iter().filter(|(append, _)| append.to == journal);
            let entries: u64 = to_journal.map(|(_, records)| u64::from(*records)).sum();
            if entries != 1 {
                return refuse(format!("a commit holds {entries} entries for {journal}; it must hold exactly one"));
            }
            (!positions.is_empty()).then_some(Change::Positions { journal, positions })
        }
    };
    Ok(Decision { change, appends, answer: Response::Done })
}

fn append(catalog: &Catalog, append: Append) -> Result<Decision, Refusal> {
    let records = check_append(catalog, &append, None)?;
    let (stream, partition) = catalog.partition(&append.to)?;
    let mut change = None;
    if let Some(sender) = Header::read(&append.batch).sender {
        let key = (stream.number, append.to.partition, sender.id);
        if let Some(offset) = catalog.senders.judge(key, sender, records)? {
            return Ok(Decision::new(None, Response::Offset(offset)));
        }
        change = Some(Change::Sent { key, epoch: sender.epoch, sent: (sender.sequence, records, partition.end) });
    }
    Ok(Decision { change, appends: vec![(append, records)], answer: Response::Offset(partition.end) })
}

/// False for a repeat.
fn is_next_sequence(catalog: &Catalog, id: u64, sequence: u64) -> Result<bool, Refusal> {
    let next = match catalog.producers.get(&id) {
        Some(producer) if sequence <= producer.sequence => return Ok(false),
        Some(producer) => producer.sequence + 1,
        // It may have been forgotten during a long silence, and must be able to go on.
        None if catalog.producers.len() >= crate::limits::PRODUCERS => sequence,
        None => 0,
    };
    if sequence != next {
        return refuse(format!(
            "producer {id:016x} sent commit {sequence} where {next} comes next; send one at a time, in order"
        ));
    }
    Ok(true)
}

/// False for a repeat.
fn is_next_entry(catalog: &Catalog, journal: &PartitionId, epoch: Epoch, at: Offset) -> Result<bool, Refusal> {
    let (owner, end) = check_epoch(catalog, journal, epoch)?;
    if at < owner.from {
        return refuse(format!("an earlier epoch wrote entry {at} of {journal}; epoch {epoch} must go on from {end}"));
    }
    if at > end {
        return refuse(format!("entry {at} does not follow {journal}, which ends at {end}; commit one step at a time"));
    }
    Ok(at == end)
}

/// The number of records, if the holder of `journal` (or an outside producer) may make this append.
fn check_append(
    catalog: &Catalog,
    Append { to, batch }: &Append,
    journal: Option<&PartitionId>,
) -> Result<u32, Refusal> {
    let (stream, partition) = catalog.partition(to)?;
    if stream.config.owned && journal.is_none() {
        let how = format!("stream {} is owned by a node, which alone writes it; use a source stream", to.stream);
        return Rule::Ownership.broken(how);
    }
    if partition.owner.is_some() && journal != Some(to) {
        return refuse(format!("{to} is the journal of another shard; only its owner may append to it"));
    }
    batch::validate(batch).or_else(|fault| {
        let how = format!("a batch of {} bytes for {to} is not valid: {fault}; nothing was appended", batch.len());
        Rule::ValidBatch.broken(how)
    })
}

fn register(catalog: &Catalog, reader: Reader) -> Result<Decision, Refusal> {
    for id in reader.reads.iter().chain(&reader.needs).chain([&reader.journal]) {
        check_name(&id.stream)?;
    }
    let is_known = catalog.readers.get(&reader.journal).is_some_and(|progress| progress.reader == reader);
    Ok(Decision::new((!is_known).then_some(Change::Register(reader)), Response::Done))
}

fn report(catalog: &Catalog, report: Report) -> Result<Decision, Refusal> {
    check_epoch(catalog, &report.journal, report.epoch)?;
    if !catalog.readers.contains_key(&report.journal) {
        return refuse(format!("no reader has the journal {}; register it before it reports", report.journal));
    }
    Ok(Decision::new(Some(Change::Report(report)), Response::Done))
}
