"""Turning what the hooks see into a rank's steps."""

from collections import Counter
from collections.abc import Hashable
from threading import Lock
from typing import Any

from hocket.agent.pytorch.cycles import CycleFinder
from hocket.agent.pytorch.graphs import Graph
from hocket.agent.pytorch.operations import Call
from hocket.agent.pytorch.streams import Streams
from hocket.agent.rank.clocks import DeviceClock, Instant
from hocket.agent.rank.folding import Launch
from hocket.agent.rank.reporter import Reporter
from hocket.agent.rank.steps import Group
from hocket.agent.rank.trail import Track

# Another optimizer takes over the marking of iterations after this many steps on its own.
_TAKEOVER_STEPS = 16


class Watcher:
    """Where `launch` or `wait` says that the rank has paused, the caller must call `resume`."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.trail = reporter.trail
        self.streams: Streams | None = None
        """None until the rank has used a GPU."""
        self._recorder = reporter.recorder
        self._clock: DeviceClock | None = None
        self._bytes_by_backend: Counter[str | None] = Counter()
        self._cycles = CycleFinder()
        self._replays: dict[Group, Track] = {}
        self._is_capturing = False
        self._reading_device = Lock()
        self._leader: int | None = None
        self._steps_since_leader: Counter[int] = Counter()

    def use_device(self, cuda: Any, device: Any) -> None:
        self.streams = Streams(cuda, cuda.default_stream(device))
        self._clock = DeviceClock(cuda, self.streams.compute)
        self.reporter.time_by(self._clock)
        self.reporter.lookout.read_device = self._read_device

    def set_capturing(self, is_capturing: bool) -> None:
        """To ask a stream or an event anything, from any thread, would spoil a capture."""
        with self._reading_device:
            self._is_capturing = is_capturing

    def launch(self, call: Call) -> tuple[list[Launch], bool]:
        """Record a call. Returns its launches, and whether the rank has paused for it."""
        operations, size_bytes, backend, blocks, _ = call
        if self._leader is None:
            # These follow the data, so their sizes do not repeat.
            varies = operations[0][0] in ("all_to_all", "send")
            self._follow_cycle((operations[0], None if varies else size_bytes))
        self._bytes_by_backend[backend] += size_bytes * len(operations)
        if not self._recorder.is_timing:
            return [], False
        now = self.reporter.now()
        launches = [self._recorder.launch(each, size_bytes, now) for each in operations]
        # Starting a collective takes the host's time, and none of a GPU's.
        pauses = not self.streams or (blocks and self.streams.holds_compute(launches))
        if pauses:
            self._recorder.pause(now, *(launches if blocks else ()))
        return launches, pauses

    def wait(
        self, launches: list[Launch], stream: Any = None, since: float | Instant | None = None
    ) -> bool:
        """The stream, or else the current one, waits for these. Returns whether the rank pauses."""
        pauses = self._recorder.is_timing and (
            not self.streams or self.streams.holds_compute(launches, stream)
        )
        if pauses:
            self._recorder.pause(self.reporter.now() if since is None else since, *launches)
        return pauses

    def resume(self) -> None:
        self._recorder.resume(self.reporter.now())

    def begin_replay(self, graph: Graph) -> None:
        if graph.calls and self._leader is None:
            self._follow_cycle(graph)
        if graph.calls and self._recorder.is_timing:
            self._recorder.begin_replay(self.reporter.now())
        # The calls inside a graph are not made again, so a replay counts as one of each group.
        for members in graph.groups:
            track = self._replays.setdefault(members, Track("of CUDA graphs", members))
            self.trail.enter((track, track.count("replay"), "replay", None, None, ()))

    def end_replay(self, graph: Graph) -> None:
        self._bytes_by_backend.update(graph.bytes_by_backend)
        if graph.calls and self._recorder.is_timing:
            self._recorder.end_replay(self.reporter.now(), graph.calls)
        for optimizer in graph.optimizers:
            self.optimizer_stepped(optimizer)

    def optimizer_stepped(self, optimizer: int) -> None:
        """One optimizer marks the iterations, however many the script has."""
        if self.streams and self._clock:
            # The stream on which the optimizer steps is the compute stream.
            self.streams.compute = self._clock.stream = self.streams.current()
        if optimizer != self._leader:
            self._steps_since_leader[optimizer] += 1
            if self._leader is None or self._steps_since_leader[optimizer] > _TAKEOVER_STEPS:
                self._leader = optimizer
        # Steps that send nothing, as between the syncs of local SGD, join the next that does.
        if optimizer == self._leader:
            self._steps_since_leader.clear()
            if self._bytes_by_backend:
                self._next_iteration()

    def _read_device(self) -> bool:
        """Nothing runs during a capture, so the GPU then counts as idle."""
        with self._reading_device:
            if self._is_capturing or not self.streams:
                return True
            self._recorder.catch_up()
            return bool(self.streams.compute.query())

    def _follow_cycle(self, shape: Hashable) -> None:
        if self._cycles.starts_iteration(shape):
            self._next_iteration()

    def _next_iteration(self) -> None:
        """A step's backend is the one that carried most of its bytes."""
        carried = self._bytes_by_backend
        if any(carried.values()):
            self._recorder.backend = max(carried, key=carried.__getitem__)
        carried.clear()
        self.reporter.next_iteration()
