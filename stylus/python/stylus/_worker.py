"""Runs a script for one shard. The shard sends this text itself, and standard input is a socket to it.

Each message is one line of JSON, and times are microseconds since 1970.

hello      an object with the script and the node's settings; the reply is null, or why the script cannot run
request    [fuel, ttl, [[key, [state, timers, touched]], ...], [[key number, until, time, input, record], ...]]
reply      {"done", "fuel", "calls": [[event, timer, error, [[output, result], ...]], ...], "keys"}, or {"abandoned"}

`Worker.run_keyed` must do just what `Batch::run` does in stylus/typed/src/engine/keyed.rs.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
import time
import traceback
import types
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    from stylus import Context

    Emitted = list[tuple[str, str]]
    Call = tuple[int, int | None, str | None, Emitted]

HEARTBEAT_SECONDS = 0.05


class Abandoned(Exception):
    """The shard must make these calls again, one by one."""


def write_time(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")
    if value.utcoffset() is None:
        raise ValueError(f"{value} has no time zone")
    utc = value.astimezone(timezone.utc).replace(tzinfo=None)
    precision = "microseconds" if utc.microsecond % 1000 else "milliseconds" if utc.microsecond else "seconds"
    return utc.isoformat(timespec=precision) + "Z"


write_result = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=write_time).encode
write_json = json.JSONEncoder(separators=(",", ":")).encode


def describe(error: BaseException) -> str:
    """Logs the traceback, and gives it in short. A reject's detail is cut at its end, so the innermost call leads."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    frames = [it for it in reversed(traceback.extract_tb(trace)) if not it.filename.startswith("<")]
    lines = [f"{type(error).__name__}: {error}"[:200]]
    lines += [f"  {os.path.basename(it.filename)}:{it.lineno} in {it.name}: {it.line}" for it in frames]
    return "\n".join(lines).encode(errors="replace").decode()


def load(name: str, path: str, source: str) -> Any:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


class Worker:
    def __init__(self, hello: dict[str, Any], shard: socket.socket) -> None:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise RuntimeError(f"it needs Python 3.10 or later, and this is {sys.version.split()[0]}")
        package = load("stylus", "<stylus>", hello["package"])
        sys.path.insert(0, os.path.dirname(hello["path"]))
        script = load("__stylus_script__", hello["path"], hello["source"])
        self.process: Any = getattr(script, "process", None)
        self.process_batch: Any = getattr(script, "process_batch", None)
        self.on_timer: Any = getattr(script, "on_timer", None)
        self.is_keyed: bool = hello["keyed"]
        if (self.process is None) == (self.process_batch is None):
            raise RuntimeError("it must define one of `process(record, context)` and `process_batch(records, context)`")
        if self.is_keyed and self.process_batch:
            raise RuntimeError("a node with `key_by` needs `process`, as `process_batch` has no state")
        if self.on_timer and not self.is_keyed:
            raise RuntimeError("it defines `on_timer`, so the node needs `key_by`")
        self.outage: type[Exception] = package.Outage
        self.context: Context = package.Context(params=hello["params"])
        self.context._state = None
        self.inputs: list[str] = hello["inputs"]
        self.state_bytes: int = hello["state_bytes"]
        self.call_fuel: int = hello["call_fuel"]
        self.shard, self.next_beat, self.fuel = shard, 0.0, 0
        self.calls: list[Call] = []

    def answer(self, fuel: int, ttl: int | None, keys: list[Any], events: list[Any]) -> dict[str, Any]:
        self.fuel, self.calls, done = fuel, [], len(events)
        try:
            if self.is_keyed:
                done = self.run_keyed(ttl, keys, events)
            elif self.process_batch:
                self.run_batch(events)
            else:
                for number, (_, _, micros, source, record) in enumerate(events):
                    self.context._micros, self.context.input = micros, self.inputs[source]
                    self.call(number, None, self.process, (record, self.context), None)
        except Abandoned as why:
            return {"abandoned": str(why).encode(errors="replace").decode()}
        return {"done": done, "fuel": self.fuel, "calls": self.calls, "keys": [held for _, held in keys]}

    def run_keyed(self, ttl: int | None, keys: list[Any], events: list[Any]) -> int:
        context = self.context
        for number, (slot, until, micros, source, record) in enumerate(events):
            key, held = keys[slot]
            context.key = tuple(key) if isinstance(key, list) else key
            while held[1] and held[1][0] <= until:
                if self.fuel <= 0:
                    return number
                timer = held[1].pop(0)
                context._micros, context._is_timer, context.input = timer, True, ""
                self.call(number, timer, self.on_timer or no_timers, (context,), held)
            if ttl is not None and not held[1] and held[2] + ttl <= until:
                held[0] = None
            if record is not None:
                if self.fuel <= 0:
                    return number
                context._micros, context._is_timer, context.input = micros, False, self.inputs[source]
                self.call(number, None, self.process, (record, context), held)
        return len(events)

    def run_batch(self, events: list[Any]) -> None:
        context = self.context
        context._micros, context.input, context._emitted = events[0][2], self.inputs[events[0][3]], []
        try:
            returned = list(self.process_batch([event[4] for event in events], context))
            if len(returned) != len(events):
                raise ValueError(f"`process_batch` gave {len(returned)} items for {len(events)} records")
            if context._emitted:
                raise RuntimeError("`process_batch` cannot use `emit_to`")
            self.calls = [(number, None, None, self.write(results)) for number, results in enumerate(returned)]
        except Exception as error:
            if len(events) > 1 or isinstance(error, self.outage):
                raise Abandoned(error) from None
            self.calls = [(0, None, describe(error), [])]

    def call(
        self, event: int, timer: int | None, function: Callable[..., Any], arguments: tuple[Any, ...], held: Any
    ) -> None:
        """Changes `held`, a key's state, timers and latest time, only if all goes well."""
        context = self.context
        context._emitted = []
        self.fuel -= self.call_fuel
        if held is not None:
            # Through JSON at every call, or a tuple would stay one until the batch happened to end.
            context._state, context._timers = json.loads(held[0]) if held[0] else {}, held[1][:]
        try:
            emitted = self.write(function(*arguments))
            cost = sum([len(text.encode()) for _, text in emitted])
            if held is not None:
                state = write_json(context._state) if context._state else None
                if len(state or "") + 8 * len(context._timers) > self.state_bytes:
                    raise ValueError(f"the key's state would pass {self.state_bytes >> 20} MiB")
                held[:] = state, context._timers, max(held[2], context._micros)
            self.fuel -= cost
            if emitted:
                self.calls.append((event, timer, None, emitted))
        except self.outage as outage:
            raise Abandoned(outage) from None
        except Exception as error:
            self.calls.append((event, timer, describe(error), []))
        if (now := time.monotonic()) > self.next_beat:
            self.next_beat = now + HEARTBEAT_SECONDS
            self.shard.sendall(b" ")

    def write(self, returned: Any) -> Emitted:
        emitted = []
        for result in (returned,) if isinstance(returned, dict) else () if returned is None else returned:
            if not isinstance(result, dict):
                raise TypeError(f"a result must be a dict, not {type(result).__name__}")
            emitted.append(("", write_result(result)))
        for output, result in self.context._emitted:
            emitted.append((output, write_result(result)))
        return emitted


def no_timers(_: Context) -> None:
    raise RuntimeError("the script has set a timer, and has no `on_timer`")


def end_with(parent: int) -> None:
    """A script that hangs would not notice that its shard has been killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve(hello: dict[str, Any]) -> None:
    # The script must not read from the shard, nor hand the socket to its own children.
    shard = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()
    try:
        worker = Worker(hello, shard)
    except Exception as error:
        shard.sendall(write_json(describe(error)).encode() + b"\n")
        return
    shard.sendall(b"null\n")
    for line in shard.makefile("rb"):
        shard.sendall(write_json(worker.answer(*json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    serve(globals()["hello"])
