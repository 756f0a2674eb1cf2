//! Rebalancing, on a clock that moves only when all is waiting.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use tokio::time::{Instant, sleep};

use crate::fuzz::samples::{self, TOPIC, name};
use crate::rig::{Client, Rig, result};

type Verdict = Result<(), ResponseError>;

struct Member {
    client: Client,
    join: JoinGroupRequest,
    welcome: JoinGroupResponse,
}

impl Member {
    /// Has an id, and has yet to join under it.
    async fn invited(rig: &mut Rig, protocols: &[&str]) -> Self {
        let (mut client, join) = (rig.pipe(), samples::join("group", protocols));
        let welcome = client.call(9, &join).await;
        assert_eq!(result(welcome.error_code), Err(MemberIdRequired));
        Self { client, join: join.with_member_id(welcome.member_id.clone()), welcome }
    }

    fn fixed(rig: &mut Rig, instance: &str) -> Self {
        let join = samples::join("group", &["range"]).with_group_instance_id(Some(name(instance)));
        Self { client: rig.pipe(), join, welcome: JoinGroupResponse::default() }
    }

    async fn begin_join(&mut self) {
        self.client.send(9, &self.join).await;
        sleep(Duration::from_millis(1)).await;
    }

    async fn end_join(&mut self) -> Verdict {
        self.welcome = self.client.receive::<JoinGroupRequest>(9).await;
        self.join.member_id = self.welcome.member_id.clone();
        result(self.welcome.error_code)
    }

    async fn rejoin(&mut self) -> Verdict {
        self.begin_join().await;
        self.end_join().await
    }

    /// A leader assigns each member its own id.
    async fn sync(&mut self) -> Result<Bytes, ResponseError> {
        let assignments = self.welcome.members.iter().map(|member| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
            assignment.with_assignment(member.member_id.clone().into_bytes())
        });
        let request = SyncGroupRequest::default().with_group_id(name("group")).with_assignments(assignments.collect());
        let request =
            request.with_member_id(self.join.member_id.clone()).with_generation_id(self.welcome.generation_id);
        let answer = self.client.call(5, &request.with_group_instance_id(self.join.group_instance_id.clone())).await;
        result(answer.error_code).map(|()| answer.assignment)
    }

    async fn heartbeat(&mut self) -> Verdict {
        let request =
            HeartbeatRequest::default().with_group_id(name("group")).with_member_id(self.join.member_id.clone());
        let request = request.with_generation_id(self.welcome.generation_id);
        result(
            self.client.call(4, &request.with_group_instance_id(self.join.group_instance_id.clone())).await.error_code,
        )
    }

    /// Sends a heartbeat each second, and returns the first error and the seconds until it.
    async fn beat_until_refused(&mut self) -> (ResponseError, u64) {
        let start = Instant::now();
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Err(error) = self.heartbeat().await {
                return (error, start.elapsed().as_secs());
            }
        }
    }

    async fn commit(&mut self) -> Verdict {
        let request = samples::commit("group", TOPIC, 1).with_member_id(self.join.member_id.clone());
        let request = request.with_generation_id_or_member_epoch(self.welcome.generation_id);
        result(self.client.call(8, &request).await.topics[0].partitions[0].error_code)
    }

    async fn leave(&mut self, who: MemberIdentity) -> Verdict {
        let request = LeaveGroupRequest::default().with_group_id(name("group")).with_members(vec![who]);
        result(self.client.call(5, &request).await.members[0].error_code)
    }

    fn leads(&self) -> bool {
        self.welcome.leader == self.welcome.member_id
    }
}

/// All join. The leader comes back first.
async fn gather<const N: usize>(mut members: [Member; N]) -> [Member; N] {
    for member in &mut members {
        member.begin_join().await;
    }
    for member in &mut members {
        member.end_join().await.unwrap();
    }
    members.sort_by_key(|member| !member.leads());
    members
}

/// All join and sync. The leader comes back first.
async fn settle<const N: usize>(members: [Member; N]) -> [Member; N] {
    let mut members = gather(members).await;
    assert_eq!(members[0].welcome.members.len(), N);
    for member in &mut members {
        assert_eq!(member.sync().await.unwrap(), member.join.member_id.as_bytes());
    }
    members
}

async fn pair(rig: &mut Rig) -> [Member; 2] {
    [Member::invited(rig, &["range"]).await, Member::invited(rig, &["range"]).await]
}

async fn state(rig: &mut Rig) -> (String, usize) {
    let request = DescribeGroupsRequest::default().with_groups(vec![name("group")]);
    let group = rig.pipe().call(5, &request).await.groups.remove(0);
    (group.group_state.to_string(), group.members.len())
}

#[tokio::test(start_paused = true)]
async fn members_come_and_go_and_only_the_present_generation_commits() {
    let mut rig = Rig::inline().await;
    let [mut first, mut second] = settle(pair(&mut rig).await).await;
    assert_eq!((first.welcome.generation_id, second.welcome.members.len()), (1, 0));
    assert_eq!(state(&mut rig).await, ("Stable".into(), 2));

    let mut third = Member::invited(&mut rig, &["range"]).await;
    third.begin_join().await;
    assert_eq!((first.heartbeat().await, first.commit().await), (Err(RebalanceInProgress), Ok(())));
    assert_eq!(state(&mut rig).await, ("PreparingRebalance".into(), 3));
    first.begin_join().await;
    assert_eq!((second.rejoin().await, third.end_join().await, first.end_join().await), (Ok(()), Ok(()), Ok(())));
    assert_eq!((second.heartbeat().await, second.commit().await), (Ok(()), Err(RebalanceInProgress)));
    let (waited, led) =
        tokio::join!(second.sync(), async { (sleep(Duration::from_secs(1)).await, first.sync().await).1 });
    assert!(waited.unwrap() == second.join.member_id.as_bytes() && led.is_ok());

    third.welcome.generation_id = 1;
    assert_eq!((third.heartbeat().await, third.commit().await), (Err(IllegalGeneration), Err(IllegalGeneration)));
    let outsider = rig.pipe().call(8, &samples::commit("group", TOPIC, 0)).await;
    assert_eq!(result(outsider.topics[0].partitions[0].error_code), Err(UnknownMemberId));

    let id = first.join.member_id.clone();
    first.leave(MemberIdentity::default().with_member_id(id)).await.unwrap();
    assert_eq!((first.heartbeat().await, second.heartbeat().await), (Err(UnknownMemberId), Err(RebalanceInProgress)));
    assert_eq!(settle([second, third]).await[0].welcome.generation_id, 3);
}

#[tokio::test(start_paused = true)]
async fn a_follower_starts_a_rebalance_only_with_news_as_a_cooperative_one_does() {
    let mut rig = Rig::inline().await;
    let [mut leader, mut follower] = settle(pair(&mut rig).await).await;
    follower.rejoin().await.unwrap();
    assert_eq!((follower.welcome.generation_id, leader.heartbeat().await), (1, Ok(())));
    follower.join.protocols[0].metadata = "it has given up a partition".into();
    follower.begin_join().await;
    assert_eq!(leader.heartbeat().await, Err(RebalanceInProgress));
    leader.rejoin().await.unwrap();
    assert!(leader.leads() && leader.welcome.members.iter().any(|it| it.metadata == "it has given up a partition"));
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_lasts_for_its_session() {
    let mut rig = Rig::inline().await;
    let [mut dead, mut alive] = settle(pair(&mut rig).await).await;
    assert_eq!(alive.beat_until_refused().await, (RebalanceInProgress, 10));
    settle([alive]).await;
    assert_eq!(dead.rejoin().await, Err(UnknownMemberId));
    sleep(Duration::from_secs(11)).await;
    assert_eq!(state(&mut rig).await, ("Empty".into(), 0));
    sleep(Duration::from_secs(601)).await;
    assert_eq!(state(&mut rig).await, ("Dead".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn one_that_beats_but_neither_joins_nor_assigns_lasts_for_the_rebalance_time_out() {
    let mut rig = Rig::inline().await;
    let [mut leader, mut follower] = gather(pair(&mut rig).await).await;
    let (beats, sync) = tokio::join!(leader.beat_until_refused(), follower.sync());
    assert_eq!((beats, sync), ((UnknownMemberId, 60), Err(RebalanceInProgress)));

    let [mut stuck] = settle([follower]).await;
    let (mut newcomer, start) = (Member::invited(&mut rig, &["range"]).await, Instant::now());
    let beating = async { while stuck.beat_until_refused().await.0 == RebalanceInProgress {} };
    assert_eq!(tokio::join!(newcomer.rejoin(), beating).0, Ok(()));
    assert_eq!((start.elapsed().as_secs(), newcomer.welcome.members.len()), (60, 1));
}

#[tokio::test(start_paused = true)]
async fn the_protocol_is_the_favourite_among_those_that_all_know() {
    let mut rig = Rig::inline().await;
    let mut members = Vec::new();
    for protocols in [&["own", "sticky", "range"][..], &["range", "sticky"], &["own", "range", "sticky"]] {
        members.push(Member::invited(&mut rig, protocols).await);
    }
    let members = settle::<3>(members.try_into().ok().unwrap()).await;
    assert_eq!(members[0].welcome.protocol_name.as_deref(), Some("range"));
    let usual = || samples::join("group", &["range"]);
    for (join, error) in [
        (samples::join("group", &["own"]), InconsistentGroupProtocol),
        (usual().with_protocol_type("connect".into()), InconsistentGroupProtocol),
        (usual().with_session_timeout_ms(1), InvalidSessionTimeout),
        (usual().with_group_id(name("")), InvalidGroupId),
        (usual().with_member_id("made up".into()), UnknownMemberId),
    ] {
        assert_eq!(result(rig.pipe().call(9, &join).await.error_code), Err(error));
    }
    assert_eq!(state(&mut rig).await, ("Stable".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let mut rig = Rig::inline().await;
    let [mut old, mut other] = settle([Member::fixed(&mut rig, "a"), Member::fixed(&mut rig, "b")]).await;
    let instance = old.join.group_instance_id.clone();
    let mut new = Member::fixed(&mut rig, instance.as_ref().unwrap());
    new.rejoin().await.unwrap();
    assert!(new.leads() && new.welcome.skip_assignment);
    assert_eq!(new.sync().await.unwrap(), old.join.member_id.as_bytes());
    assert_eq!((old.heartbeat().await, other.heartbeat().await), (Err(FencedInstanceId), Ok(())));

    let earlier = new.client.call(5, &new.join.clone().with_member_id("".into())).await;
    assert!(earlier.generation_id == 1 && earlier.leader != earlier.member_id && earlier.members.is_empty());
    other.leave(MemberIdentity::default().with_group_instance_id(instance)).await.unwrap();
    assert_eq!(other.heartbeat().await, Err(RebalanceInProgress));
}

#[tokio::test(start_paused = true)]
async fn a_group_in_use_keeps_its_offsets_and_its_members_rejoin_after_a_restart() {
    let mut rig = Rig::inline().await;
    let [mut member, _] = settle(pair(&mut rig).await).await;
    member.commit().await.unwrap();
    let deleted = member.client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![name("group")])).await;
    assert_eq!(result(deleted.results[0].error_code), Err(NonEmptyGroup));
    let deleted = member.client.call(0, &samples::delete_offset("group", TOPIC)).await;
    assert_eq!(result(deleted.topics[0].partitions[0].error_code), Err(GroupSubscribedToTopic));

    rig.cut_power(0);
    member.client = rig.pipe();
    assert_eq!((member.heartbeat().await, member.commit().await), (Err(UnknownMemberId), Err(UnknownMemberId)));
    for (filter, expected) in [("empty", &["group consumer"][..]), ("Stable", &[])] {
        let listed = member.client.call(5, &ListGroupsRequest::default().with_states_filter(vec![filter.into()])).await;
        let listed: Vec<_> = listed.groups.iter().map(|it| format!("{} {}", it.group_id.0, it.protocol_type)).collect();
        assert_eq!(listed, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn members_and_their_memory_are_bounded_and_given_back() {
    let mut rig = Rig::inline().await;
    let mut client = rig.pipe();
    for expected in std::iter::repeat_n(MemberIdRequired, 1000).chain([GroupMaxSizeReached]) {
        assert_eq!(result(client.call(9, &samples::join("group", &["range"])).await.error_code), Err(expected));
    }
    let mut heavy = samples::join("", &["range"]);
    heavy.protocols[0].metadata = vec![0; 7 << 20].into();
    let mut results = Vec::new();
    for at in 0..11 {
        sleep(Duration::from_secs(if at == 10 { 20 } else { 0 })).await;
        results.push(result(client.call(3, &heavy.clone().with_group_id(name(&at.to_string()))).await.error_code));
    }
    assert_eq!(results[8..], [Ok(()), Err(CoordinatorNotAvailable), Ok(())]);
}
