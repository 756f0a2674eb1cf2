//! One group, as a state machine: requests and the time go in, and answers for waiting requests come out. Pure.
//!
//! | Phase | Left when | For |
//! | --- | --- | --- |
//! | empty | a member joins | joining |
//! | joining | all have joined, or the rebalance time-out drops the rest | syncing, in a new generation |
//! | syncing | the leader sends the assignments | stable |
//! | syncing | the rebalance time-out drops those that have not asked for theirs | joining |
//! | syncing, stable | a member comes, changes, leaves or expires, or the leader of a stable group joins | joining |
//! | any | the last member goes | empty |

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, FencedInstanceId, GroupMaxSizeReached, IllegalGeneration, InconsistentGroupProtocol, RebalanceInProgress,
    UnknownMemberId,
};
use tokio::time::Instant;

use super::member::{Identity, Member, Profile, Ticket};
use crate::limits::{EMPTY_GROUP, GATHERING, MEMBER_OVERHEAD_BYTES, MEMBERS};

pub struct Join {
    /// Empty for a newcomer.
    pub member: String,
    /// The id that a newcomer gets.
    pub fresh_id: String,
    /// Whether a newcomer can be sent back to join under its id, so that a lost answer leaves no ghost in the group.
    pub takes_invitation: bool,
    /// Whether a leader can be told to leave the assignments as they are.
    pub can_skip_assignment: bool,
    pub kind: String,
    pub profile: Profile,
}

pub struct Sync<'a> {
    pub from: Identity<'a>,
    pub generation: i32,
    pub kind: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member. Only the leader's count.
    pub assignments: BTreeMap<&'a str, &'a [u8]>,
}

/// The answer to a join or a sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Join again, under this id.
    Invited(String),
    Joined(Welcome),
    Assigned {
        kind: String,
        protocol: String,
        assignment: Bytes,
    },
    Refused(ResponseError),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Welcome {
    pub generation: i32,
    pub kind: String,
    pub protocol: String,
    pub leader: String,
    pub member: String,
    /// Each member's id, instance and metadata, for the leader alone.
    pub members: Vec<(String, Option<String>, Bytes)>,
    pub skips_assignment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty { since: Instant },
    Joining { earliest: Instant, deadline: Instant },
    Syncing { deadline: Instant },
    Stable,
}

pub struct Group {
    phase: Phase,
    generation: i32,
    /// "consumer", for all but tools that use groups for ends of their own.
    pub kind: String,
    /// Every member knows it, while the group is syncing or stable.
    protocol: String,
    leader: String,
    pub members: BTreeMap<String, Member>,
    /// Ids that have been given out and not used, each with when it lapses.
    invited: BTreeMap<String, Instant>,
    /// Every ticket that is handed in comes out here, once.
    pub outbox: Vec<(Ticket, Outcome)>,
}

impl Group {
    pub fn new(now: Instant) -> Self {
        let (kind, protocol, leader, members, invited, outbox) = Default::default();
        Self { phase: Phase::Empty { since: now }, generation: 0, kind, protocol, leader, members, invited, outbox }
    }

    /// Kafka's name for its phase.
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty { .. } => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// The protocol under which the members hold their assignments, if they do.
    pub fn settled_protocol(&self) -> Option<&str> {
        (self.phase == Phase::Stable).then_some(&self.protocol)
    }

    pub fn bytes(&self) -> usize {
        let members = self.members.iter().map(|(id, it)| id.len() + it.profile.bytes() + it.assignment.len());
        members.chain(self.invited.keys().map(|id| MEMBER_OVERHEAD_BYTES + id.len())).sum()
    }

    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    /// Whether nothing is lost by forgetting it.
    pub fn is_stale(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Empty { since } if self.is_vacant() && (self.kind.is_empty() || now >= since + EMPTY_GROUP))
    }

    /// Makes a group without members as if it had never had any.
    pub fn forget(&mut self) {
        self.kind.clear();
        self.invited.clear();
    }

    /// Does all that is due by `now`. Call it before anything else.
    pub fn tick(&mut self, now: Instant) {
        self.invited.retain(|_, lapses| now < *lapses);
        let phase = self.phase;
        self.remove_where(now, |_, member| {
            let is_late = match phase {
                // A static member may be restarting, and keeps its place for its whole session.
                Phase::Joining { deadline, .. } => now >= deadline && member.profile.instance.is_none(),
                Phase::Syncing { deadline } => now >= deadline,
                Phase::Empty { .. } | Phase::Stable => false,
            };
            member.has_expired(now) || (is_late && member.waiting.is_none())
        });
        self.try_to_end_joining(now);
    }

    pub fn join(&mut self, ticket: Ticket, join: Join, now: Instant) {
        match self.try_join(ticket, join, now) {
            Ok(None) => self.try_to_end_joining(now),
            Ok(Some(outcome)) => self.outbox.push((ticket, outcome)),
            Err(error) => self.outbox.push((ticket, Outcome::Refused(error))),
        }
    }

    pub fn sync(&mut self, ticket: Ticket, sync: &Sync, now: Instant) {
        if let Err(error) = self.try_sync(ticket, sync, now) {
            self.outbox.push((ticket, Outcome::Refused(error)));
        }
    }

    pub fn heartbeat(&mut self, from: Identity, generation: i32, now: Instant) -> Result<(), ResponseError> {
        self.hear(from, generation, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// A tool may name a static member by its instance alone.
    pub fn leave(&mut self, who: Identity, now: Instant) -> Result<(), ResponseError> {
        if self.invited.remove(who.member).is_some() {
            return Ok(());
        }
        let leaver = match who.instance.and_then(|instance| self.holder(instance)) {
            Some(holder) if who.member.is_empty() => holder.clone(),
            _ => self.identify(who).map(|()| who.member.to_owned())?,
        };
        self.remove_where(now, |id, _| id == leaver);
        self.try_to_end_joining(now);
        Ok(())
    }

    /// Members may commit while the group is joining, which is how they hand their partitions over. A client that is
    /// no member gives no generation, and may commit only while there are none.
    pub fn check_commit(&mut self, from: Identity, generation: i32, now: Instant) -> Result<(), ResponseError> {
        if generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.hear(from, generation, now)?;
        if matches!(self.phase, Phase::Syncing { .. }) { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// `None` if the member is left waiting.
    fn try_join(&mut self, ticket: Ticket, join: Join, now: Instant) -> Result<Option<Outcome>, ResponseError> {
        let Join { member, fresh_id, kind, profile, .. } = join;
        let instance = profile.instance.as_deref();
        let holder = instance.and_then(|instance| self.holder(instance)).cloned();
        // The id under which the group knows it so far.
        let old_id = match member.as_str() {
            "" => holder,
            _ if holder.is_none() && self.invited.contains_key(&member) => None,
            _ => self.identify(Identity { member: &member, instance }).map(|()| Some(member.clone()))?,
        };
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != old_id.as_ref());
        let is_shared = |name: &str| others().all(|(_, other)| other.profile.metadata(name).is_some());
        if (others().next().is_some() && kind != self.kind) || !profile.protocols.iter().any(|(it, _)| is_shared(it)) {
            return Err(InconsistentGroupProtocol);
        }
        if member.is_empty() && old_id.is_none() {
            if self.members.len() + self.invited.len() >= MEMBERS {
                return Err(GroupMaxSizeReached);
            }
            if join.takes_invitation && instance.is_none() {
                self.invited.insert(fresh_id.clone(), now + profile.session_timeout);
                return Ok(Some(Outcome::Invited(fresh_id)));
            }
        }

        let id = if member.is_empty() { fresh_id } else { member };
        self.invited.remove(&id);
        let old = old_id.as_ref().and_then(|old_id| self.members.remove(old_id));
        let is_restart = old_id.as_ref().is_some_and(|old_id| *old_id != id);
        if let Some(superseded) = old.as_ref().and_then(|old| old.waiting) {
            let error = if is_restart { FencedInstanceId } else { RebalanceInProgress };
            self.outbox.push((superseded, Outcome::Refused(error)));
        }
        let was_leader = old_id.as_ref() == Some(&self.leader);
        let changes_nothing = old.as_ref().is_some_and(|old| match self.phase {
            _ if kind != self.kind => false,
            // Its metadata differs, since it has forgotten what it owned.
            Phase::Stable if is_restart => {
                profile.metadata(&self.protocol).is_some() && profile.topics() == old.profile.topics()
            }
            // A leader joins again when it sees that the topics have changed.
            Phase::Stable => !was_leader && profile.protocols == old.profile.protocols,
            // The leader is assigning to the old id.
            Phase::Syncing { .. } => !is_restart && profile.protocols == old.profile.protocols,
            Phase::Empty { .. } | Phase::Joining { .. } => false,
        });
        let assignment = old.map(|old| old.assignment).unwrap_or_default();
        self.members.insert(id.clone(), Member { profile, assignment, waiting: None, heard: now });
        self.kind = kind;
        if was_leader {
            self.leader.clone_from(&id);
        }
        if !changes_nothing {
            self.begin_joining(now);
            self.members.entry(id).and_modify(|member| member.waiting = Some(ticket));
            return Ok(None);
        }
        let mut welcome = self.welcome(&id);
        match old_id.filter(|_| is_restart && was_leader) {
            Some(_) if join.can_skip_assignment => welcome.skips_assignment = true,
            // New assignments would reach nobody, so it must not learn that it leads.
            Some(old_id) => (welcome.leader, welcome.members) = (old_id, Vec::new()),
            None => {}
        }
        Ok(Some(Outcome::Joined(welcome)))
    }

    fn try_sync(&mut self, ticket: Ticket, sync: &Sync, now: Instant) -> Result<(), ResponseError> {
        self.hear(sync.from, sync.generation, now)?;
        if matches!(self.phase, Phase::Joining { .. }) {
            return Err(RebalanceInProgress);
        }
        if sync.kind.is_some_and(|it| it != self.kind) || sync.protocol.is_some_and(|it| it != self.protocol) {
            return Err(InconsistentGroupProtocol);
        }
        let superseded = self.members.get_mut(sync.from.member).and_then(|member| member.waiting.replace(ticket));
        self.outbox.extend(superseded.map(|ticket| (ticket, Outcome::Refused(RebalanceInProgress))));
        if self.phase != Phase::Stable && sync.from.member == self.leader {
            for (id, member) in &mut self.members {
                member.assignment = Bytes::copy_from_slice(sync.assignments.get(id.as_str()).unwrap_or(&&[][..]));
            }
            self.phase = Phase::Stable;
        }
        if self.phase == Phase::Stable {
            self.answer_waiting(now, |group, _, member| Outcome::Assigned {
                kind: group.kind.clone(),
                protocol: group.protocol.clone(),
                assignment: member.assignment.clone(),
            });
        }
        Ok(())
    }

    fn holder(&self, instance: &str) -> Option<&String> {
        self.members.iter().find(|(_, it)| it.profile.instance.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn identify(&self, Identity { member, instance }: Identity) -> Result<(), ResponseError> {
        match instance.map(|instance| self.holder(instance)) {
            Some(Some(holder)) if holder != member => Err(FencedInstanceId),
            None | Some(Some(_)) if self.members.contains_key(member) => Ok(()),
            _ => Err(UnknownMemberId),
        }
    }

    /// Renews the session of a member of this generation.
    fn hear(&mut self, from: Identity, generation: i32, now: Instant) -> Result<(), ResponseError> {
        self.identify(from)?;
        if generation != self.generation {
            return Err(IllegalGeneration);
        }
        self.members.get_mut(from.member).into_iter().for_each(|member| member.heard = now);
        Ok(())
    }

    fn remove_where(&mut self, now: Instant, is_gone: impl Fn(&str, &Member) -> bool) {
        let gone: Vec<_> = self.members.extract_if(.., |id, member| is_gone(id, member)).collect();
        if gone.is_empty() {
            return;
        }
        let tickets = gone.into_iter().filter_map(|(_, member)| member.waiting);
        self.outbox.extend(tickets.map(|ticket| (ticket, Outcome::Refused(UnknownMemberId))));
        if self.members.is_empty() {
            self.phase = Phase::Empty { since: now };
        } else {
            self.begin_joining(now);
        }
    }

    fn begin_joining(&mut self, now: Instant) {
        let earliest = match self.phase {
            Phase::Joining { .. } => return,
            Phase::Empty { .. } => now + GATHERING,
            Phase::Syncing { .. } | Phase::Stable => now,
        };
        self.answer_waiting(now, |_, _, _| Outcome::Refused(RebalanceInProgress));
        self.phase = Phase::Joining { earliest, deadline: now + self.rebalance_timeout() };
    }

    fn try_to_end_joining(&mut self, now: Instant) {
        let Phase::Joining { earliest, deadline } = self.phase else { return };
        let has_joined = |member: &Member| member.waiting.is_some();
        let is_excused = |member: &Member| now >= deadline && member.profile.instance.is_some();
        if now < earliest || !self.members.values().all(|member| has_joined(member) || is_excused(member)) {
            return;
        }
        let joined = self.members.iter().filter(|(_, member)| has_joined(member));
        let Some((leader, _)) = joined.max_by_key(|(id, _)| **id == self.leader) else { return };
        self.leader = leader.clone();
        self.protocol = self.vote();
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.phase = Phase::Syncing { deadline: now + self.rebalance_timeout() };
        self.answer_waiting(now, |group, id, _| Outcome::Joined(group.welcome(id)));
    }

    /// Of the protocols that all members know, the one that most of them like best.
    fn vote(&self) -> String {
        let profiles = || self.members.values().map(|member| &member.profile);
        let offered = profiles().take(1).flat_map(|first| &first.protocols).map(|(name, _)| name);
        let shared = offered.filter(|name| profiles().all(|profile| profile.metadata(name).is_some()));
        let mut votes: BTreeMap<_, _> = shared.map(|name| (name, 0)).collect();
        for profile in profiles() {
            if let Some((best, _)) = profile.protocols.iter().find(|(name, _)| votes.contains_key(name)) {
                *votes.entry(best).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    fn welcome(&self, id: &str) -> Welcome {
        let describe = |(id, Member { profile, .. }): (&String, &Member)| {
            (id.clone(), profile.instance.clone(), profile.metadata(&self.protocol).cloned().unwrap_or_default())
        };
        Welcome {
            generation: self.generation,
            kind: self.kind.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member: id.to_owned(),
            members: if id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() },
            skips_assignment: false,
        }
    }

    /// Their sessions begin again, since they could not send heartbeats while they waited.
    fn answer_waiting(&mut self, now: Instant, outcome: impl Fn(&Self, &str, &Member) -> Outcome) {
        let answer = |(id, member): (&String, &Member)| Some((member.waiting?, outcome(self, id, member)));
        let answers: Vec<_> = self.members.iter().filter_map(answer).collect();
        self.outbox.extend(answers);
        for member in self.members.values_mut() {
            if member.waiting.take().is_some() {
                member.heard = now;
            }
        }
    }
}
