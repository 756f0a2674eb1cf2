package peers;

import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;

/** Kafka's own clients, except that they hold the input back until the clock starts, and report each commit. */
final class Clients extends DefaultKafkaClientSupplier {
    private final Runnable onCommit;
    private volatile boolean isReleased;

    Clients(Runnable onCommit) {
        this.onCommit = onCommit;
    }

    void release() {
        isReleased = true;
    }

    @Override
    public Consumer<byte[], byte[]> getConsumer(Map<String, Object> settings) {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer()) {
            @Override
            public ConsumerRecords<byte[], byte[]> poll(Duration timeout) {
                // It has to go on polling, to take part in rebalances.
                var records = super.poll(timeout);
                if (isReleased) {
                    return records;
                }
                records.partitions().forEach(partition -> seek(partition, records.records(partition).get(0).offset()));
                return ConsumerRecords.empty();
            }
        };
    }

    @Override
    public Producer<byte[], byte[]> getProducer(Map<String, Object> settings) {
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()) {
            @Override
            public void commitTransaction() {
                super.commitTransaction();
                onCommit.run();
            }
        };
    }
}
