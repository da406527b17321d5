"""The calls that a rank has lately made, numbered as its peers number them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from hocket.agent.rank.folding import Launch
from hocket.agent.rank.steps import Group

# CUDA's queue holds about this many launches, so a program cannot run further ahead of its GPU.
_CALLS_KEPT = 1024


@dataclass(slots=True, eq=False)
class Track:
    """One process group's count of collectives, and its counts of transfers with each peer."""

    name: str
    members: Group
    entered: int = 0
    transfers: dict[tuple[str, int], int] = field(default_factory=dict)

    def count(self, name: str, peer: int | None = None) -> int:
        """Number a call."""
        if peer is None:
            self.entered += 1
            return self.entered
        self.transfers[name, peer] = number = self.transfers.get((name, peer), 0) + 1
        return number


Footprint = tuple[Track, int, str, int | None, int | None, Sequence[Launch]]
"""A call's track, number, name, peer, bytes if all must pass as many, and its timed launches."""


class Trail:
    """Training only appends to it. It is read when the rank has stood still for a while."""

    def __init__(self) -> None:
        self.calls: deque[Footprint] = deque(maxlen=_CALLS_KEPT)
        self.tracks: set[Track] = set()
        self.thread: int | None = None
        """The thread that trains, if that is not the main one."""
        self.awaits_unseen = False
        """Whether the rank is in a wait that it can report only afterwards, as DDP's is."""

    def enter(self, call: Footprint) -> None:
        self.calls.append(call)
        self.tracks.add(call[0])
