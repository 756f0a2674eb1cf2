package peers;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** What `peers.sh run` does with either peer: a warm-up, the timed job, and the export of its rows. */
record Run(String engine, String workload, String servers, String prefix, Path folder) {
    static final Duration COMMIT_INTERVAL = Duration.ofSeconds(5);

    /** The warm-up ends with the input, or after this long. */
    private static final Duration WARM_UP = Duration.ofSeconds(30);

    private static final Duration START_UP = Duration.ofMinutes(2);

    /** One pass over the input, with state of its own. */
    interface Job {
        /** Whether start-up is over, so that the job waits only for {@link #release}. */
        boolean isReady() throws Exception;

        /** Lets the input in. */
        void release();

        /** Completes when the last output is committed, or fails with the job. */
        CompletableFuture<?> committed();

        /** Ends the job, finished or not. */
        void stop() throws Exception;
    }

    interface Peer {
        /** The job writes the topic `name`, and the names of any topics that it makes start with `name`. */
        Job start(Run run, String name) throws Exception;
    }

    /** Does the run that the arguments describe, and ends the JVM. */
    static void main(String[] args, Peer peer) {
        var signals = System.out;
        System.setOut(System.err);
        int status = 0;
        try {
            new Run(args[0], args[1], args[2], args[3], Path.of(args[4])).perform(peer, signals);
        } catch (Throwable failure) {
            failure.printStackTrace();
            status = 1;
        }
        // The shutdown hooks only clean the scratch folder, and can hang on a job that has failed.
        Runtime.getRuntime().halt(status);
    }

    /** For state. It is also the JVM's temporary folder. */
    Path scratch() {
        return folder.resolve(engine + ".state");
    }

    private void perform(Peer peer, PrintStream signals) throws Exception {
        String id = engine + "-" + UUID.randomUUID(), warmUp = id + "-warm-up", timed = id + "-timed";
        try (var broker = new Broker(servers)) {
            try {
                var job = prepare(peer, broker, warmUp);
                job.release();
                ends(job, WARM_UP);
                job.stop();
                flushDisk();

                job = prepare(peer, broker, timed);
                System.gc();
                signals.println("start");
                signals.flush();
                job.release();
                job.committed().get();
                signals.println("stop");
                signals.flush();
                job.stop();
                export(broker, timed);
            } finally {
                broker.deleteStartingWith(id);
            }
        }
        deleteScratch();
    }

    private Job prepare(Peer peer, Broker broker, String name) throws Exception {
        broker.create(name);
        var job = peer.start(this, name);
        long began = System.nanoTime();
        while (!ends(job, Duration.ofMillis(50)) && !job.isReady()) {
            if (System.nanoTime() - began > START_UP.toNanos()) {
                throw new TimeoutException("the job did not start");
            }
        }
        return job;
    }

    /** Waits for the job, and throws if it fails. */
    private static boolean ends(Job job, Duration within) throws Exception {
        try {
            job.committed().get(within.toMillis(), TimeUnit.MILLISECONDS);
            return true;
        } catch (TimeoutException running) {
            return false;
        }
    }

    /** Keeps the warm-up's writes from reaching the disk during the timed job. */
    private void flushDisk() throws IOException, InterruptedException {
        if (new ProcessBuilder("sync", "-f", folder.toString()).inheritIO().start().waitFor() != 0) {
            throw new IOException("could not flush the disk of " + folder);
        }
    }

    private void export(Broker broker, String topic) throws Exception {
        try (var out = new BufferedOutputStream(Files.newOutputStream(folder.resolve(engine + ".jsonl")), 1 << 20)) {
            broker.read(topic, value -> {
                out.write(value);
                out.write('\n');
            });
        }
    }

    private void deleteScratch() throws IOException {
        try (var paths = Files.walk(scratch())) {
            paths.sorted(Comparator.reverseOrder()).forEach(path -> path.toFile().delete());
        }
    }
}
