package peers;

import java.time.Duration;
import java.util.Properties;

/** How Kafka Streams is configured. README.md gives the reasons. */
final class StreamsSettings {
    private StreamsSettings() {}

    static Properties of(Run run, String name) {
        var settings = new Properties();
        settings.put("application.id", name);
        settings.put("bootstrap.servers", run.servers());
        settings.put("state.dir", run.scratch().resolve("state").toString());
        settings.put("num.stream.threads", Broker.PARTITIONS);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", Run.COMMIT_INTERVAL.toMillis());
        settings.put("topology.optimization", "all");
        settings.put("statestore.cache.max.bytes", 512L << 20);
        settings.put("buffered.records.per.partition", 50_000);
        settings.put("poll.ms", 10);
        settings.put("rocksdb.config.setter", RocksDbSettings.class);
        // The events are old, and the broker would delete the changelogs as they were written.
        settings.put("windowstore.changelog.additional.retention.ms", Duration.ofDays(36_500).toMillis());
        Broker.CONSUMER.forEach((key, value) -> settings.put("consumer." + key, value));
        Broker.PRODUCER.forEach((key, value) -> settings.put("producer." + key, value));
        settings.put("producer.transaction.timeout.ms", Broker.TRANSACTION_TIMEOUT_MS);
        // A thread hears of a rebalance at its next heartbeat.
        settings.put("consumer.heartbeat.interval.ms", 500);
        return settings;
    }
}
