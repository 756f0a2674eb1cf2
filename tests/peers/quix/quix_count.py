"""The running count of each client's requests, in Quix Streams. tests/peers/README.md has the method.

quix_count.py load SERVERS FILE     writes the requests in FILE to Kafka
quix_count.py run SERVERS FOLDER    prints `start` and `stop` around the timed part, and writes FOLDER/quix.jsonl
"""

import json
import multiprocessing
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from quixstreams import Application, State
from quixstreams.models import TopicConfig
from quixstreams.state.rocksdb import RocksDBOptions

# One for each process. As partitions of one topic they would be the same work, after a rebalance.
TOPICS = ["requests-0", "requests-1"]
WARM_UP_RECORDS = 20_000
PATIENCE_SECONDS = 120
PRODUCER = {"linger.ms": 100, "batch.size": 512 << 10, "queue.buffering.max.messages": 1_000_000}
CONSUMER = {
    "max.partition.fetch.bytes": 4 << 20,
    "fetch.wait.max.ms": 20,
    # By default a full queue stops fetching for a second, in which the application runs dry.
    "fetch.queue.backoff.ms": 10,
}


@dataclass
class Job:
    """One process's share of a run."""

    servers: str
    source: str
    records: int
    name: str
    """Of its consumer group, and of its output."""

    def consumer(self) -> Any:
        settings = {"enable.auto.commit": False, "enable.partition.eof": True, "isolation.level": "read_committed"}
        return Consumer({"bootstrap.servers": self.servers, "group.id": self.name, **settings, **CONSUMER})

    def count(self, state_dir: str, on_first: Callable[[], object]) -> None:
        app = Application(
            self.servers,
            consumer_group=self.name,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=5,
            consumer_extra_config=CONSUMER,
            producer_extra_config=PRODUCER,
            state_dir=state_dir,
            rocksdb_options=RocksDBOptions(compression_type="none"),
            loglevel="WARNING",
            broker_availability_timeout=0,
        )
        left = records = self.records

        def add(request: dict[str, Any], state: State) -> dict[str, Any]:
            nonlocal left
            if left == records:
                on_first()
            left -= 1
            if not left:
                app.stop()
            hits = state.get("hits", 0) + 1
            state.set("hits", hits)
            return {"client": request["client"], "hits": hits}

        output = app.topic(self.name, config=TopicConfig(num_partitions=1, replication_factor=1))
        app.dataframe(app.topic(self.source)).apply(add, stateful=True).to_topic(output)
        app.run()

    def warm_up_and_count(self, state_dir: str, wait: Callable[[], object]) -> None:
        warm_up = Job(self.servers, self.source, min(self.records, WARM_UP_RECORDS), f"{self.name}-warm-up")
        warm_up.count(state_dir, lambda: None)
        self.count(state_dir, wait)
        # Its use of the CPU can be read only while it lives.
        wait()

    def results(self) -> list[bytes]:
        consumer = self.consumer()
        consumer.assign([TopicPartition(self.name, 0, 0)])
        lines: list[bytes] = []
        while message := consumer.poll(PATIENCE_SECONDS):
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if len(lines) >= self.records:
                    break
            else:
                lines.append(message.value() + b"\n")
        consumer.close()
        return lines


def load(servers: str, file: Path) -> None:
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, **PRODUCER})
    with file.open("rb") as lines:
        for number, line in enumerate(lines):
            key = json.loads(line)["client"].encode()
            producer.produce(TOPICS[zlib.crc32(key) % len(TOPICS)], line.rstrip(), key)
            if number % 100_000 == 0:
                producer.flush(PATIENCE_SECONDS)
    if producer.flush(PATIENCE_SECONDS):
        sys.exit("Kafka did not take every record")


def run(servers: str, folder: Path) -> None:
    jobs = [Job(servers, topic, 0, f"counts-{uuid.uuid4()}") for topic in TOPICS]
    watchers = [job.consumer() for job in jobs]
    for job, watcher in zip(jobs, watchers, strict=True):
        job.records = watcher.get_watermark_offsets(TopicPartition(job.source, 0), PATIENCE_SECONDS)[1]
    spawner = multiprocessing.get_context("spawn")
    gate = spawner.Barrier(len(jobs) + 1, timeout=PATIENCE_SECONDS)
    with tempfile.TemporaryDirectory(dir=folder) as state_dir:
        workers = [
            spawner.Process(target=job.warm_up_and_count, args=(state_dir, gate.wait), daemon=True) for job in jobs
        ]
        for worker in workers:
            worker.start()
        gate.wait()
        print("start", flush=True)
        for job, watcher, worker in zip(jobs, watchers, workers, strict=True):
            while watcher.committed([TopicPartition(job.source, 0)], PATIENCE_SECONDS)[0].offset < job.records:
                if worker.exitcode:
                    sys.exit("a worker failed")
                time.sleep(0.05)
        print("stop", flush=True)
        (folder / "quix.jsonl").write_bytes(b"".join(line for job in jobs for line in job.results()))
        gate.wait()
        for watcher, worker in zip(watchers, workers, strict=True):
            watcher.close()
            worker.join()


if __name__ == "__main__":
    {"load": load, "run": run}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
