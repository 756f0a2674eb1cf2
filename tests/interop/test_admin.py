"""The admin clients of the libraries."""

import contextlib

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, TopicCollection, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from kafka import admin as kafka_python

from clients import Driver, consume, numbered, only, refusal, unique
from processes import PATIENCE, wait_until

DAY_MS = "86400000"


def retention(cluster, topic):
    config = only(cluster.admin.describe_configs([ConfigResource("topic", topic)]))
    return config["retention.ms"].value, config["retention.bytes"].value


def set_config(cluster, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    return cluster.admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[entry])])


def groups(cluster):
    listed = cluster.admin.list_consumer_groups().result(PATIENCE)
    assert listed.errors == []
    return {group.group_id: group.state.name for group in listed.valid}


def test_a_topic_is_created_described_grown_and_deleted(cluster):
    admin, topic = cluster.admin, cluster.create(partitions=2)
    cluster.write(topic, numbered(0, 3), partitions=[1])

    only(admin.create_partitions([NewPartitions(topic, 5)]))
    wait_until(lambda: cluster.topics()[topic] == 5, "the new partitions")
    described = only(admin.describe_topics(TopicCollection([topic])))
    leaders = sorted((each.id, f"{each.leader.host}:{each.leader.port}") for each in described.partitions)
    assert leaders == [(number, cluster.address) for number in range(5)]
    cluster.write(topic, numbered(3, 5), partitions=[4])
    assert [cluster.read(topic, n) for n in range(5)] == [[], numbered(0, 3), [], [], numbered(3, 5)]

    only(admin.delete_topics([topic]))
    wait_until(lambda: topic not in cluster.topics(), "the deletion")

    only(admin.create_topics([NewTopic(topic, 2)]))
    wait_until(lambda: cluster.topics().get(topic) == 2, "the topic")
    assert cluster.end(topic, 1) == 0


def test_wrong_requests_about_topics_get_their_errors(cluster):
    admin, topic, absent = cluster.admin, cluster.create(partitions=2), unique("absent")
    unknown = KafkaError.UNKNOWN_TOPIC_OR_PART

    assert refusal(admin.create_topics([NewTopic(topic, 1)])) == KafkaError.TOPIC_ALREADY_EXISTS
    assert refusal(admin.create_topics([NewTopic("no/slashes", 1)])) == KafkaError.TOPIC_EXCEPTION
    assert refusal(admin.create_partitions([NewPartitions(topic, 1)])) == KafkaError.INVALID_PARTITIONS
    assert refusal(admin.create_partitions([NewPartitions(absent, 3)])) == unknown
    assert refusal(admin.delete_topics([absent])) == unknown
    assert refusal(admin.describe_topics(TopicCollection([absent]))) == unknown
    assert refusal(admin.describe_configs([ConfigResource("topic", absent)])) == unknown
    assert refusal(set_config(cluster, topic, "retention.ms", "soon")) == KafkaError.INVALID_CONFIG
    only(admin.create_topics([NewTopic(absent, 1)], validate_only=True))
    only(admin.create_partitions([NewPartitions(topic, 3)], validate_only=True))

    assert absent not in cluster.topics()
    assert cluster.topics()[topic] == 2


def test_retention_is_read_changed_and_applied(cluster):
    topic = cluster.create(**{"retention.ms": DAY_MS})
    cluster.write(topic, numbered(0, 5))
    assert retention(cluster, topic) == (DAY_MS, "-1")

    only(set_config(cluster, topic, "retention.bytes", "5000000"))
    wait_until(lambda: retention(cluster, topic) == (DAY_MS, "5000000"), "the new size")
    assert cluster.start(topic) == 0

    only(set_config(cluster, topic, "retention.ms", "1000"))
    wait_until(lambda: cluster.start(topic) == 5, "the records to expire")
    assert cluster.end(topic) == 5


def test_a_group_is_listed_described_moved_and_deleted(cluster):
    admin, topic, group = cluster.admin, cluster.create(), unique("group")
    cluster.write(topic, numbered(0, 5))
    with Driver("confluent-kafka", "consume", cluster.address, topic, group=group) as member:
        member.wait_until(lambda: len(member.records()) == 5, "the records")
        assert groups(cluster)[group] == "STABLE"
        (described,) = only(admin.describe_consumer_groups([group])).members
        assert (described.client_id, described.host) == ("rdkafka", "/127.0.0.1")
        assert described.assignment.topic_partitions == [TopicPartition(topic, 0)]
        assert refusal(admin.delete_consumer_groups([group])) == KafkaError.NON_EMPTY_GROUP
        member.finish()
    wait_until(lambda: groups(cluster)[group] == "EMPTY", "the member to leave")

    only(admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, 3)])]))
    assert consume("confluent-kafka", cluster.address, topic, 2, group) == numbered(3, 5)

    wait_until(lambda: groups(cluster)[group] == "EMPTY", "the member to leave")
    only(admin.delete_consumer_groups([group]))
    assert group not in groups(cluster)
    assert cluster.committed(group) == {}
    assert refusal(admin.delete_consumer_groups([group])) == KafkaError.GROUP_ID_NOT_FOUND


def test_kafka_python(cluster):
    topic, group = unique("topic"), unique("group")
    with contextlib.closing(kafka_python.KafkaAdminClient(bootstrap_servers=cluster.address)) as admin:
        admin.create_topics({topic: {"num_partitions": 2}}, wait_for_metadata=True)
        assert topic in admin.list_topics()
        admin.create_partitions({topic: 3})
        wait_until(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 3, "the new partition")

        admin.alter_configs([kafka_python.ConfigResource("TOPIC", topic, {"retention.ms": DAY_MS})])
        wait_until(lambda: retention(cluster, topic) == (DAY_MS, "-1"), "the new retention")
        config = admin.describe_configs([kafka_python.ConfigResource("TOPIC", topic)])["topic"][topic]
        assert config["retention.ms"]["value"] == DAY_MS

        cluster.commit(group, topic, {2: 0})
        assert group in [each["group_id"] for each in admin.list_groups()]
        assert admin.describe_groups([group])[group]["group_state"] == "Empty"
        offsets = admin.list_group_offsets(group)[group]
        assert {partition: found.offset for partition, found in offsets.items()} == {(topic, 2): 0}
        admin.delete_groups([group])
        assert group not in groups(cluster)

        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics(), "the deletion")


def test_kafkajs(cluster):
    topic, group = unique("topic"), unique("group")
    resource = {"type": 2, "name": topic}

    def call(method, *arguments):
        with Driver("kafkajs", "admin", cluster.address, topic, method=method, arguments=arguments) as driver:
            driver.finish()
            return driver.events("result")[0]["result"]

    assert call("createTopics", {"topics": [{"topic": topic, "numPartitions": 2}]}) is True
    assert topic in call("listTopics")
    call("createPartitions", {"topicPartitions": [{"topic": topic, "count": 3}]})
    (described,) = call("fetchTopicMetadata", {"topics": [topic]})["topics"]
    assert sorted(each["partitionId"] for each in described["partitions"]) == [0, 1, 2]

    call("alterConfigs", {"resources": [resource | {"configEntries": [{"name": "retention.ms", "value": DAY_MS}]}]})
    (config,) = call("describeConfigs", {"resources": [resource | {"configNames": ["retention.ms"]}]})["resources"]
    assert [(each["configName"], each["configValue"]) for each in config["configEntries"]] == [("retention.ms", DAY_MS)]

    cluster.write(topic, numbered(0, 5))
    cluster.commit(group, topic, {0: 2})
    assert group in [each["groupId"] for each in call("listGroups")["groups"]]
    assert [each["state"] for each in call("describeGroups", [group])["groups"]] == ["Empty"]
    (offsets,) = call("fetchOffsets", {"groupId": group})
    assert [(each["partition"], each["offset"]) for each in offsets["partitions"]] == [(0, "2")]
    call("deleteGroups", [group])
    assert group not in groups(cluster)

    call("deleteTopics", {"topics": [topic]})
    wait_until(lambda: topic not in cluster.topics(), "the deletion")
