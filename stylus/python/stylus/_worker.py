"""Runs a script for one shard. The shard sends this text itself, and standard input is a socket to it.

Each message is one line of JSON, and times are microseconds since 1970.

hello      an object with the script and the node's settings; the reply is null, or why the script cannot run
request    [fuel, ttl, [[key, state, timers, touched], ...], [[key number, until, time, input, record], ...]]
reply      {"done", "fuel", "calls": [[event, timer, error, [output, result, ...]], ...], "keys"}, or {"abandoned"}

`Worker.run_keyed` must do just what `Batch::run` does in stylus/typed/src/engine/keyed.rs.
"""

from __future__ import annotations

import gc
import inspect
import itertools
import json
import linecache
import os
import socket
import sys
import threading
import time
import traceback
import types
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from stylus import Context

    Call = tuple[int, int | None, str | None, list[str]]
    # A key, its state as JSON, its timers, and the time of its latest call.
    Held = list[Any]

HEARTBEAT_SECONDS = 0.05
FUNCTIONS = {"process": ("record", "context"), "process_batch": ("records", "context"), "on_timer": ("context",)}


class Abandoned(Exception):
    """The shard must make these calls again, one by one."""


def write_time(value: object) -> str:
    if not isinstance(value, datetime):
        refuse(value)
    if value.utcoffset() is None:
        raise ValueError(f"{value} has no time zone")
    utc = value.astimezone(timezone.utc).replace(tzinfo=None)
    precision = "microseconds" if utc.microsecond % 1000 else "milliseconds" if utc.microsecond else "seconds"
    return utc.isoformat(timespec=precision) + "Z"


def refuse(value: object) -> NoReturn:
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def encoder(default: Callable[[Any], Any], *, is_strict: bool) -> Callable[[Any, int], Iterable[str]]:
    """Gives JSON in parts. `json.dumps` makes such an encoder for each value, which takes longer than using it."""
    parts: Any = json.encoder
    quote = parts.encode_basestring if is_strict else parts.encode_basestring_ascii
    make: Callable[..., Callable[[Any, int], Iterable[str]]] | None = getattr(parts, "c_make_encoder", None)
    if make:
        return make(None, default, quote, None, ":", ",", False, False, not is_strict)
    slow = json.JSONEncoder(ensure_ascii=not is_strict, allow_nan=not is_strict, separators=(",", ":"), default=default)
    return lambda value, _: slow.iterencode(value)


result_parts, json_parts = encoder(write_time, is_strict=True), encoder(refuse, is_strict=False)
scan_json: Callable[[str, int], tuple[Any, int]] = vars(json.JSONDecoder())["scan_once"]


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
    # A traceback quotes the text that runs, even if the file has been edited since.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def find(script: Any, name: str) -> Any:
    """A function that cannot be called would have every record rejected."""
    function, arguments = getattr(script, name, None), FUNCTIONS[name]
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"`{name}` cannot be `async`; call `asyncio.run` inside it")
    try:
        if function is not None:
            inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError:
        raise TypeError(f"`{name}` must be a function of ({', '.join(arguments)})") from None
    except ValueError:
        pass  # Compiled code may have no signature.
    return function


class Worker:
    def __init__(self, hello: dict[str, Any], shard: socket.socket) -> None:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise RuntimeError(f"it needs Python 3.10 or later, and this is {sys.version.split()[0]}")
        package = load("stylus", "<stylus>", hello["package"])
        sys.path[:0] = os.path.dirname(hello["path"]), os.getcwd()
        script = load("__stylus_script__", hello["path"], hello["source"])
        self.process, self.process_batch, self.on_timer = (find(script, name) for name in FUNCTIONS)
        self.is_keyed: bool = hello["keyed"]
        if (self.process is None) == (self.process_batch is None):
            raise RuntimeError("it must define one of `process(record, context)` and `process_batch(records, context)`")
        if self.on_timer and not self.is_keyed:
            raise RuntimeError("it defines `on_timer`, so the node needs `key_by`")
        self.outage: type[Exception] = package.Outage
        self.new_context: Callable[[], Context] = lambda: package.Context(params=hello["params"])
        self.context, self.batch_context = self.new_context(), self.new_context()
        self.context._state = self.batch_context._state = None
        # For the records of a batch. They are used again, as making one takes longer than most calls.
        self.contexts: list[Context] = []
        self.inputs: list[str] = hello["inputs"]
        self.state_bytes: int = hello["state_bytes"]
        self.call_bytes: int = hello["call_bytes"]
        self.call_fuel: int = hello["call_fuel"]
        self.shard, self.next_beat, self.fuel = shard, 0.0, 0
        self.ttl: int | None = None
        self.calls: list[Call] = []

    def answer(self, fuel: int, ttl: int | None, keys: list[Held], events: list[Any]) -> dict[str, Any]:
        self.fuel, self.ttl, self.calls, self.context._is_timer = fuel, ttl, [], False
        try:
            if self.process_batch:
                done = self.run_batches(keys, events) if self.is_keyed else self.run_batch(0, events, keys)
            else:
                done = self.run_keyed(keys, events) if self.is_keyed else self.run_stateless(events)
        except Abandoned as why:
            return {"abandoned": str(why).encode(errors="replace").decode()}
        return {"done": done, "fuel": self.fuel, "calls": self.calls, "keys": [held[1:] for held in keys]}

    # Each `run_` method returns the number of events that it finished before the fuel ran out.

    def run_stateless(self, events: list[Any]) -> int:
        context = self.context
        for number, (_, _, context._micros, source, record) in enumerate(events):
            if self.fuel <= 0:
                return number
            context.input = self.inputs[source]
            self.call(number, None, self.process, record, context, None)
        return len(events)

    def run_keyed(self, keys: list[Held], events: list[Any]) -> int:
        context, process, inputs, lend, call = self.context, self.process, self.inputs, self.lend, self.call
        for number, (slot, until, micros, source, record) in enumerate(events):
            held = keys[slot]
            if (held[2] or self.ttl is not None) and not self.move_on(number, held, until):
                return number
            if record is not None:
                if self.fuel <= 0:
                    return number
                lend(context, held, micros, inputs[source])
                call(number, None, process, record, context, held)
        return len(events)

    def run_batches(self, keys: list[Held], events: list[Any]) -> int:
        """A batch has each key once and no timer amid it, so it gives what its records would one by one."""
        first, slots = 0, set[int]()
        for number, (slot, until, _, _, record) in enumerate(events):
            timers = keys[slot][2]
            if slot in slots or record is None or (timers and timers[0] <= until):
                if (done := first + self.run_batch(first, events[first:number], keys)) < number:
                    return done
                if not self.move_on(number, keys[slot], until):
                    return number
                first, slots = number + (record is None), set()
            if record is not None:
                slots.add(slot)
        return first + self.run_batch(first, events[first:], keys)

    def run_batch(self, first: int, events: list[Any], keys: list[Held]) -> int:
        """`first` is the number of the first of `events`, none of whose keys has a timer due."""
        if not events:
            return 0
        self.contexts += [self.new_context() for _ in range(len(events) - len(self.contexts))]
        whole, each = self.batch_context, self.contexts[: len(events)]
        helds: list[Any] = [keys[event[0]] for event in events] if keys else [None] * len(events)
        for context, held, (_, until, micros, source, _) in zip(each, helds, events, strict=True):
            if held is None:
                context._state, context._micros, context.input = None, micros, self.inputs[source]
            else:
                self.lend(context, held, micros, self.inputs[source])
                if self.ttl is not None and self.is_expired(held, until):
                    context._state = {}
            context._emitted.clear()
        whole._micros, whole.input, whole._each = each[0]._micros, each[0].input, each
        items = self.call_batch([event[4] for event in events]) if self.fuel > 0 else each
        for index, (item, context, held) in enumerate(zip(items, each, helds, strict=True)):
            if held is not None and self.ttl is not None and self.is_expired(held, events[index][1]):
                held[1] = None
            if self.fuel <= 0:
                return index
            self.call(first + index, None, unwrap, item, context, held)
        return len(events)

    def call_batch(self, records: list[Any]) -> list[Any]:
        """An item for each record. That of a lone record may be its exception."""
        count, whole = len(records), self.batch_context
        try:
            whole._emitted.clear()
            returned = self.process_batch(records, whole)
            if returned is None or isinstance(returned, dict):
                raise TypeError("`process_batch` must give a list, with an item for each record")
            items = list(itertools.islice(returned, count + 1))
            if len(items) != count:
                raise ValueError("`process_batch` must give one item for each record; None stands for no result")
            if whole._emitted:
                raise RuntimeError("in `process_batch`, call `emit_to` on one of `context.each`")
        except self.outage as outage:
            raise Abandoned(outage) from None
        except Exception as error:
            if count == 1:
                return [Failure(error)]
            print(f"a batch failed, so its records are tried alone: {type(error).__name__}: {error}", file=sys.stderr)
            raise Abandoned(error) from None
        return items

    def move_on(self, event: int, held: Held, until: int) -> bool:
        """Fires a key's timers and expires its state. False if the fuel ran out first."""
        while held[2] and held[2][0] <= until:
            if self.fuel <= 0:
                return False
            timer = held[2].pop(0)
            self.lend(self.context, held, timer, "")
            self.context._is_timer = True
            self.call(event, timer, self.fire, None, self.context, held)
            self.context._is_timer = False
        if self.is_expired(held, until):
            held[1] = None
        return True

    def is_expired(self, held: Held, until: int) -> bool:
        return self.ttl is not None and not held[2] and held[3] + self.ttl <= until

    def fire(self, _: None, context: Context) -> Any:
        if self.on_timer is None:
            raise RuntimeError("the script has set a timer, and has no `on_timer`")
        return self.on_timer(context)

    @staticmethod
    def lend(context: Context, held: Held, micros: int, source: str) -> None:
        key, state, timers, _ = held
        context.key = tuple(key) if type(key) is list else key
        # Through JSON at every call, or a tuple would stay one until the request happened to end.
        context._state, context._timers = scan_json(state, 0)[0] if state else {}, timers[:]
        context._micros, context.input = micros, source

    def call(
        self, event: int, timer: int | None, function: Any, argument: Any, context: Context, held: Held | None
    ) -> None:
        """Changes `held` only if all goes well."""
        self.fuel -= self.call_fuel
        try:
            returned = function(argument, context)
            if type(returned) is dict and not context._emitted:
                text = "".join(result_parts(returned, 0))
                emitted, cost = ["", text], len(text) if text.isascii() else len(text.encode())
            else:
                emitted, cost = self.write(returned, context)
            if held is not None:
                state = "".join(json_parts(context._state, 0)) if context._state else ""
                if len(state) + 8 * len(context._timers) > self.state_bytes:
                    raise ValueError(f"the key's state would pass {self.state_bytes >> 20} MiB")
                held[1], held[2] = state or None, context._timers
                if context._micros > held[3]:
                    held[3] = context._micros
            self.fuel -= cost
            if emitted:
                self.calls.append((event, timer, None, emitted))
        except self.outage as outage:
            context._emitted.clear()
            raise Abandoned(outage) from None
        except Exception as error:
            context._emitted.clear()
            self.calls.append((event, timer, describe(error), []))
        if (now := time.monotonic()) > self.next_beat:
            self.next_beat = now + HEARTBEAT_SECONDS
            self.shard.sendall(b" ")

    def write(self, returned: Any, context: Context) -> tuple[list[str], int]:
        """Each result after the name of its output, and their bytes."""
        if returned is None and not context._emitted:
            return [], 0
        results = () if returned is None else returned if is_several(returned) else (returned,)
        emitted, cost = list[str](), 0
        # A generator may call `emit_to`, so that list is read last.
        for output, result in itertools.chain(zip(itertools.repeat(""), results), context._emitted):
            if not isinstance(result, dict):
                raise TypeError(f"a result must be a dict, not {type(result).__name__}")
            emitted += output, "".join(result_parts(result, 0))
            cost += len(emitted[-1].encode())
            if cost > self.call_bytes:
                raise ValueError(f"the results of one call have passed {self.call_bytes >> 20} MiB")
        context._emitted.clear()
        return emitted, cost


class Failure:
    """In place of a record's item, what `process_batch` raised for it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def unwrap(item: Any, _: Context) -> Any:
    if type(item) is Failure:
        raise item.error
    return item


def is_several(returned: Any) -> bool:
    return hasattr(returned, "__iter__") and not isinstance(returned, dict | str | bytes)


def end_with(parent: int) -> None:
    """A script that hangs would not notice that its shard has been killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve(hello: dict[str, Any]) -> None:
    # The script must not read from the shard. Nor may its children hold the socket, which tells of its death.
    shard = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.register_at_fork(after_in_child=lambda: os.close(shard.detach()) if shard.fileno() >= 0 else None)
    threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()
    # A request is thousands of lists without cycles, which the collector would look through again and again.
    gc.set_threshold(50_000)

    def send(message: Any) -> None:
        shard.sendall("".join(json_parts(message, 0)).encode() + b"\n")

    try:
        worker = Worker(hello, shard)
    except Exception as error:
        send(describe(error))
        return
    send(None)
    for line in shard.makefile("rb", 1 << 18):
        send(worker.answer(*json.loads(line)))


if __name__ == "__main__":
    serve(globals()["hello"])
