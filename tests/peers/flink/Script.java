package peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/** Turns a workload's flink.sql into a job. */
final class Script {
    private Script() {}

    static JobGraph plan(Run run, String name, Configuration settings) throws IOException {
        var environment = new StreamExecutionEnvironment(settings);
        var tables = StreamTableEnvironment.create(
                environment, EnvironmentSettings.newInstance().withConfiguration(settings).build());
        tables.createTemporarySystemFunction("page_topic", new PageTopic(run.servers(), run.prefix() + "pages"));
        String script = Files.readString(Path.of(run.workload()))
                .replaceAll("(?m)^\\s*--.*$", "")
                .replace("${prefix}", run.prefix())
                .replace("${source}", options(FlinkSettings.source(run, name)))
                .replace("${sink}", options(FlinkSettings.sink(run, name)));
        var inserts = tables.createStatementSet();
        for (String statement : script.strip().split("(?m);$")) {
            if (statement.strip().startsWith("INSERT")) {
                inserts.addInsertSql(statement);
            } else {
                tables.executeSql(statement);
            }
        }
        inserts.attachAsDataStream();
        return environment.getStreamGraph().getJobGraph();
    }

    private static String options(Map<String, String> options) {
        return options.entrySet().stream()
                .map(option -> "'%s' = '%s'".formatted(option.getKey(), option.getValue()))
                .collect(Collectors.joining(", "));
    }
}
