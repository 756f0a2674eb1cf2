package peers;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** Holds each of Flink's readers at its first batch, so that no record is processed before the clock starts. */
public final class Gate implements ConsumerInterceptor<byte[], byte[]> {
    private static volatile CompletableFuture<Void> opened;

    static void shut() {
        opened = new CompletableFuture<>();
    }

    static void open() {
        opened.complete(null);
    }

    static int waiting() {
        return opened.getNumberOfDependents();
    }

    @Override
    public ConsumerRecords<byte[], byte[]> onConsume(ConsumerRecords<byte[], byte[]> records) {
        opened.join();
        return records;
    }

    @Override
    public void onCommit(Map<TopicPartition, OffsetAndMetadata> offsets) {}

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
