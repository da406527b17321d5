"""Noting the calls that a CUDA graph captures, so that they count at each replay."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from hocket.agent.pytorch.operations import Call
from hocket.agent.pytorch.streams import Streams
from hocket.agent.rank.folding import Launch
from hocket.agent.rank.recorder import CapturedCall
from hocket.agent.rank.steps import Group, runs_of


@dataclass(frozen=True, eq=False)
class Graph:
    """What a replay does. `optimizers` are the ids of those whose steps were captured."""

    calls: tuple[CapturedCall, ...]
    bytes_by_backend: Counter[str | None]
    optimizers: tuple[int, ...]

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The groups of its collectives, each with its ranks in order."""
        operations = dict.fromkeys(call.operation for call in self.calls)
        ranks = (sorted(chain(*group)) for kind, group in operations if kind != "send")
        return tuple(dict.fromkeys(map(runs_of, ranks)))


class Capture:
    """Stands in for the `Watcher` during a capture, in which nothing runs and so nothing pauses.

    It leaves the graph as it is. Events inside would give times, but at the risk of changing how
    the script's kernels overlap.
    """

    def __init__(self, cuda: Any) -> None:
        self.streams = Streams(cuda, cuda.current_stream())
        self._launches: list[Launch] = []
        self._launches_before_wait: dict[Launch, int] = {}
        self._bytes_by_backend: Counter[str | None] = Counter()
        self._optimizers: list[int] = []

    def launch(self, call: Call) -> tuple[list[Launch], bool]:
        if not call.on_gpu:
            return [], False  # It runs now, and no replay repeats it.
        launches = [Launch(operation, call.size_bytes) for operation in call.operations]
        self._launches += launches
        self._bytes_by_backend[call.backend] += call.size_bytes * len(launches)
        return launches, call.blocks and self.wait(launches)

    def wait(self, launches: list[Launch], stream: Any = None) -> bool:
        if self.streams.holds_compute(launches, stream):
            for launch in launches:
                launch.is_awaited = True
                self._launches_before_wait.setdefault(launch, len(self._launches))
        return False

    def optimizer_stepped(self, optimizer: int) -> None:
        self._optimizers.append(optimizer)

    def graph(self) -> Graph | None:
        """None if a replay is only compute."""
        # A graph ends only when all of its streams have, so its end waits for what is left.
        end = len(self._launches) + 1
        calls = tuple(
            CapturedCall(
                each.operation, each.size_bytes, self._launches_before_wait.get(each, end) - number
            )
            for number, each in enumerate(self._launches, start=1)
        )
        optimizers = tuple(self._optimizers)
        return Graph(calls, self._bytes_by_backend, optimizers) if calls or optimizers else None
