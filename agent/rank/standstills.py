"""Noticing from the agent's thread that a rank has stopped, and saying where, or how it failed."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from hocket.agent.rank.recorder import Recorder
from hocket.agent.rank.stacks import LONGEST_LINE, printable, stack_of, stack_of_error
from hocket.agent.rank.steps import Group
from hocket.agent.rank.trail import Footprint, Track, Trail

STILL_AFTER_S = 3.0
MOST_CALLS = 128
MOST_GROUPS = 256

_STEPS_OF_PATIENCE = 1.5
_FINISHED_KEPT = 4
_STACKS_KEPT, _STACKS_OF_A_BUSY_RANK = 8, 4
# PyTorch waits in C++ under these frames, where no hook sees it.
_WAITING_FRAMES = ("/torch/distributed/", "/torch/nn/parallel/")


class CallState(NamedTuple):
    """The fields of a `Standstill.Call` in the API."""

    group_index: int
    sequence: int
    name: str
    peer: int | None
    size_bytes: int | None
    is_started: bool
    is_finished: bool


@dataclass(frozen=True)
class Standstill:
    """The API's message, with `since` on the monotonic clock. A group is a name, ranks, a count."""

    since: float
    freeze: str = ""
    groups: tuple[tuple[str, Group, int], ...] = ()
    calls: tuple[CallState, ...] = ()
    stack: tuple[str, ...] = ()
    is_busy: bool = False
    on_device: bool = False
    is_vague: bool = False
    ras_unresponsive: tuple[int, ...] = ()
    ras_behind: tuple[int, ...] = ()


@dataclass(frozen=True)
class Failure:
    """The API's message, with `at` on the monotonic clock."""

    at: float
    error: str = ""
    signal: int = 0
    stack: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: BaseException | None, now: float) -> "Failure | None":
        """Ctrl-C and `sys.exit` are no failures."""
        if not isinstance(error, Exception):
            return None
        text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return cls(now, printable(text[:LONGEST_LINE]), stack=stack_of_error(error))


class Lookout:
    """While the rank makes calls, a look costs one comparison."""

    def __init__(self, trail: Trail, recorder: Recorder) -> None:
        self.read_device: Callable[[], bool] | None = None
        """Takes in a GPU's progress, and says whether it is idle."""
        self._trail, self._recorder = trail, recorder
        self._last_call: Footprint | None = None
        self._moved_at: float | None = None
        self._stacks: deque[tuple[str, ...]] = deque(maxlen=_STACKS_KEPT)
        self._found: Standstill | None = None

    def look(self, now: float) -> Standstill | None:
        """None while the rank makes calls, and otherwise the same object until there is news."""
        last_call = self._trail.calls[-1] if self._trail.calls else None
        if last_call is not self._last_call or self._moved_at is None:
            self._last_call, self._moved_at, self._found = last_call, now, None
            self._stacks.clear()
        patience_s = max(STILL_AFTER_S, _STEPS_OF_PATIENCE * self._recorder.last_step_s)
        if now - self._moved_at >= patience_s:
            # A GPU that has failed raises an error at any question, which is the script's to meet.
            with suppress(RuntimeError):
                self._review(self._moved_at, now)
        return self._found

    def _review(self, moved_at: float, now: float) -> None:
        thread = self._trail.thread or threading.main_thread().ident
        stack, before = stack_of(sys._current_frames().get(thread or 0)), self._found
        has_settled = bool(self._stacks) and self._stacks[-1] == stack
        self._stacks.append(stack)
        found = replace(
            self._position(moved_at, stack),
            is_busy=len(set(self._stacks)) >= _STACKS_OF_A_BUSY_RANK,
        )
        if before and found.calls == before.calls:
            found = replace(found, since=before.since, stack=stack if has_settled else before.stack)
        elif before:
            found = replace(found, since=now)
        if found != before:
            self._found = found

    def _position(self, since: float, stack: tuple[str, ...]) -> Standstill:
        calls, on_device = list(self._trail.calls.copy()), self.read_device is not None
        if self.read_device:
            is_held = not self.read_device()
        else:
            self._recorder.catch_up()
            in_pytorch = bool(stack) and any(part in stack[0] for part in _WAITING_FRAMES)
            is_held = self._recorder.is_waiting or self._trail.awaits_unseen or in_pytorch
        pending = self._pending(calls) if is_held else []
        is_vague = on_device and any(not calls[index][-1] for index in pending)
        # The oldest show what holds the rank, and the newest how far its program has come.
        del pending[MOST_CALLS // 2 : _FINISHED_KEPT - MOST_CALLS // 2]
        finished = range(pending[0] if pending else len(calls))[-_FINISHED_KEPT:]
        used = dict.fromkeys(calls[index][0] for index in (*finished, *pending))
        tracks = list(used | dict.fromkeys(sorted(self._trail.tracks.copy(), key=_name_of)))
        states = []
        for index in (*finished, *pending):
            track, sequence, name, peer, size_bytes, launches = calls[index]
            is_started = on_device and any(each.step is not None for each in launches)
            facts = sequence, name, peer, size_bytes, is_started, index in finished
            states.append(CallState(tracks.index(track), *facts))
        groups = tuple((t.name, t.members, t.entered) for t in tracks[:MOST_GROUPS])
        return Standstill(since, "", groups, tuple(states), stack, False, on_device, is_vague)

    def _pending(self, calls: Sequence[Footprint]) -> list[int]:
        """A group's calls end in order, so those before one that has ended have ended too."""
        ended: set[tuple[Track, int | None, str]] = set()
        pending = []
        for index, (track, _, name, peer, _, launches) in reversed(list(enumerate(calls))):
            lane = track, peer, "" if peer is None else name
            if launches and all(map(self._recorder.has_finished, launches)):
                ended.add(lane)
            elif lane not in ended:
                pending.append(index)
        return pending[::-1]


def _name_of(track: Track) -> str:
    return track.name
