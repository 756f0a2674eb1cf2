"""What outlives a broker that is killed."""

import pytest

from clients import DRIVERS, Driver, consume, kcat_command, numbered, only, unique
from processes import Process, wait_until
from servers import Relay, Server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, "broker") as server:
        yield server


class Kcat(Process):
    def __init__(self, bootstrap, topic):
        # Without -E it exits when it has no broker.
        super().__init__(*kcat_command(bootstrap, "-P", "-E", "-t", topic, "-X", "enable.idempotence=true"))

    def send(self, records):
        self.write("".join(record.value.decode() + "\n" for record in records))


@pytest.mark.parametrize("client", [*DRIVERS, "kcat"])
def test_an_idempotent_producer_loses_and_repeats_nothing(tmp_path, client):
    """The broker dies holding batches whose answers were lost, so the producer has to send them again."""
    with Relay() as relay, Server(tmp_path, "broker", "--kafka-advertise", relay.address) as server:
        relay.target = server.address
        cluster = server.cluster
        topic, sent = cluster.create(), []
        with (
            Kcat(relay.address, topic)
            if client == "kcat"
            else Driver(client, "produce", relay.address, topic, idempotent=True)
        ) as producer:

            def send_more():
                records = numbered(len(sent), len(sent) + 100)
                producer.send(records)
                sent.extend(records)

            def crash():
                before = len(sent)
                send_more()
                send_more()
                producer.wait_until(lambda: cluster.end(topic) > before, "new records")
                relay.losing, relay.lost = True, False
                send_more()
                producer.wait_until(lambda: relay.lost, "an answer to lose")
                server.kill()
                relay.losing = False
                server.start()

            crash()
            crash()
            send_more()
            producer.finish()
            if client != "kcat":
                assert producer.places("acked") == [(0, offset) for offset in range(len(sent))]

        assert [record.value for record in cluster.read(topic)] == [record.value for record in sent]


def test_a_group_resumes_from_its_committed_offsets(server, client):
    cluster, group = server.cluster, unique("group")
    topic = cluster.create(partitions=2)
    cluster.write(topic, numbered(0, 5), partitions=[0, 1])
    assert sorted(consume(client, server.address, topic, 10, group)) == sorted(numbered(0, 5) * 2)
    cluster.write(topic, numbered(5, 8), partitions=[1])

    server.kill()
    server.start()

    assert cluster.committed(group) == {0: 5, 1: 5}
    assert consume(client, server.address, topic, 3, group) == numbered(5, 8)
    assert cluster.committed(group) == {0: 5, 1: 8}


def test_a_member_carries_on(server, client):
    cluster, group = server.cluster, unique("group")
    topic = cluster.create()
    cluster.write(topic, numbered(0, 5))
    with Driver(client, "consume", server.address, topic, group=group) as member:
        member.wait_until(lambda: cluster.committed(group) == {0: 5}, "a commit")

        server.kill()
        server.start()

        cluster.write(topic, numbered(5, 10))
        member.wait_until(lambda: cluster.committed(group) == {0: 10}, "a commit after the restart")
        # It may read the new records both before and after it finds that it must join again.
        records = member.records()
        assert records[:5] == numbered(0, 5)
        assert set(records[5:]) == set(numbered(5, 10))


def test_the_lag_of_a_group_is_in_the_metrics(server):
    cluster, group = server.cluster, unique("group")
    topic = cluster.create(partitions=2)
    cluster.write(topic, numbered(0, 10), partitions=[0, 1])
    cluster.commit(group, topic, {0: 4, 1: 10})

    def lag(unit):
        name = f"stylus_group_lag_{unit}"
        return [server.metric(name, group=group, stream=topic, partition=partition) for partition in (0, 1)]

    def check():
        wait_until(lambda: lag("records") == [6, 0], "the lag in records")
        behind, caught_up = wait_until(lambda: (seconds := lag("seconds"))[0] and seconds, "the lag in seconds")
        # It counts from the append, and not from the records' timestamps of an hour ago.
        assert 0 < behind < 3600
        assert caught_up == 0

    check()
    server.kill()
    server.start()
    check()

    cluster.commit(group, topic, {0: 10})
    cluster.write(topic, numbered(10, 12), partitions=[1])
    wait_until(lambda: lag("records") == [0, 2], "the new lag")

    only(cluster.admin.delete_consumer_groups([group]))
    wait_until(lambda: lag("records") == [None, None], "the group to go from the metrics")
