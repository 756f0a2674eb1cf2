"""The driver of kafka-python."""

from driver import emit, emit_partitions, emit_record, given, input_records, main, while_input_is_open
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor


def produce(bootstrap, topic, codec=None, acks=None, idempotent=None):
    settings = {"compression_type": None if codec == "none" else codec, "acks": acks, "enable_idempotence": idempotent}
    producer = KafkaProducer(bootstrap_servers=bootstrap, **given(settings))
    sends = []
    for key, value, headers, timestamp in input_records():
        send = producer.send(topic, key=key, value=value, headers=headers, timestamp_ms=timestamp)
        send.add_callback(lambda done: emit("acked", partition=done.partition, offset=done.offset))
        sends.append(send)
    for send in sends:
        send.get()
    producer.close()


class Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned):
        emit_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        emit_partitions("revoked", revoked)


def consume(bootstrap, topic, group, rebalance=None, session_ms=None):
    settings = {
        "partition_assignment_strategy": [CooperativeStickyAssignor] if rebalance == "cooperative" else None,
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": session_ms and 1000,
    }
    consumer = KafkaConsumer(
        bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest", **given(settings)
    )
    consumer.subscribe([topic], listener=Listener())

    def step():
        for records in consumer.poll(timeout_ms=500).values():
            for got in records:
                emit_record(got.partition, got.offset, got.timestamp, got.key, got.value, got.headers)

    while_input_is_open(step)
    consumer.close()


def offsets(bootstrap, topic, times):
    consumer = KafkaConsumer(bootstrap_servers=bootstrap)
    partition = TopicPartition(topic, 0)
    for time in times:
        found = consumer.offsets_for_times({partition: time})[partition]
        emit("offset", offset=found.offset if found else -1)
    consumer.close()


def transact(bootstrap, topic):
    producer = KafkaProducer(bootstrap_servers=bootstrap, transactional_id=topic)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(topic, b"in a transaction")
    producer.commit_transaction()


main([produce, consume, offsets, transact], lambda error: getattr(error, "errno", None))
