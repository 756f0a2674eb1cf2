"""The driver of `stylus backfill --engine spark`, which embeds this file and hands it to spark-submit.

Each of the job's tasks is a partition, whose pairs of a spool's name and a chunk are piped through `stylus`.
What comes out is shuffled to the tasks that read those spools. Only `stylus` knows what a chunk holds.
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TypedDict

from pyspark import RDD, SparkConf, SparkContext, StorageLevel

Pair = tuple[str, bytes]

# The driver holds one partition of the results at a time.
RESULT_CHUNKS = 32
LAST_WORDS_BYTES = 4096


class Task(TypedDict):
    name: str
    reads: list[str]
    writes: list[str]


class Stage(TypedDict):
    label: str
    tasks: list[Task]


class Orders(TypedDict):
    name: str
    launcher: int
    command: list[str]
    directory: str
    stages: list[Stage]
    results: list[str]


def write(pairs: Iterable[Pair], to: IO[bytes]) -> None:
    for name, chunk in pairs:
        to.write(struct.pack(">II", len(name.encode()), len(chunk)) + name.encode())
        to.write(chunk)


def read(source: IO[bytes]) -> Iterator[Pair]:
    while len(head := source.read(8)) == 8:
        name, chunk = struct.unpack(">II", head)
        yield source.read(name).decode(), source.read(chunk)


def pipe(command: list[str], directory: str, job: bytes, pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Runs one task. It writes nothing until it has read everything, so neither pipe can hold up the other."""
    disk = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    with tempfile.TemporaryDirectory(prefix="stylus-", dir=disk) as data, tempfile.TemporaryFile(dir=disk) as log:
        task = subprocess.Popen(
            [*command, f"--data={os.path.abspath(data)}"],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        assert task.stdin and task.stdout
        try:
            # A task that stops reading has failed, and its log says why.
            with suppress(BrokenPipeError), task.stdin:
                write([("job", job)], task.stdin)
                write(pairs, task.stdin)
            with task.stdout:
                yield from read(task.stdout)
            task.wait()
        finally:
            task.kill()
            task.wait()
        log.seek(max(0, log.seek(0, os.SEEK_END) - LAST_WORDS_BYTES))
        last_words = log.read().decode(errors="replace")
    sys.stderr.write(last_words)
    if task.returncode != 0:
        raise RuntimeError(f"stylus ended with status {task.returncode}: {last_words}")


def select(spark: SparkContext, made: list[tuple[Stage, RDD[Pair]]], names: Iterable[str]) -> RDD[Pair]:
    """The chunks of some spools."""
    wanted = set(names)
    writers = [pairs for stage, pairs in made if any(wanted.intersection(task["writes"]) for task in stage["tasks"])]
    everything: RDD[Pair] = spark.union(writers) if writers else spark.emptyRDD()
    return everything.filter(lambda pair: pair[0] in wanted)


def run(
    spark: SparkContext, orders: Orders, job: bytes, stage: Stage, made: list[tuple[Stage, RDD[Pair]]]
) -> RDD[Pair]:
    readers: dict[str, list[int]] = {}
    for index, task in enumerate(stage["tasks"]):
        for name in task["reads"]:
            readers.setdefault(name, []).append(index)
    commands = [[*orders["command"], f"--task={task['name']}"] for task in stage["tasks"]]
    directory = orders["directory"]

    def run_task(index: int, routed: Iterable[tuple[int, Pair]]) -> Iterator[Pair]:
        return pipe(commands[index], directory, job, (pair for _, pair in routed))

    if readers:
        routed = select(spark, made, readers).flatMap(lambda pair: [(index, pair) for index in readers[pair[0]]])
        shuffled = routed.partitionBy(len(commands), lambda index: index)
    else:
        shuffled = spark.parallelize([], len(commands))
    # Several stages may read it, and it should run once.
    return shuffled.mapPartitionsWithIndex(run_task).setName(stage["label"]).persist(StorageLevel.DISK_ONLY)


def end_with(launcher: int) -> None:
    """Leaves no job running that nobody waits for."""
    with suppress(ProcessLookupError):
        while True:
            os.kill(launcher, 0)
            time.sleep(1)
    os._exit(1)


def main(folder: Path) -> None:
    orders: Orders = json.loads((folder / "orders.json").read_bytes())
    job = (folder / "job").read_bytes()
    threading.Thread(target=end_with, args=[orders["launcher"]], daemon=True).start()
    settings = SparkConf()
    # Unless it is told one, spark-submit names a job after its script.
    if settings.get("spark.app.name", "driver.py") == "driver.py":
        settings.setAppName(orders["name"])
    with SparkContext(conf=settings) as spark:
        made: list[tuple[Stage, RDD[Pair]]] = []
        for number, stage in enumerate(orders["stages"], 1):
            print(f"stage {number} of {len(orders['stages'])}: {stage['label']}", file=sys.stderr, flush=True)
            spark.setJobDescription(stage["label"])
            made.append((stage, run(spark, orders, job, stage, made)))
            made[-1][1].count()
        spark.setJobDescription("results")
        results = select(spark, made, orders["results"])
        partitions = results.count() // RESULT_CHUNKS + 1
        # By name and place, so that no partition gets much more than its share.
        spread = results.map(lambda pair: (zlib.crc32(pair[0].encode() + pair[1][:9]), pair)).partitionBy(partitions)
        with (folder / "results").open("wb") as file:
            write(spread.values().toLocalIterator(), file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
