package peers;

import com.alibaba.fastjson2.JSON;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** `peers.sh load`: copies files of JSON Lines to new topics. */
final class Load {
    /** The field that keys a stream. Streams that are not here have no key, and their lines are dealt out in turn. */
    private static final Map<String, String> KEYS =
            Map.of("requests", "client", "queries", "id", "clicks", "query_id", "pages", "page");

    private Load() {}

    public static void main(String[] args) throws Exception {
        String servers = args[0], prefix = args[1];
        try (var broker = new Broker(servers)) {
            for (String stream : Arrays.copyOfRange(args, 3, args.length)) {
                broker.create(prefix + stream);
                copy(Path.of(args[2], stream + ".jsonl"), KEYS.get(stream), servers, prefix + stream);
            }
        }
    }

    private static void copy(Path file, String keyField, String servers, String topic) throws Exception {
        var settings = new HashMap<String, Object>(Broker.PRODUCER);
        settings.put("bootstrap.servers", servers);
        // A new partition may refuse the first batch and then take the second.
        settings.put("max.in.flight.requests.per.connection", "1");
        var failure = new AtomicReference<Exception>();
        Callback check = (sent, error) -> failure.compareAndSet(null, error);
        try (var lines = Files.newBufferedReader(file);
                var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            int turn = 0;
            for (String line; failure.get() == null && (line = lines.readLine()) != null; ) {
                if (keyField == null) {
                    turn = (turn + 1) % Broker.PARTITIONS;
                    producer.send(new ProducerRecord<>(topic, turn, null, line), check);
                } else {
                    String key = JSON.parseObject(line).getString(keyField);
                    if (key == null || Ending.isClosing(key)) {
                        throw new IllegalArgumentException(file + " has a line without " + keyField + ": " + line);
                    }
                    producer.send(new ProducerRecord<>(topic, key, line), check);
                }
            }
            for (int partition = 0; partition < Broker.PARTITIONS; partition++) {
                producer.send(new ProducerRecord<>(topic, partition, Ending.KEY, null), check);
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }
}
