package peers;

import java.util.HashMap;
import java.util.Map;

/** How Flink is configured. README.md gives the reasons. */
final class FlinkSettings {
    static final String LOOPBACK = "127.0.0.1";

    private FlinkSettings() {}

    static Map<String, String> job(Run run, String name) {
        var settings = new HashMap<String, String>();
        for (var key : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
            settings.put(key, LOOPBACK);
        }
        settings.put("rest.bind-port", "0");

        settings.put("execution.runtime-mode", "STREAMING");
        settings.put("parallelism.default", String.valueOf(Broker.PARTITIONS));
        settings.put("restart-strategy.type", "none");
        // A long collection must not pass for a lost task manager.
        settings.put("heartbeat.timeout", "10 min");
        settings.put("pipeline.object-reuse", "true");
        settings.put("taskmanager.memory.managed.size", isLean(run) ? "16 mb" : "3 gb");
        settings.put("taskmanager.memory.network.min", isLean(run) ? "8 mb" : "128 mb");
        settings.put("taskmanager.memory.network.max", isLean(run) ? "8 mb" : "128 mb");
        settings.put("table.local-time-zone", "UTC");
        settings.put("table.exec.sink.rowtime-inserter", "DISABLED");

        settings.put("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.put("execution.checkpointing.interval", Run.COMMIT_INTERVAL.toMillis() + " ms");
        settings.put("execution.checkpointing.dir", run.scratch().resolve(name).toUri().toString());
        if (run.engine().equals("flink-heap") || isLean(run)) {
            settings.put("state.backend.type", "hashmap");
        } else {
            settings.put("state.backend.type", "rocksdb");
            settings.put("execution.checkpointing.incremental", "true");
            settings.put("state.backend.rocksdb.timer-service.factory", "HEAP");
            settings.put("state.backend.rocksdb.use-bloom-filter", "true");
            settings.put("state.backend.rocksdb.compression.per.level", "NO_COMPRESSION");
        }
        return settings;
    }

    static Map<String, String> source(Run run, String name) {
        var options = table(run, Broker.CONSUMER);
        options.put("scan.startup.mode", "earliest-offset");
        options.put("scan.bounded.mode", "latest-offset");
        options.put("properties.group.id", name);
        options.put("properties.isolation.level", "read_committed");
        options.put("properties.commit.offsets.on.checkpoint", "false");
        options.put("properties.register.consumer.metrics", "false");
        options.put("properties.interceptor.classes", Gate.class.getName());
        if (isLean(run)) {
            options.put("properties.max.partition.fetch.bytes", "1048576");
            options.put("properties.max.poll.records", "2000");
        }
        return options;
    }

    static Map<String, String> sink(Run run, String name) {
        var options = table(run, Broker.PRODUCER);
        options.put("topic", name);
        options.put("sink.partitioner", "fixed");
        options.put("sink.delivery-guarantee", "exactly-once");
        options.put("sink.transactional-id-prefix", name);
        options.put("sink.transaction-naming-strategy", "POOLING");
        options.put("properties.transaction.timeout.ms", Broker.TRANSACTION_TIMEOUT_MS);
        return options;
    }

    private static boolean isLean(Run run) {
        return run.engine().equals("flink-lean");
    }

    private static Map<String, String> table(Run run, Map<String, String> client) {
        var options = new HashMap<String, String>();
        options.put("connector", "kafka");
        options.put("format", "json");
        options.put("json.timestamp-format.standard", "ISO-8601");
        options.put("properties.bootstrap.servers", run.servers());
        client.forEach((key, value) -> options.put("properties." + key, value));
        return options;
    }
}
