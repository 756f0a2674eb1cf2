package peers;

import com.alibaba.fastjson2.JSONReader;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.fastjson2.util.Fnv;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** Reads and writes JSON objects field by field, with no tree and no reflection. */
final class Json {
    record Field<T>(long hash, BiConsumer<T, JSONReader> read) {}

    private Json() {}

    static <T> Field<T> field(String name, BiConsumer<T, JSONReader> read) {
        return new Field<>(Fnv.hashCode64(name), read);
    }

    /** For a source. It stops reading once it has the fields. A closing record becomes a blank value. */
    @SafeVarargs
    static <T> Serde<T> source(Supplier<T> blank, Field<T>... fields) {
        return Serdes.serdeFrom((topic, value) -> {
            throw new UnsupportedOperationException("a source is only read");
        }, (topic, bytes) -> {
            T value = blank.get();
            if (bytes == null) {
                return value;
            }
            try (var reader = JSONReader.of(bytes)) {
                if (!reader.nextIfObjectStart()) {
                    throw new IllegalArgumentException("a record of " + topic + " is not a JSON object");
                }
                next:
                for (int missing = fields.length; missing > 0; ) {
                    if (reader.nextIfObjectEnd()) {
                        throw new IllegalArgumentException("a record of " + topic + " lacks a field");
                    }
                    long hash = reader.readFieldNameHashCode();
                    for (var field : fields) {
                        if (field.hash() == hash) {
                            field.read().accept(value, reader);
                            missing--;
                            continue next;
                        }
                    }
                    reader.skipValue();
                }
            }
            return value;
        });
    }

    static long readTime(JSONReader reader) {
        return reader.readOffsetDateTime().toInstant().toEpochMilli();
    }

    static JSONWriter object() {
        var writer = JSONWriter.ofUTF8();
        writer.startObject();
        return writer;
    }

    /** The value is to be written next. */
    static JSONWriter name(JSONWriter writer, String name) {
        writer.writeName(name);
        writer.writeColon();
        return writer;
    }

    static void writeTime(JSONWriter writer, long millis) {
        writer.writeOffsetDateTime(Instant.ofEpochMilli(millis).atOffset(ZoneOffset.UTC));
    }

    static byte[] finish(JSONWriter writer) {
        try (writer) {
            writer.endObject();
            return writer.getBytes();
        }
    }
}
