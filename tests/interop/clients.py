"""The clients under test, and the calls with which tests prepare and inspect a broker."""

import contextlib
import functools
import json
import os
import sys
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from processes import PATIENCE, Process, run, wait_until

HERE = Path(__file__).parent
KAFKA_TOOL = [HERE / "kafka.sh", "tool"]
DRIVERS = {
    "confluent-kafka": [sys.executable, HERE / "drivers/python/with_confluent_kafka.py"],
    "kafka-python": [sys.executable, HERE / "drivers/python/with_kafka_python.py"],
    "java": [*KAFKA_TOOL, "Driver"],
    "kafkajs": ["node", HERE / "drivers/node/driver.js"],
    "franz-go": [os.environ["GO_DRIVER"]],
}
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
AN_HOUR_AGO = int(time.time() * 1000) - 3_600_000


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    timestamp: int = AN_HOUR_AGO


def numbered(start, stop):
    return [Record(b"record %d" % number) for number in range(start, stop)]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def _to_hex(data):
    return None if data is None else data.hex()


def _from_hex(text):
    return None if text is None else bytes.fromhex(text)


class Driver(Process):
    """A client in a process of its own: see drivers/README.md."""

    def __init__(self, client, command, bootstrap, topic, **options):
        super().__init__(*DRIVERS[client], command, json.dumps({"bootstrap": bootstrap, "topic": topic, **options}))

    def events(self, *names):
        # What follows the last newline may be half written.
        events = map(json.loads, self.output().split("\n")[:-1])
        return [event for event in events if event["event"] in names]

    def send(self, records):
        lines = (
            {
                "key": _to_hex(record.key),
                "value": _to_hex(record.value),
                "headers": [[name, _to_hex(data)] for name, data in record.headers],
                "timestamp": record.timestamp,
            }
            for record in records
        )
        self.write("".join(json.dumps(line) + "\n" for line in lines))

    def places(self, event):
        # Sorted, because a client may report a batch that it sent again after a later one.
        return sorted((each["partition"], each["offset"]) for each in self.events(event))

    def records(self):
        return [
            Record(
                _from_hex(event["value"]),
                _from_hex(event["key"]),
                tuple((name, _from_hex(data)) for name, data in event["headers"]),
                event["timestamp"],
            )
            for event in self.events("record")
        ]

    def assignments(self):
        """The partitions that it held after each change, beginning with none."""
        held = [set()]
        for event in self.events("assigned", "revoked"):
            change = set.union if event["event"] == "assigned" else set.difference
            held.append(change(held[-1], event["partitions"]))
        return held

    def failure(self):
        self.finish(status=1)
        return self.events("error")[0]


def produce(client, bootstrap, topic, records, **options):
    """Returns the partitions and offsets that the client reports."""
    with Driver(client, "produce", bootstrap, topic, **options) as producer:
        producer.send(records)
        producer.finish()
        return producer.places("acked")


def consume(client, bootstrap, topic, count, group=None):
    """Joins a group, reads at least `count` records, and leaves."""
    with Driver(client, "consume", bootstrap, topic, group=group or unique("group")) as consumer:
        consumer.wait_until(lambda: len(consumer.events("record")) >= count, f"{count} records")
        consumer.finish()
        return consumer.records()


def kcat_command(bootstrap, *arguments):
    return ["kcat", "-F", os.devnull, "-b", bootstrap, "-m", PATIENCE, *arguments]


def kcat(bootstrap, *arguments, **options):
    return run(*kcat_command(bootstrap, *arguments), **options)


def tool(name, bootstrap, *arguments, **options):
    package = "kafka.admin" if name == "ConfigCommand" else "org.apache.kafka.tools"
    return run(*KAFKA_TOOL, f"{package}.{name}", "--bootstrap-server", bootstrap, *arguments, **options)


def only(futures):
    """The result of an admin call about one thing."""
    (future,) = futures.values()
    return future.result(PATIENCE)


def refusal(futures):
    """The error code of an admin call about one thing."""
    try:
        result = only(futures)
    except KafkaException as error:
        return error.args[0].code()
    raise AssertionError(f"not refused: {result}")


class Cluster:
    """A broker as confluent-kafka sees it."""

    def __init__(self, address):
        self.address = address

    @functools.cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.address})

    def disconnect(self):
        """Keeps the admin client from dialling a broker that has gone. The next call makes a new one."""
        vars(self).pop("admin", None)

    def create(self, partitions=1, **config):
        topic = unique("topic")
        only(self.admin.create_topics([NewTopic(topic, partitions, config=config)]))
        wait_until(lambda: self.topics().get(topic) == partitions, "the new topic")
        return topic

    def topics(self):
        """The number of partitions of each."""
        return {name: len(topic.partitions) for name, topic in self.admin.list_topics(timeout=PATIENCE).topics.items()}

    def start(self, topic, partition=0):
        return only(self.admin.list_offsets({TopicPartition(topic, partition): OffsetSpec.earliest()})).offset

    def end(self, topic, partition=0):
        return only(self.admin.list_offsets({TopicPartition(topic, partition): OffsetSpec.latest()})).offset

    def committed(self, group):
        """The offset of each partition, for a group that reads one topic."""
        found = only(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return {each.partition: each.offset for each in found.topic_partitions}

    def commit(self, group, topic, offsets):
        partitions = [TopicPartition(topic, *each) for each in offsets.items()]
        with self.consumer({"group.id": group}) as consumer:
            assert not any(each.error for each in consumer.commit(offsets=partitions, asynchronous=False))

    def write(self, topic, records, partitions=(0,)):
        """Appends the records to each of the partitions."""
        producer = Producer({"bootstrap.servers": self.address, "enable.idempotence": True})
        errors = []
        for partition in partitions:
            for value, key, headers, timestamp in records:
                fields = {"headers": list(headers), "timestamp": timestamp, "partition": partition}
                producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error), **fields)
        assert producer.flush(PATIENCE) == 0
        assert not any(errors)

    def read(self, topic, partition=0):
        """All that the partition holds, having checked that its offsets count from 0."""
        end, records = self.end(topic, partition), []
        with self.consumer() as consumer:
            consumer.assign([TopicPartition(topic, partition, 0)])
            for offset in range(end):
                got = consumer.poll(PATIENCE)
                assert got is not None, f"no record at {offset}"
                assert (got.error(), got.offset()) == (None, offset)
                records.append(Record(got.value(), got.key(), tuple(got.headers() or ()), got.timestamp()[1]))
        return records

    def consumer(self, settings=None):
        defaults = {"bootstrap.servers": self.address, "group.id": "unused", "enable.auto.commit": False}
        return contextlib.closing(Consumer(defaults | {"check.crcs": True} | (settings or {})))
