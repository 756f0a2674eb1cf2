package peers;

import java.util.HashMap;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;

/** The SQL function `page_topic(page)`: a look-up in the table `pages`, which each task reads once into memory. */
public final class PageTopic extends ScalarFunction {
    private static final long serialVersionUID = 1;

    private final String servers;
    private final String table;
    private transient HashMap<Long, StringData> topics;

    PageTopic(String servers, String table) {
        this.servers = servers;
        this.table = table;
    }

    @Override
    public void open(FunctionContext context) throws Exception {
        var json = new ObjectMapper();
        topics = new HashMap<>();
        try (var broker = new Broker(servers)) {
            broker.read(table, value -> {
                var row = json.readTree(value);
                topics.put(row.get("page").asLong(), StringData.fromString(row.get("topic").textValue()));
            });
        }
    }

    public @DataTypeHint(value = "STRING", bridgedTo = StringData.class) StringData eval(Long page) {
        return topics.get(page);
    }
}
