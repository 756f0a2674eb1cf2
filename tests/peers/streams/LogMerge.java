package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.StreamJoined;

/** The workload log-merge. Both inputs are keyed by the query's id, so nothing is repartitioned. */
final class LogMerge {
    private static final class Query {
        long time;
        long id;
        String market = "";
        String text = "";

        ByteBuffer write() {
            byte[] first = market.getBytes(UTF_8), second = text.getBytes(UTF_8);
            return ByteBuffer.allocate(2 * Long.BYTES + Integer.BYTES + first.length + second.length)
                    .putLong(time).putLong(id).putInt(first.length).put(first).put(second);
        }

        static Query read(ByteBuffer in) {
            var query = new Query();
            query.time = in.getLong();
            query.id = in.getLong();
            int length = in.getInt();
            query.market = new String(in.array(), in.position(), length, UTF_8);
            query.text = new String(in.array(), in.position() + length, in.remaining() - length, UTF_8);
            return query;
        }
    }

    private static final class Click {
        long time;
        long position;

        ByteBuffer write() {
            return ByteBuffer.allocate(2 * Long.BYTES).putLong(time).putLong(position);
        }

        static Click read(ByteBuffer in) {
            var click = new Click();
            click.time = in.getLong();
            click.position = in.getLong();
            return click;
        }
    }

    private LogMerge() {}

    static KStream<String, byte[]> results(StreamsBuilder builder, String prefix, Ending ending) {
        var queryJson = Json.source(Query::new,
                Json.field("ts", (query, in) -> query.time = Json.readTime(in)),
                Json.field("id", (query, in) -> query.id = in.readInt64Value()),
                Json.field("market", (query, in) -> query.market = in.readString()),
                Json.field("query", (query, in) -> query.text = in.readString()));
        var clickJson = Json.source(Click::new,
                Json.field("ts", (click, in) -> click.time = Json.readTime(in)),
                Json.field("position", (click, in) -> click.position = in.readInt64Value()));
        var queries = builder.stream(prefix + "queries", Consumed.with(Serdes.String(), queryJson)
                .withTimestampExtractor(Ending.eventTime(Query.class, query -> query.time)));
        var clicks = builder.stream(prefix + "clicks", Consumed.with(Serdes.String(), clickJson)
                .withTimestampExtractor(Ending.eventTime(Click.class, click -> click.time)));
        return ending.push(queries).leftJoin(
                clicks.filterNot((key, click) -> Ending.isClosing(key)),
                LogMerge::row,
                JoinWindows.ofTimeDifferenceAndGrace(Duration.ofMinutes(10), Duration.ofSeconds(30))
                        .before(Duration.ZERO),
                StreamJoined.with(
                        Serdes.String(),
                        Binary.serde(Query::write, Query::read),
                        Binary.serde(Click::write, Click::read)));
    }

    private static byte[] row(Query query, Click click) {
        var out = Json.object();
        Json.writeTime(Json.name(out, "ts"), query.time);
        Json.name(out, "id").writeInt64(query.id);
        Json.name(out, "market").writeString(query.market);
        Json.name(out, "query").writeString(query.text);
        if (click == null) {
            Json.name(out, "clicked_at").writeNull();
            Json.name(out, "position").writeNull();
        } else {
            Json.writeTime(Json.name(out, "clicked_at"), click.time);
            Json.name(out, "position").writeInt64(click.position);
        }
        return Json.finish(out);
    }
}
