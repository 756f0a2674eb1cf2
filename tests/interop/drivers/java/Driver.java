import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The driver of Apache Kafka's own client. */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private final JsonNode options;
    private final String topic;
    private final Properties settings = new Properties();

    private Driver(JsonNode options) {
        this.options = options;
        topic = options.get("topic").asText();
        pass("bootstrap", "bootstrap.servers");
    }

    public static void main(String[] args) {
        try {
            var driver = new Driver(JSON.readTree(args[1]));
            switch (args[0]) {
                case "produce" -> driver.produce();
                case "consume" -> driver.consume();
                case "offsets" -> driver.offsets();
                case "transact" -> driver.transact();
                default -> throw new IllegalArgumentException(args[0]);
            }
        } catch (Exception error) {
            Throwable cause = error;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            emit(event("error").put("code", Errors.forException(cause).code()).put("message", cause.toString()));
            System.exit(1);
        }
    }

    private void produce() throws Exception {
        pass("codec", "compression.type");
        pass("acks", "acks");
        pass("idempotent", "enable.idempotence");
        try (var producer = producer()) {
            var sends = new ArrayList<Future<RecordMetadata>>();
            for (String line; (line = INPUT.readLine()) != null; ) {
                var given = JSON.readTree(line);
                long at = given.get("timestamp").asLong();
                var record = new ProducerRecord<>(topic, null, at, bytes(given.get("key")), bytes(given.get("value")));
                for (var header : given.get("headers")) {
                    record.headers().add(header.get(0).asText(), bytes(header.get(1)));
                }
                sends.add(producer.send(record, (done, error) -> {
                    if (error == null) {
                        emit(event("acked").put("partition", done.partition()).put("offset", done.offset()));
                    }
                }));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    private void consume() {
        pass("group", "group.id");
        settings.put("auto.offset.reset", "earliest");
        if (options.path("rebalance").asText().equals("cooperative")) {
            settings.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        }
        if (pass("session_ms", "session.timeout.ms")) {
            settings.put("heartbeat.interval.ms", "1000");
        }
        var input = CompletableFuture.supplyAsync(() -> INPUT.lines().count());
        try (var consumer = consumer()) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    emitPartitions("assigned", partitions);
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    emitPartitions("revoked", partitions);
                }
            });
            while (!input.isDone()) {
                for (var got : consumer.poll(Duration.ofMillis(100))) {
                    var record = event("record")
                            .put("partition", got.partition())
                            .put("offset", got.offset())
                            .put("timestamp", got.timestamp())
                            .put("key", hex(got.key()))
                            .put("value", hex(got.value()));
                    var headers = record.putArray("headers");
                    got.headers().forEach(header -> headers.addArray().add(header.key()).add(hex(header.value())));
                    emit(record);
                }
            }
        }
    }

    private void offsets() {
        var partition = new TopicPartition(topic, 0);
        try (var consumer = consumer()) {
            for (var time : options.get("times")) {
                var found = consumer.offsetsForTimes(Map.of(partition, time.asLong())).get(partition);
                emit(event("offset").put("offset", found == null ? -1 : found.offset()));
            }
        }
    }

    private void transact() {
        settings.put("transactional.id", topic);
        try (var producer = producer()) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, "in a transaction".getBytes(StandardCharsets.UTF_8)));
            producer.commitTransaction();
        }
    }

    private KafkaProducer<byte[], byte[]> producer() {
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** Copies an option to a setting, and tells whether it was given. */
    private boolean pass(String option, String setting) {
        if (options.hasNonNull(option)) {
            settings.put(setting, options.get(option).asText());
        }
        return options.hasNonNull(option);
    }

    private static byte[] bytes(JsonNode hex) {
        return hex.isNull() ? null : HexFormat.of().parseHex(hex.asText());
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? null : HexFormat.of().formatHex(bytes);
    }

    private static ObjectNode event(String name) {
        return JSON.createObjectNode().put("event", name);
    }

    private static void emitPartitions(String name, Collection<TopicPartition> partitions) {
        var event = event(name);
        var numbers = event.putArray("partitions");
        partitions.forEach(each -> numbers.add(each.partition()));
        emit(event);
    }

    private static void emit(ObjectNode event) {
        System.out.writeBytes((event + "\n").getBytes(StandardCharsets.UTF_8));
        System.out.flush();
    }
}
