"""Apache Kafka's own command-line tools. Some of them exit with 0 after an error, so their output is checked."""

import re

from clients import Driver, numbered, tool, unique


def rows(text):
    """The rows of a printed table, by the words of its heading."""
    heading, *rest = [line.split() for line in text.splitlines() if line.strip() and "no active members" not in line]
    return [dict(zip(heading, row, strict=False)) for row in rest]


def test_topics(cluster):
    topic = unique("topic")

    def topics(*arguments, **options):
        return tool("TopicCommand", cluster.address, *arguments, **options)

    create = ["--create", "--topic", topic, "--partitions", 2, "--replication-factor", 1]
    assert f"Created topic {topic}." in topics(*create, "--config", "retention.ms=86400000")
    assert "already exists" in topics(*create, status=1)
    assert topic in topics("--list").split()

    topics("--alter", "--topic", topic, "--partitions", 3)
    described = topics("--describe", "--topic", topic)
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention.ms=86400000", described)
    assert re.findall(r"Partition: (\d)\s+Leader: (?P<id>\d+)\s+Replicas: (?P=id)\s+Isr: (?P=id)", described)
    assert re.findall(r"Partition: (\d)", described) == ["0", "1", "2"]

    topics("--delete", "--topic", topic)
    assert topic not in cluster.topics()


def test_configs(cluster):
    topic = cluster.create()

    def configs(*arguments):
        return tool("ConfigCommand", cluster.address, "--entity-type", "topics", "--entity-name", topic, *arguments)

    def retention(*arguments):
        return dict(re.findall(r"^\s+retention\.(ms|bytes)=(\S+)", configs("--describe", *arguments), re.MULTILINE))

    configs("--alter", "--add-config", "retention.ms=86400000,retention.bytes=5000000")
    assert retention() == {"ms": "86400000", "bytes": "5000000"}
    configs("--alter", "--delete-config", "retention.bytes")
    assert retention("--all") == {"ms": "86400000", "bytes": "-1"}


def test_groups(cluster):
    topic, group = cluster.create(partitions=2), unique("group")

    def groups(*arguments):
        return tool("consumer.group.ConsumerGroupCommand", cluster.address, *arguments)

    def lag():
        table = rows(groups("--describe", "--group", group))
        return {row["PARTITION"]: (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) for row in table}

    cluster.write(topic, numbered(0, 5), partitions=[0, 1])
    with Driver("java", "consume", cluster.address, topic, group=group) as member:
        member.wait_until(lambda: len(member.records()) == 10, "the records")
        assert re.search(r"range\s+Stable\s+1\s*$", groups("--describe", "--group", group, "--state"))
        (row,) = rows(groups("--describe", "--group", group, "--members"))
        assert (row["HOST"], row["#PARTITIONS"]) == ("/127.0.0.1", "2")
        member.finish()
    cluster.write(topic, numbered(5, 8), partitions=[1])

    assert group in groups("--list").split()
    assert lag() == {"0": ("5", "5", "0"), "1": ("5", "8", "3")}
    groups("--reset-offsets", "--group", group, "--topic", topic, "--shift-by", -2, "--execute")
    assert cluster.committed(group) == {0: 3, 1: 3}
    assert "was successful" in groups("--delete", "--group", group)
    assert group not in groups("--list").split()


def test_performance_tools(cluster):
    topic, count = cluster.create(partitions=3), 50_000

    load = ["--topic", topic, "--num-records", count]
    produced = tool("ProducerPerformance", cluster.address, *load, "--record-size", 200, "--throughput", -1)
    assert produced.splitlines()[-1].startswith(f"{count} records sent")
    assert sum(cluster.end(topic, partition) for partition in range(3)) == count

    consumed = tool("ConsumerPerformance", cluster.address, *load, "--timeout", 100_000)
    heading, figures = (line.split(", ") for line in consumed.splitlines()[-2:])
    report = dict(zip(heading, figures, strict=True))
    assert int(report["data.consumed.in.nMsg"]) == count
    assert report["data.consumed.in.MB"] == f"{count * 200 / 2**20:.4f}"


def test_console_tools(cluster):
    topic = cluster.create()

    tool("ConsoleProducer", cluster.address, "--topic", topic, text="one\ntwo\nthree\n")

    assert tool("GetOffsetShell", cluster.address, "--topic", topic) == f"{topic}:0:3\n"
    read = tool("consumer.ConsoleConsumer", cluster.address, "--topic", topic, "--from-beginning", "--max-messages", 3)
    assert read.splitlines()[-3:] == ["one", "two", "three"]
