"""Rebalances."""

import contextlib

import pytest

from clients import DRIVERS, Driver, numbered, only, unique
from processes import PATIENCE, wait_until

PARTITIONS = range(6)


def share_evenly(*members):
    def even():
        for member in members:
            assert member.running(), str(member)
        shares = [member.assignments()[-1] for member in members]
        complete = set().union(*shares) == set(PARTITIONS)
        return complete and all(len(share) == len(PARTITIONS) // len(members) for share in shares) and shares

    return wait_until(even, f"{len(members)} members to share the partitions")


def have_read(offset, *members):
    """The partitions in which each member read that offset, once all have been read."""

    def read():
        found = [{partition for partition, at in member.places("record") if at == offset} for member in members]
        return set().union(*found) == set(PARTITIONS) and found

    return wait_until(read, f"offset {offset} of every partition")


@pytest.mark.parametrize(
    ("client", "rebalance"),
    [(client, "eager") for client in DRIVERS] + [(client, "cooperative") for client in DRIVERS if client != "kafkajs"],
)
def test_members_join_leave_and_die(cluster, client, rebalance):
    topic, group = cluster.create(len(PARTITIONS)), unique("group")

    def append(offset):
        cluster.write(topic, numbered(offset, offset + 1), PARTITIONS)

    with contextlib.ExitStack() as members:

        def join(**options):
            driver = Driver(client, "consume", cluster.address, topic, group=group, rebalance=rebalance, **options)
            return members.enter_context(driver)

        stayer = join()
        append(0)
        have_read(0, stayer)

        # Its session outlasts the test's patience, so the others can learn of its going only from its leaving.
        leaver = join(session_ms=2 * PATIENCE * 1000)
        shares = share_evenly(stayer, leaver)
        append(1)
        assert have_read(1, stayer, leaver) == shares

        history = stayer.assignments()
        gave_up_all = set() in history[history.index(set(PARTITIONS)) :]
        assert gave_up_all == (rebalance == "eager")

        victim = join(session_ms=6000)
        share_evenly(stayer, leaver, victim)
        leaver.finish()
        share_evenly(stayer, victim)
        append(2)
        have_read(2, stayer, victim)

        victim.kill()
        append(3)
        share_evenly(stayer)
        have_read(3, stayer)
        stayer.finish()

        assert {record for member in (stayer, leaver, victim) for record in member.records()} == set(numbered(0, 4))
    assert cluster.committed(group) == dict.fromkeys(PARTITIONS, 4)


@pytest.mark.parametrize(
    ("rebalance", "assignor", "clients"),
    [
        ("eager", "range", ["java", "confluent-kafka", "kafka-python"]),
        ("cooperative", "cooperative-sticky", ["franz-go", "java", "confluent-kafka"]),
    ],
)
def test_different_clients_share_a_group(cluster, rebalance, assignor, clients):
    topic, group = cluster.create(len(PARTITIONS)), unique("group")
    with contextlib.ExitStack() as stack:
        members = [
            stack.enter_context(Driver(client, "consume", cluster.address, topic, group=group, rebalance=rebalance))
            for client in clients
        ]
        shares = share_evenly(*members)
        cluster.write(topic, numbered(0, 1), PARTITIONS)
        assert have_read(0, *members) == shares

        described = only(cluster.admin.describe_consumer_groups([group]))
        assert (described.state.name, described.partition_assignor) == ("STABLE", assignor)
        assigned = [sorted(each.partition for each in m.assignment.topic_partitions) for m in described.members]
        assert sorted(assigned) == sorted(map(sorted, shares))


def test_a_member_with_no_assignor_in_common_is_refused(cluster):
    topic, group = cluster.create(len(PARTITIONS)), unique("group")
    with Driver("confluent-kafka", "consume", cluster.address, topic, group=group) as first:
        share_evenly(first)
        with Driver("java", "consume", cluster.address, topic, group=group, rebalance="cooperative") as second:
            second.wait_until(lambda: second.events("error"), "a refusal")
            assert "InconsistentGroupProtocolException" in second.failure()["message"]
        assert first.assignments() == [set(), set(PARTITIONS)]
