"""Timing a rank's steps on a clock that stands still while it waits."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from threading import RLock
from typing import Any, NamedTuple

from hocket.agent.rank.clocks import Instant
from hocket.agent.rank.folding import MAX_ENTRIES, Entries, Launch
from hocket.agent.rank.steps import Operation, Step

# Marks are read once a step, or after this many.
_MARKS_BETWEEN_READS = 1024

_Mark = tuple[float | Instant, Callable[["Recorder", float, Any], None], object]


class CapturedCall(NamedTuple):
    """A call in a CUDA graph. `calls_overlapped` others are made before it is waited for."""

    operation: Operation
    size_bytes: float
    calls_overlapped: int


class Recorder:
    """Any thread may call it. Each method takes the time from its caller.

    Calls only queue a mark, since they come amid the script's work, when our code is out of the
    processor's caches. The marks are read together as a step ends. A time may be an instant that
    a device has yet to reach, and a step is reported when the device has finished it.
    """

    def __init__(
        self, emit: Callable[[Step], None], backend: str | None = None, limit: int = MAX_ENTRIES
    ) -> None:
        self.backend = backend
        self.device_timed = False
        self.is_timing = True
        """False in a step of which only the length is recorded."""
        self.last_step_s = 0.0
        self._emit = emit
        self._limit = limit
        # Re-entrant, because a signal handler may close the agent.
        self._lock = RLock()
        self._queued: deque[_Mark] = deque()
        self._read_at_length = _MARKS_BETWEEN_READS
        self._steps = self._steps_opened = 0
        self._opened_at: float | None = None
        self._opened_s = 0.0
        self._entries = Entries(limit)
        self._replay_started_s: float | None = None
        self._waited_s = 0.0
        self._waiters = 0
        self._awaited: list[Launch] = []
        self._waiting_since = 0.0
        self._resumed_at = 0.0

    def launch(self, operation: Operation, size_bytes: float, now: float | Instant) -> Launch:
        launch = Launch(operation, size_bytes)
        self._queue(now, Recorder._start, launch)
        return launch

    def pause(self, now: float | Instant, *awaited: Launch) -> None:
        """The rank starts to wait, for these operations if any are given. Pauses nest."""
        for launch in awaited:
            launch.is_awaited = True
        self._queue(now, Recorder._pause, awaited)

    def resume(self, now: float | Instant) -> None:
        self._queued.append((now, Recorder._resume, None))

    def begin_replay(self, now: float | Instant) -> None:
        self._queue(now, Recorder._begin_replay, None)

    def end_replay(self, now: float | Instant, calls: Sequence[CapturedCall]) -> None:
        """Nothing inside a graph is timed, so its calls are spread evenly over the replay."""
        self._queue(now, Recorder._end_replay, calls)

    def next_step(self, now: float | Instant) -> None:
        """Reports the open step, if there is one, and opens another."""
        # These may have changed again by the time that the device ends the step.
        labels = self.backend, self.device_timed, self.is_timing
        self._queued.append((now, Recorder._next_step, labels))
        self.catch_up()

    def drop_step(self) -> None:
        """Forgets the open step. The next may be timed by another clock."""
        self._queued.append((0.0, Recorder._drop_step, None))

    @property
    def is_waiting(self) -> bool:
        """Whether the rank had paused, by the marks that have been read."""
        return self._waiters > 0

    def has_finished(self, launch: Launch) -> bool:
        """By the marks that have been read. One that was never waited for ends with its step."""
        is_past = launch.step is not None and launch.step < self._steps_opened
        return launch.is_finished or (is_past and launch.awaited_s is None)

    def _queue(self, now: float | Instant, action: Callable[..., None], subject: object) -> None:
        self._queued.append((now, action, subject))
        if len(self._queued) >= self._read_at_length:
            self.catch_up()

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
        launch.started_s, launch.step = self._compute_clock(now), self._steps_opened
        self._entries.add(launch)

    def _pause(self, now: float, awaited: tuple[Launch, ...]) -> None:
        # A pause told of afterwards must not count again what other pauses covered.
        if now < self._resumed_at:
            now = self._resumed_at
        for launch in awaited:
            if launch.awaited_s is None:
                launch.awaited_s = self._compute_clock(now)
        self._awaited += awaited
        if not self._waiters:
            self._waiting_since = now
        self._waiters += 1

    def _resume(self, now: float, _: None) -> None:
        self._waiters -= 1
        if not self._waiters:
            if now > self._waiting_since:
                self._waited_s += now - self._waiting_since
            self._resumed_at = now
            while self._awaited:
                self._awaited.pop().is_finished = True

    def _begin_replay(self, now: float, _: None) -> None:
        self._replay_started_s = self._compute_clock(now)

    def _end_replay(self, now: float, calls: Sequence[CapturedCall]) -> None:
        if (clock_s := self._replay_started_s) is None:
            return
        gap_s = (self._compute_clock(now) - clock_s) / (len(calls) + 1)
        for operation, size_bytes, overlapped in calls:
            clock_s += gap_s
            awaited_s = clock_s + overlapped * gap_s
            self._entries.add(Launch(operation, size_bytes, True, clock_s, awaited_s))

    def _next_step(self, now: float, labels: tuple[str | None, bool, bool]) -> None:
        if self._opened_at is not None:
            self._steps += 1
            self.last_step_s = now - self._opened_at
            self._emit(self._step(self.last_step_s, self._compute_clock(now), *labels))
        self._open(now)

    def _drop_step(self, now: float, _: None) -> None:
        self._open(now)
        self._opened_at, self._resumed_at = None, 0.0

    def _open(self, now: float) -> None:
        self._steps_opened += 1
        self._opened_at, self._opened_s = now, self._compute_clock(now)
        self._entries, self._replay_started_s = Entries(self._limit), None

    def _compute_clock(self, now: float) -> float:
        return (self._waiting_since if self._waiters else now) - self._waited_s

    def _step(
        self, seconds: float, closed_s: float, backend: str | None, on_device: bool, timed: bool
    ) -> Step:
        entries = self._entries.finished()
        marks = [self._opened_s, *(entry.first.started_s for entry in entries), closed_s]
        largest = [entry.largest for entry in entries]
        calls = [entry.calls for entry in entries]
        is_folded = sum(calls) > len(calls)
        # Threads read the time before they queue a mark, so marks can be slightly out of order.
        return Step(
            self._steps,
            max(0.0, seconds),
            tuple(launch.operation for launch in largest),
            [max(0.0, later - earlier) for earlier, later in pairwise(marks)],
            [
                max(0.0, (closed_s if each.awaited_s is None else each.awaited_s) - each.started_s)
                for each in largest
            ],
            [entry.size_bytes for entry in entries],
            backend,
            # A replay's waits are hidden in it, just as a GPU's are hidden from its host.
            device_timed=on_device and self._replay_started_s is None,
            calls=calls if is_folded else (),
            largest_bytes=[launch.size_bytes for launch in largest] if is_folded else (),
            length_only=not timed,
        )
