package peers;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The topics of a Kafka cluster, and the client settings that both peers use with them. */
final class Broker implements AutoCloseable {
    /** Of every topic. It is also the peers' parallelism. */
    static final int PARTITIONS = 2;

    static final Map<String, String> CONSUMER = Map.of(
            "max.poll.records", "10000",
            "max.partition.fetch.bytes", "4194304",
            "receive.buffer.bytes", "-1",
            "fetch.max.wait.ms", "20");

    static final Map<String, String> PRODUCER = Map.of(
            "batch.size", "524288",
            "linger.ms", "100",
            "buffer.memory", "134217728",
            "send.buffer.bytes", "-1",
            "retry.backoff.ms", "10");

    /** The most that a broker allows by default. */
    static final String TRANSACTION_TIMEOUT_MS = "900000";

    private static final Duration PATIENCE = Duration.ofMinutes(1);

    interface Reader {
        void accept(byte[] value) throws IOException;
    }

    private final String servers;
    private final Admin admin;

    Broker(String servers) {
        this.servers = servers;
        admin = Admin.create(Map.of("bootstrap.servers", servers));
    }

    void create(String topic) throws ExecutionException, InterruptedException {
        // Kafka Streams stamps its output with event times, which the default retention would find too old.
        var wanted = new NewTopic(topic, PARTITIONS, (short) 1).configs(Map.of("retention.ms", "-1"));
        admin.createTopics(List.of(wanted)).all().get();
    }

    void deleteStartingWith(String prefix) throws ExecutionException, InterruptedException {
        var topics = new ArrayList<>(admin.listTopics().names().get());
        topics.removeIf(topic -> !topic.startsWith(prefix));
        admin.deleteTopics(topics).all().get();
    }

    /** Passes on every committed value but the nulls. Fails if a transaction stays open. */
    void read(String topic, Reader reader) throws ExecutionException, InterruptedException, IOException {
        var latest = new HashMap<TopicPartition, OffsetSpec>();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            latest.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        var ends = admin.listOffsets(latest).all().get();
        var settings = new HashMap<String, Object>(CONSUMER);
        settings.putAll(Map.of("bootstrap.servers", servers, "isolation.level", "read_committed"));
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(ends.keySet());
            consumer.seekToBeginning(ends.keySet());
            long lastRead = System.nanoTime();
            while (ends.keySet().stream().anyMatch(it -> consumer.position(it) < ends.get(it).offset())) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    if (record.value() != null) {
                        reader.accept(record.value());
                    }
                }
                if (!records.isEmpty()) {
                    lastRead = System.nanoTime();
                } else if (System.nanoTime() - lastRead > PATIENCE.toNanos()) {
                    throw new IOException("the end of " + topic + " is not committed");
                }
            }
        }
    }

    @Override
    public void close() {
        admin.close();
    }
}
