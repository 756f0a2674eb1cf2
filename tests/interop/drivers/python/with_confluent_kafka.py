"""The driver of confluent-kafka."""

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from driver import emit, emit_partitions, emit_record, given, input_records, main, while_input_is_open


def produce(bootstrap, topic, codec=None, acks=None, idempotent=None):
    producer = Producer(
        given(
            {"bootstrap.servers": bootstrap, "compression.type": codec, "acks": acks, "enable.idempotence": idempotent}
        )
    )
    errors = []

    def delivered(error, message):
        if error:
            errors.append(error)
        else:
            emit("acked", partition=message.partition(), offset=message.offset())

    for key, value, headers, timestamp in input_records():
        producer.produce(topic, key=key, value=value, headers=headers, timestamp=timestamp, on_delivery=delivered)
        producer.poll(0)
    producer.flush()
    if errors:
        raise KafkaException(errors[0])


def consume(bootstrap, topic, group, rebalance=None, session_ms=None):
    consumer = Consumer(
        given(
            {
                "bootstrap.servers": bootstrap,
                "group.id": group,
                "auto.offset.reset": "earliest",
                "partition.assignment.strategy": "cooperative-sticky" if rebalance == "cooperative" else None,
                "session.timeout.ms": session_ms,
                "heartbeat.interval.ms": session_ms and 1000,
            }
        )
    )
    consumer.subscribe(
        [topic],
        on_assign=lambda _, partitions: emit_partitions("assigned", partitions),
        on_revoke=lambda _, partitions: emit_partitions("revoked", partitions),
    )

    def step():
        if (got := consumer.poll(0.1)) is None:
            return
        if got.error():
            raise KafkaException(got.error())
        emit_record(got.partition(), got.offset(), got.timestamp()[1], got.key(), got.value(), got.headers())

    while_input_is_open(step)
    consumer.close()


def offsets(bootstrap, topic, times):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "unused"})
    for time in times:
        emit("offset", offset=consumer.offsets_for_times([TopicPartition(topic, 0, time)])[0].offset)
    consumer.close()


def transact(bootstrap, topic):
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"in a transaction")
    producer.commit_transaction()


main(
    [produce, consume, offsets, transact],
    lambda error: error.args[0].code() if isinstance(error, KafkaException) else None,
)
