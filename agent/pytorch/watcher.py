"""Turning what the hooks see into a rank's steps."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from hocket.agent.pytorch.cycles import CycleFinder
from hocket.agent.pytorch.streams import Streams
from hocket.agent.rank.clocks import Instant
from hocket.agent.rank.recorder import MAX_OPERATIONS, Launch
from hocket.agent.rank.reporter import Reporter
from hocket.agent.rank.steps import Operation

# Another optimizer takes over the marking of iterations after this many steps on its own.
_TAKEOVER_STEPS = 16


class Watcher:
    """It holds no tensor or `Work`, since that would keep the script's memory alive."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.streams: Streams | None = None
        """None until the rank has used a GPU."""
        self._unawaited: deque[tuple[list[Launch], bool]] = deque(maxlen=MAX_OPERATIONS)
        self._cycles = CycleFinder()
        self._leader: int | None = None
        self._steps_since_leader: Counter[int] = Counter()

    def use_device(self, cuda: Any, device: Any) -> None:
        self.streams = Streams(cuda, device)
        self.reporter.time_by(self.streams.clock)

    def holds_compute(self, launches: Iterable[Launch], stream: Any = None) -> bool:
        """Whether a wait for these, on this stream or the current one, keeps the rank idle."""
        return self.streams is None or self.streams.holds_compute(launches, stream)

    def launch(
        self, operations: tuple[Operation, ...], size_bytes: float, asynchronous: bool
    ) -> list[Launch]:
        kind = operations[0][0]
        if self._leader is None:
            # These follow the data, so their sizes do not repeat.
            shape = operations[0], None if kind in ("all_to_all", "send") else size_bytes
            if self._cycles.starts_iteration(shape):
                self._next_iteration()
        recorder, now = self.reporter.recorder, self.reporter.now()
        launches = [recorder.launch(each, size_bytes, now) for each in operations]
        self._unawaited.append((launches, asynchronous and kind != "send"))
        return launches

    def awaited(self, just_made: bool = False) -> list[Launch]:
        """What a wait that starts now is for: the call just made, or else the oldest prefetch."""
        if not self._unawaited:
            return []
        _, prefetch = self._unawaited[-1]
        launches, _ = (
            self._unawaited.popleft() if prefetch and not just_made else self._unawaited.pop()
        )
        return launches

    def settle(self) -> None:
        """Forgets what was waited for out of our sight, so that no later wait is taken for it."""
        left = [entry for entry in self._unawaited.copy() if not entry[0][0].is_awaited]
        self._unawaited = deque(left, maxlen=MAX_OPERATIONS)

    def waited(self, launches: list[Launch], since: float | Instant) -> None:
        """The rank has been waiting for these, out of our sight, until now."""
        self.reporter.recorder.pause(since, *launches)
        self.reporter.recorder.resume(self.reporter.now())
        self.settle()

    def optimizer_stepped(self, optimizer: int) -> None:
        """One optimizer marks the iterations, however many the script has."""
        if self.streams:
            self.streams.adopt_current()
        if optimizer != self._leader:
            self._steps_since_leader[optimizer] += 1
            if self._leader is None or self._steps_since_leader[optimizer] > _TAKEOVER_STEPS:
                self._leader = optimizer
        # Steps that send nothing, as between the syncs of local SGD, join the next that does.
        if optimizer == self._leader:
            self._steps_since_leader.clear()
            if self.reporter.recorder.has_launches:
                self._next_iteration()

    def _next_iteration(self) -> None:
        self._unawaited.clear()
        self.reporter.next_iteration()
