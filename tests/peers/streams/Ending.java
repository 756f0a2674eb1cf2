package peers;

import java.time.Duration;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.ToLongFunction;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.TaskId;
import org.apache.kafka.streams.processor.TimestampExtractor;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;

/**
 * Gives Kafka Streams an end of input. Each partition ends in a closing record, which has an empty key and no value,
 * and counts as far later than the rest. Results leave in order of time, so the closing record's own is the last.
 */
final class Ending {
    static final String KEY = "";

    /** Longer than any window or join. */
    private static final long LEAP = Duration.ofDays(1).toMillis();

    private static final Duration REPEAT = Duration.ofMillis(20);

    final CompletableFuture<Void> committed = new CompletableFuture<>();

    /** The tasks that have given their last result, each with its thread. */
    private final Map<TaskId, Thread> ended = new ConcurrentHashMap<>();

    private final Set<TaskId> durable = new HashSet<>();

    static boolean isClosing(String key) {
        return KEY.equals(key);
    }

    static <V> TimestampExtractor eventTime(Class<V> type, ToLongFunction<V> time) {
        return (record, latest) ->
                KEY.equals(record.key()) ? latest + LEAP : time.applyAsLong(type.cast(record.value()));
    }

    /** Goes before a window or a join: follows the closing record with later ones, until its result is out. */
    <V> KStream<String, V> push(KStream<String, V> input) {
        return input.processValues(() -> new ContextualFixedKeyProcessor<String, V, V>() {
            @Override
            public void process(FixedKeyRecord<String, V> record) {
                context().forward(record);
                if (isClosing(record.key())) {
                    var later = record.withTimestamp(record.timestamp() + LEAP);
                    follow(later);
                    // A join looks for unmatched records only when it gets a record, and at most once a second.
                    context().schedule(REPEAT, PunctuationType.WALL_CLOCK_TIME, now -> follow(later));
                }
            }

            private void follow(FixedKeyRecord<String, V> later) {
                if (!ended.containsKey(context().taskId())) {
                    context().forward(later);
                    context().commit();
                }
            }
        });
    }

    /** Goes before the sink: takes out the closing record's result, and asks for a commit. */
    <V> KStream<String, V> watch(KStream<String, V> results) {
        return results.processValues(() -> new ContextualFixedKeyProcessor<String, V, V>() {
            @Override
            public void process(FixedKeyRecord<String, V> record) {
                if (isClosing(record.key())) {
                    ended.put(context().taskId(), Thread.currentThread());
                    context().commit();
                } else {
                    context().forward(record);
                }
            }
        });
    }

    /** To be called by a stream thread when it has committed a transaction. */
    synchronized void onCommit() {
        ended.forEach((task, thread) -> {
            if (thread == Thread.currentThread()) {
                durable.add(task);
            }
        });
        if (durable.size() == Broker.PARTITIONS) {
            committed.complete(null);
        }
    }
}
