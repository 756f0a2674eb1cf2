"""kcat, which cannot set a record's timestamp or give each record headers of its own."""

import json
import time

import pytest

from clients import AN_HOUR_AGO, CODECS, Cluster, Record, kcat, numbered, unique
from processes import wait_until
from servers import PRODUCE


def lines(records):
    return "".join(record.value.decode() + "\n" for record in records)


@pytest.mark.parametrize("codec", CODECS)
def test_records_come_back_as_they_were_sent(relay, codec):
    topic, long = unique("new"), "compressible " * 10_000
    headers = ["-H", "trace=first", "-H", "trace=second", "-H", "null"]
    before = int(time.time() * 1000)

    kcat(relay.address, "-P", "-t", topic, "-z", codec, "-K:", "-Z", *headers, text=f"a:one\nb:\n{long}\n")

    assert (sum(relay.sizes(PRODUCE)) < len(long) / 4) == (codec != "none")
    got = [json.loads(line) for line in kcat(relay.address, "-C", "-t", topic, "-e", "-J").splitlines()]
    assert [(each["offset"], each["key"], each["payload"]) for each in got] == [
        (0, "a", "one"),
        (1, "b", None),
        (2, None, long),
    ]
    for each in got:
        assert each["headers"] == ["trace", "first", "trace", "second", "null", None]
        assert each["tstype"] == "create"
        assert before <= each["ts"] <= time.time() * 1000


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_every_acks_setting_appends_in_order(cluster, acks):
    topic, text = cluster.create(), lines(numbered(0, 500))

    kcat(cluster.address, "-P", "-t", topic, "-X", f"acks={acks}", text=text)

    wait_until(lambda: cluster.end(topic) >= 500, "the records")
    assert lines(cluster.read(topic)) == text


def test_a_group_resumes_from_its_committed_offsets(cluster):
    topic, group = cluster.create(), unique("group")
    for records in numbered(0, 5), numbered(5, 8):
        cluster.write(topic, records)
        assert kcat(cluster.address, "-G", group, "-X", "auto.offset.reset=earliest", "-e", topic) == lines(records)
        assert cluster.committed(group) == {0: cluster.end(topic)}


def test_reading_from_a_time_or_an_offset(cluster):
    topic = cluster.create()
    cluster.write(topic, [Record(b"%d" % number, timestamp=AN_HOUR_AGO + 10 * number) for number in range(5)])

    def read(*arguments):
        return kcat(cluster.address, "-C", "-t", topic, "-e", *arguments).split()

    assert kcat(cluster.address, "-Q", "-t", f"{topic}:0:{AN_HOUR_AGO + 11}") == f"{topic} [0] offset 2\n"
    assert read("-o", f"s@{AN_HOUR_AGO + 11}", "-o", f"e@{AN_HOUR_AGO + 40}") == ["2", "3"]
    assert read("-o", "3", "-f", "%o:%T\n") == [f"3:{AN_HOUR_AGO + 30}", f"4:{AN_HOUR_AGO + 40}"]
    assert read("-o", "-1") == ["4"]
    assert read("-o", "end") == []


def test_metadata_names_the_listener(cluster):
    topic = cluster.create(partitions=3)

    metadata = json.loads(kcat(cluster.address, "-L", "-J", "-t", topic))

    (broker,) = metadata["brokers"]
    assert (broker["name"], broker["id"]) == (cluster.address, metadata["controllerid"])
    alone = [{"id": broker["id"]}]
    partitions = [{"partition": n, "leader": broker["id"], "replicas": alone, "isrs": alone} for n in range(3)]
    assert metadata["topics"] == [{"topic": topic, "partitions": partitions}]


def test_metadata_names_the_advertised_address(relay):
    topic = Cluster(relay.address).create()

    metadata = json.loads(kcat(relay.target, "-L", "-J", "-t", topic))

    assert [broker["name"] for broker in metadata["brokers"]] == [relay.address]
