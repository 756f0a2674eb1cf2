"""Write a Stylus node in Python.

A script defines `process(record, context)`, or `process_batch(records, context)`. With `key_by` in the pipeline
file it has state and timers, and may define `on_timer(context)`. docs/python.md is the guide.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, TypeAlias

__all__ = ["Context", "Outage", "Record", "Results"]

Record: TypeAlias = dict[str, Any]
"""A JSON object."""

Results: TypeAlias = Record | Iterable[Record] | None
"""What a function returns, or yields: one result, several or none."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


class Outage(Exception):
    """Something that the script needs is away for now. The node waits and calls again, for as long as it takes."""


class Context:
    """What a call knows beside its record. The node makes it; make one yourself to test a function."""

    __slots__ = ("_each", "_emitted", "_is_timer", "_micros", "_state", "_timers", "input", "key", "params")

    def __init__(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        input: str = "",
        key: Any = None,
        time: datetime = _EPOCH,
        state: dict[str, Any] | None = None,
        each: Sequence["Context"] | None = None,
    ) -> None:
        self.params: Mapping[str, Any] = params or {}
        """The node's `params`."""
        self.input = input
        """The stream that the record came from. It is empty for a timer."""
        self.key = key
        """The value of the `key_by` column, or a tuple of several."""
        self._micros = _to_micros(time)
        self._is_timer = False
        self._each = each
        self._state: dict[str, Any] | None = {} if state is None else state
        self._timers: list[int] = []
        self._emitted: list[tuple[str, Record]] = []

    @property
    def time(self) -> datetime:
        """The event time of the record, or the time of the timer, in UTC."""
        return _EPOCH + timedelta(microseconds=self._micros)

    @property
    def state(self) -> dict[str, Any]:
        """The key's state. It is stored as JSON after each call that succeeds."""
        if self._state is None:
            raise self._without_state()
        return self._state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if self._state is None:
            raise self._without_state()
        if not isinstance(state, dict):
            raise TypeError(f"state must be a dict, not {type(state).__name__}")
        self._state = state

    @property
    def each(self) -> Sequence["Context"]:
        """In `process_batch`, the context of each record, with its time, its key, its state and its timers."""
        if self._each is None:
            raise RuntimeError("only the context of a batch has `each`")
        return self._each

    def set_timer(self, time: datetime) -> None:
        """Asks for a call of `on_timer` when event time reaches `time`. A key has one timer for each time."""
        index, micros, is_set = self._find_timer(time)
        if micros < self._micros + self._is_timer:
            raise ValueError(f"a timer for {time} would be in the past at {self.time}")
        if not is_set:
            self._timers.insert(index, micros)

    def cancel_timer(self, time: datetime) -> None:
        """Removes the timer for `time`, if there is one."""
        index, _, is_set = self._find_timer(time)
        if is_set:
            del self._timers[index]

    def emit_to(self, output: str, result: Record) -> None:
        """Writes to the stream `NODE.output`, which the node must declare under `outputs`."""
        self._emitted.append((output, dict(result)))

    def _without_state(self) -> RuntimeError:
        where = "; in `process_batch` they are in `context.each`" if self._each is not None else ""
        return RuntimeError(f"only a key has state and timers, in a node with `key_by`{where}")

    def _find_timer(self, time: datetime) -> tuple[int, int, bool]:
        _ = self.state
        micros = _to_micros(time)
        index = bisect_left(self._timers, micros)
        return index, micros, self._timers[index : index + 1] == [micros]


def _to_micros(time: datetime) -> int:
    if time.utcoffset() is None:
        raise ValueError(f"{time} has no time zone; give it one, such as `datetime.timezone.utc`")
    return (time - _EPOCH) // _MICROSECOND
