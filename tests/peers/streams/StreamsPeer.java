package peers;

import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams application. */
final class StreamsPeer implements Run.Job {
    private final Ending ending = new Ending();
    private final Clients clients = new Clients(ending::onCommit);
    private final KafkaStreams streams;

    public static void main(String[] args) {
        Run.main(args, StreamsPeer::new);
    }

    private StreamsPeer(Run run, String name) {
        var builder = new StreamsBuilder();
        var results = switch (run.workload()) {
            case "window-sum" -> WindowSum.results(builder, run.prefix(), ending);
            case "log-merge" -> LogMerge.results(builder, run.prefix(), ending);
            case "nexmark-q2" -> NexmarkQ2.results(builder, run.prefix());
            default -> throw new IllegalArgumentException("Kafka Streams has no workload " + run.workload());
        };
        ending.watch(results).to(name, Produced.with(Serdes.String(), Serdes.ByteArray()));
        var settings = StreamsSettings.of(run, name);
        streams = new KafkaStreams(builder.build(settings), settings, clients);
        streams.setUncaughtExceptionHandler(failure -> {
            ending.committed.completeExceptionally(failure);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
    }

    @Override
    public boolean isReady() {
        // The first thread to join the group gets every task, until a further rebalance.
        return streams.state() == KafkaStreams.State.RUNNING
                && streams.metadataForLocalThreads().stream().allMatch(thread -> thread.activeTasks().size() == 1);
    }

    @Override
    public void release() {
        clients.release();
    }

    @Override
    public CompletableFuture<?> committed() {
        return ending.committed;
    }

    @Override
    public void stop() {
        streams.close();
        streams.cleanUp();
    }
}
