"""Kafka clients at both ends of `stylus run`."""

import json

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import NewPartitions

from clients import Driver, Record, consume, kcat, kcat_command, produce, refusal
from processes import Process, run, wait_until
from servers import STYLUS, Server

PIPELINE = """
name = "shop"

[streams.orders]
partitions = 2
columns = { item = "text", cents = "int" }

[nodes.large]
sql = "SELECT item, cents * 2 AS doubled FROM orders WHERE cents >= 500"
"""
ORDERS = [json.dumps({"item": f"item {cents}", "cents": cents}) for cents in range(0, 1000, 50)]
LARGE = [{"item": f"item {cents}", "doubled": cents * 2} for cents in range(500, 1000, 50)]
REFUSED = KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pipeline.toml"
    path.write_text(PIPELINE)
    return path


@pytest.fixture
def server(tmp_path, file):
    with Server(tmp_path / "data", "run", "-f", file) as server:
        yield server


@pytest.fixture
def cluster(server):
    cluster = server.cluster
    server.process.wait_until(lambda: cluster.topics().items() >= {("orders", 2), ("large", 1)}, "the streams")
    return cluster


def results(values):
    return sorted(map(json.loads, values), key=lambda result: result["doubled"])


def test_a_client_feeds_a_node_and_reads_its_results(cluster, client):
    records = [Record(order.encode(), key=b"%d" % n, headers=(("via", b"kafka"),)) for n, order in enumerate(ORDERS)]

    produce(client, cluster.address, "orders", records, codec="gzip")

    assert results(record.value for record in consume(client, cluster.address, "large", len(LARGE))) == LARGE


def test_kcat_and_the_commands_share_the_streams(server, cluster, file):
    def stylus(*arguments, **options):
        return run(STYLUS, *arguments, "-f", file, "--broker", server.listen, **options)

    kcat(cluster.address, "-P", "-t", "orders", "-z", "zstd", text="\n".join(ORDERS[::2]) + "\n")
    stylus("produce", "orders", text="\n".join(ORDERS[1::2]) + "\n")

    assert results(kcat(cluster.address, "-C", "-t", "large", "-c", len(LARGE)).splitlines()) == LARGE
    assert sorted(kcat(cluster.address, "-C", "-t", "orders", "-e").splitlines()) == sorted(ORDERS)
    assert sorted(stylus("consume", "orders").splitlines()) == sorted(ORDERS)


def test_records_that_are_not_json_do_not_stop_a_node(server, cluster):
    cluster.write("orders", [Record(b"\xff\x00"), Record(None, key=b"deleted"), Record(ORDERS[-1].encode())])

    wait_until(lambda: cluster.end("large"), "a result")
    assert results(record.value for record in cluster.read("large")) == LARGE[-1:]


def test_a_client_cannot_write_to_the_stream_of_a_node(cluster, client):
    with Driver(client, "produce", cluster.address, "large") as producer:
        producer.send([Record(b'{"item": "forged", "doubled": 0}')])
        error = producer.failure()

    assert error.get("code") == REFUSED, error
    assert cluster.end("large") == 0


def test_kcat_cannot_write_to_the_stream_of_a_node(cluster):
    with Process(*kcat_command(cluster.address, "-P", "-t", "large")) as producer:
        producer.write("forged\n")
        producer.finish(status=1)
        assert KafkaError(REFUSED).str() in producer.errors()

    assert cluster.end("large") == 0


def test_the_stream_of_a_node_cannot_be_deleted_or_grown(cluster):
    assert refusal(cluster.admin.delete_topics(["large"])) == REFUSED
    assert refusal(cluster.admin.create_partitions([NewPartitions("large", 2)])) == REFUSED

    cluster.write("orders", [Record(order.encode()) for order in ORDERS])
    wait_until(lambda: cluster.end("large") == len(LARGE), "the results")
    assert results(record.value for record in cluster.read("large")) == LARGE
    assert cluster.topics()["large"] == 1


def test_streams_have_the_settings_of_the_file_before_any_client_comes(tmp_path, file):
    with Server(tmp_path / "data", "broker", "-f", file) as server:
        assert server.cluster.topics().items() >= {("orders", 2), ("large", 1), ("large.rejects", 1)}


def test_a_value_with_newlines_is_consumed_as_one_line(server, cluster, file):
    cluster.write("orders", [Record(json.dumps({"item": "tea", "cents": 1}, indent=2).encode())])

    lines = run(STYLUS, "consume", "orders", "-f", file, "--broker", server.listen).splitlines()
    assert [json.loads(line) for line in lines] == [{"item": "tea", "cents": 1}]
