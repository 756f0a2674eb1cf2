package peers;

import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;

/** The workload nexmark-q2. */
final class NexmarkQ2 {
    private static final class Bid {
        long auction;
        long price;
    }

    private NexmarkQ2() {}

    static KStream<String, byte[]> results(StreamsBuilder builder, String prefix) {
        var bids = Json.source(Bid::new,
                Json.field("auction", (bid, in) -> bid.auction = in.readInt64Value()),
                Json.field("price", (bid, in) -> bid.price = in.readInt64Value()));
        return builder.stream(prefix + "bid", Consumed.with(Serdes.String(), bids))
                .filter((key, bid) -> bid.auction % 123 == 0 || Ending.isClosing(key))
                .mapValues(bid -> {
                    var out = Json.object();
                    Json.name(out, "auction").writeInt64(bid.auction);
                    Json.name(out, "price").writeInt64(bid.price);
                    return Json.finish(out);
                });
    }
}
