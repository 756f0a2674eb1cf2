"""Producing and fetching."""

import time

import pytest
from confluent_kafka import KafkaError, TopicPartition

from clients import AN_HOUR_AGO, CODECS, DRIVERS, Cluster, Driver, Record, consume, numbered, produce, unique
from processes import PATIENCE, wait_until
from servers import FETCH, PRODUCE

VARIED = [
    Record(b"plain"),
    Record(b"keyed", key=b"key", timestamp=AN_HOUR_AGO + 5000),
    Record(None, key=b"deleted", timestamp=AN_HOUR_AGO - 5000),
    Record(b"", key=b""),
    Record(bytes(range(256)), key=b"\x00\xff\n"),
    Record(b"headed", headers=(("trace", b"first"), ("trace", b"second"), ("empty", b""), ("größe", b"\x00\xff"))),
    Record(b"compressible " * 10_000, timestamp=AN_HOUR_AGO + 1),
]


# KafkaJS comes with gzip alone.
@pytest.mark.parametrize(
    ("client", "codec"),
    [(client, codec) for client in DRIVERS for codec in CODECS if client != "kafkajs" or codec in ("none", "gzip")],
)
def test_records_come_back_as_they_were_sent(relay, client, codec):
    topic = Cluster(relay.address).create()

    assert produce(client, relay.address, topic, VARIED, codec=codec) == [(0, n) for n in range(len(VARIED))]

    # A client that doubts the broker's support for a codec sends plain batches without a word.
    assert (sum(relay.sizes(PRODUCE)) < len(VARIED[-1].value) / 4) == (codec != "none")
    assert consume(client, relay.address, topic, len(VARIED)) == VARIED


def test_clients_read_each_others_records(cluster):
    topic = cluster.create()
    for client in DRIVERS:
        produce(client, cluster.address, topic, VARIED, codec="gzip")
    # Not every client can write this one.
    null_header = Record(b"last", headers=(("null", None),))
    cluster.write(topic, [null_header])

    expected = [*VARIED * len(DRIVERS), null_header]
    for client in DRIVERS:
        assert consume(client, cluster.address, topic, len(expected)) == expected, client


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_every_acks_setting_appends_in_order(cluster, client, acks):
    topic, records = cluster.create(), numbered(0, 500)

    with Driver(client, "produce", cluster.address, topic, acks=acks) as producer:
        producer.send(records)
        producer.finish()
        if acks != 0:
            assert producer.places("acked") == [(0, offset) for offset in range(500)]

    wait_until(lambda: cluster.end(topic) >= 500, "the records")
    assert cluster.read(topic) == records


def test_a_producer_at_its_defaults_creates_a_topic_of_one_partition(cluster, client):
    topic = unique("new")

    assert produce(client, cluster.address, topic, numbered(0, 3)) == [(0, 0), (0, 1), (0, 2)]

    assert cluster.topics()[topic] == 1
    assert cluster.read(topic) == numbered(0, 3)


def test_a_key_keeps_its_partition_and_its_order(cluster, client):
    topic = cluster.create(partitions=4)
    records = [Record(b"%d" % number, key=b"key %d" % (number % 50)) for number in range(1000)]

    produce(client, cluster.address, topic, records)

    partitions = [cluster.read(topic, partition) for partition in range(4)]
    assert all(partitions)
    assert sum(map(len, partitions)) == len(records)
    for held in partitions:
        keys = {record.key for record in held}
        assert held == [record for record in records if record.key in keys]


def test_a_time_finds_the_first_record_that_is_not_older(cluster, client):
    topic = cluster.create()
    for batch in [[10, 20, 30], [25, 60, 40], [50, 70]]:
        cluster.write(topic, [Record(b"timed", timestamp=AN_HOUR_AGO + time) for time in batch])
    # Where the others say that there is none, KafkaJS gives the end.
    expected = {0: 0, 10: 0, 11: 1, 25: 2, 31: 4, 60: 4, 61: 7, 70: 7, 71: 8 if client == "kafkajs" else -1}

    with Driver(client, "offsets", cluster.address, topic, times=[AN_HOUR_AGO + time for time in expected]) as driver:
        driver.finish()
        assert [event["offset"] for event in driver.events("offset")] == list(expected.values())


def test_clients_go_to_the_advertised_address(relay, client):
    topic = Cluster(relay.address).create()

    produce(client, relay.target, topic, numbered(0, 3))
    assert relay.sizes(PRODUCE)
    assert consume(client, relay.target, topic, 3) == numbered(0, 3)
    assert relay.sizes(FETCH)


# Longer than a test waits, so only an append can end such a fetch in time.
LONG_POLL = {"fetch.wait.max.ms": 2 * PATIENCE * 1000, "socket.timeout.ms": 2 * PATIENCE * 1000 + 5000}


def test_a_fetch_at_the_end_waits_for_a_record(relay):
    cluster = Cluster(relay.address)
    topic = cluster.create(partitions=2)
    with cluster.consumer(LONG_POLL) as consumer:
        consumer.assign([TopicPartition(topic, 1, 0)])
        wait_until(lambda: relay.sizes(FETCH), "a fetch")
        cluster.write(topic, [Record(b"elsewhere")], partitions=[0])
        time.sleep(1)
        assert len(relay.sizes(FETCH)) == 1

        cluster.write(topic, [Record(b"awaited")], partitions=[1])
        assert consumer.poll(PATIENCE).value() == b"awaited"


def test_a_fetch_waits_for_as_many_bytes_as_it_asks(relay):
    cluster = Cluster(relay.address)
    topic = cluster.create()
    with cluster.consumer(LONG_POLL | {"fetch.min.bytes": 5000}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        wait_until(lambda: relay.sizes(FETCH), "a fetch")
        cluster.write(topic, [Record(b"small")])
        assert consumer.poll(1) is None

        cluster.write(topic, [Record(b"x" * 5000)])
        assert [consumer.poll(PATIENCE).value() for _ in range(2)] == [b"small", b"x" * 5000]


def test_a_fetch_that_finds_nothing_ends_after_its_wait(relay):
    cluster = Cluster(relay.address)
    with cluster.consumer({"enable.partition.eof": True}) as consumer:
        consumer.assign([TopicPartition(cluster.create(), 0, 0)])
        assert consumer.poll(PATIENCE).error().name() == "_PARTITION_EOF"


def test_a_consumer_past_the_end_is_sent_back(cluster):
    topic = cluster.create()
    cluster.write(topic, numbered(0, 3))
    with cluster.consumer({"auto.offset.reset": "earliest"}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 4)])
        assert consumer.poll(PATIENCE).value() == b"record 0"


def test_a_transactional_producer_is_refused(cluster, client):
    topic = cluster.create()

    with Driver(client, "transact", cluster.address, topic) as producer:
        error = producer.failure()
        if client == "kafkajs":
            # It logs each refusal, but throws an error of its own whatever the reason.
            assert producer.errors().count("Transactional Id authorization failed") == 1
            assert "KafkaJSGroupCoordinatorNotFound" in error["message"]
        else:
            # A client that had been left to retry would report a time-out.
            assert error.get("code") == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, error

    assert cluster.end(topic) == 0
