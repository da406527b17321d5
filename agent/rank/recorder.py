"""Timing a rank's steps on a clock that stands still while it waits."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from threading import RLock
from typing import Any

from hocket.agent.rank.clocks import Instant
from hocket.agent.rank.steps import Operation, Step

MAX_OPERATIONS = 2000

# Marks are read once a step, or after this many.
_MARKS_BETWEEN_READS = 1024


@dataclass(slots=True, eq=False)
class Launch:
    """An operation of the open step. Times are on the compute clock, once they are known."""

    operation: Operation
    size_bytes: float
    is_awaited: bool = False
    started_s: float = 0.0
    awaited_s: float | None = None


_Mark = tuple[float | Instant, Callable[["Recorder", float, Any], None], object]


class Recorder:
    """Any thread may call it. Each method takes the time from its caller.

    Calls only queue a mark, since they come amid the script's work, when our code is out of the
    processor's caches. The marks are read together as a step ends. A time may be an instant that
    a device has yet to reach, and a step is reported when the device has finished it.
    """

    def __init__(self, emit: Callable[[Step], None], backend: str | None = None) -> None:
        self.backend = backend
        self.device_timed = False
        self.has_launches = False
        self._emit = emit
        # Re-entrant, because a signal handler may close the agent.
        self._lock = RLock()
        self._queued: deque[_Mark] = deque()
        self._read_at_length = _MARKS_BETWEEN_READS
        self._steps = 0
        self._opened_at: float | None = None
        self._opened_s = 0.0
        self._launches: list[Launch] = []
        self._latest: dict[Operation, Launch] = {}
        self._waited_s = 0.0
        self._waiters = 0
        self._waiting_since = 0.0
        self._resumed_at = 0.0

    def launch(self, operation: Operation, size_bytes: float, now: float | Instant) -> Launch:
        launch = Launch(operation, size_bytes)
        self.has_launches = True
        self._queued.append((now, Recorder._start, launch))
        if len(self._queued) >= self._read_at_length:
            self.catch_up()
        return launch

    def pause(self, now: float | Instant, *awaited: Launch) -> None:
        """The rank starts to wait, for these operations if any are given. Pauses nest."""
        for launch in awaited:
            launch.is_awaited = True
        self._queued.append((now, Recorder._pause, awaited))
        if len(self._queued) >= self._read_at_length:
            self.catch_up()

    def resume(self, now: float | Instant) -> None:
        self._queued.append((now, Recorder._resume, None))

    def next_step(self, now: float | Instant) -> None:
        """Reports the open step, if there is one, and opens another."""
        self.has_launches = False
        self._queued.append((now, Recorder._next_step, None))
        self.catch_up()

    def drop_step(self) -> None:
        self.has_launches = False
        self._queued.append((0.0, Recorder._drop_step, None))

    def catch_up(self) -> None:
        """Takes in what the device has done by now, without waiting for the rest."""
        with self._lock:
            queued = self._queued
            while queued:
                instant, action, subject = queued[0]
                now = instant() if callable(instant) else instant
                if now is None:
                    break
                queued.popleft()
                action(self, now, subject)
            self._read_at_length = len(queued) + _MARKS_BETWEEN_READS

    def _start(self, now: float, launch: Launch) -> None:
        launch.started_s = self._compute_clock(now)
        if len(self._launches) < MAX_OPERATIONS:
            self._launches.append(launch)
            return
        # Past the limit the bytes still count, though not when they were sent.
        self._latest = self._latest or {each.operation: each for each in self._launches}
        if launch.operation in self._latest:
            self._latest[launch.operation].size_bytes += launch.size_bytes

    def _pause(self, now: float, awaited: tuple[Launch, ...]) -> None:
        # A pause told of afterwards must not count again what other pauses covered.
        if now < self._resumed_at:
            now = self._resumed_at
        for launch in awaited:
            if launch.awaited_s is None:
                launch.awaited_s = self._compute_clock(now)
        if not self._waiters:
            self._waiting_since = now
        self._waiters += 1

    def _resume(self, now: float, _: None) -> None:
        self._waiters -= 1
        if not self._waiters:
            if now > self._waiting_since:
                self._waited_s += now - self._waiting_since
            self._resumed_at = now

    def _next_step(self, now: float, _: None) -> None:
        if self._opened_at is not None:
            self._steps += 1
            self._emit(self._step(now - self._opened_at, self._compute_clock(now)))
        self._drop_step(now, None)
        self._opened_at, self._opened_s = now, self._compute_clock(now)

    def _drop_step(self, now: float, _: None) -> None:
        self._opened_at = None
        self._launches, self._latest = [], {}

    def _compute_clock(self, now: float) -> float:
        return (self._waiting_since if self._waiters else now) - self._waited_s

    def _step(self, seconds: float, closed_s: float) -> Step:
        launches = self._launches
        marks = [self._opened_s, *(launch.started_s for launch in launches), closed_s]
        # Threads read the time before they queue a mark, so marks can be slightly out of order.
        return Step(
            self._steps,
            max(0.0, seconds),
            tuple(launch.operation for launch in launches),
            [max(0.0, later - earlier) for earlier, later in pairwise(marks)],
            [
                max(0.0, (closed_s if each.awaited_s is None else each.awaited_s) - each.started_s)
                for each in launches
            ],
            [launch.size_bytes for launch in launches],
            self.backend,
            self.device_timed,
        )
