package peers;

import java.util.concurrent.CompletableFuture;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;

/** A Flink job, on a cluster of its own inside this JVM. */
final class FlinkPeer implements Run.Job {
    private final JobGraph graph;
    private final MiniCluster cluster;
    private final CompletableFuture<?> committed;

    public static void main(String[] args) {
        Run.main(args, FlinkPeer::new);
    }

    private FlinkPeer(Run run, String name) throws Exception {
        var settings = Configuration.fromMap(FlinkSettings.job(run, name));
        graph = Script.plan(run, name, settings);
        cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumTaskManagers(1)
                .setNumSlotsPerTaskManager(Broker.PARTITIONS)
                .setCommonBindAddress(FlinkSettings.LOOPBACK)
                .build());
        cluster.start();
        Gate.shut();
        cluster.submitJob(graph).get();
        // A bounded job finishes only once its last checkpoint has committed the sink's transactions.
        committed = cluster.requestJobResult(graph.getJobID()).thenAccept(result -> {
            if (!result.isSuccess()) {
                var cause = result.getSerializedThrowable().orElse(null);
                throw new IllegalStateException("the job did not finish", cause);
            }
        });
    }

    @Override
    public boolean isReady() throws Exception {
        int readers = 0;
        for (var vertex : graph.getVertices()) {
            readers += vertex.isInputVertex() ? vertex.getParallelism() : 0;
        }
        if (Gate.waiting() < readers) {
            return false;
        }
        for (var task : cluster.getExecutionGraph(graph.getJobID()).get().getAllExecutionVertices()) {
            if (task.getExecutionState() != ExecutionState.RUNNING) {
                return false;
            }
        }
        return true;
    }

    @Override
    public void release() {
        Gate.open();
    }

    @Override
    public CompletableFuture<?> committed() {
        return committed;
    }

    @Override
    public void stop() throws Exception {
        if (!committed.isDone()) {
            // The request fails if the job has just finished.
            cluster.cancelJob(graph.getJobID());
            committed.exceptionally(cancelled -> null).get();
        }
        cluster.closeAsync().get();
    }
}
