package peers;

import java.nio.ByteBuffer;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;

/** The workload window-sum. Its input is keyed by client, so nothing is repartitioned. */
final class WindowSum {
    private static final class Request {
        long time;
        long bytes;
    }

    private record Sum(long hits, long bytes) {}

    private WindowSum() {}

    static KStream<String, byte[]> results(StreamsBuilder builder, String prefix, Ending ending) {
        var requests = Json.source(Request::new,
                Json.field("ts", (request, in) -> request.time = Json.readTime(in)),
                Json.field("bytes", (request, in) -> request.bytes = in.readInt64Value()));
        var sums = Binary.<Sum>serde(
                sum -> ByteBuffer.allocate(2 * Long.BYTES).putLong(sum.hits()).putLong(sum.bytes()),
                in -> new Sum(in.getLong(), in.getLong()));
        var input = builder.stream(prefix + "requests", Consumed.with(Serdes.String(), requests)
                .withTimestampExtractor(Ending.eventTime(Request.class, request -> request.time)));
        return ending.push(input)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofSeconds(10)))
                .aggregate(
                        () -> new Sum(0, 0),
                        (client, request, sum) -> new Sum(sum.hits() + 1, sum.bytes() + request.bytes),
                        Materialized.with(Serdes.String(), sums))
                .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                .toStream()
                .map((client, sum) -> KeyValue.pair(client.key(), row(client, sum)));
    }

    private static byte[] row(Windowed<String> client, Sum sum) {
        var out = Json.object();
        Json.writeTime(Json.name(out, "window_start"), client.window().start());
        Json.name(out, "client").writeString(client.key());
        Json.name(out, "hits").writeInt64(sum.hits());
        Json.name(out, "bytes").writeInt64(sum.bytes());
        return Json.finish(out);
    }
}
