"""Where each rank of a job stands in its communication."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

_RANKS_NAMED = 12
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3|^<frozen")


class Call(NamedTuple):
    """A collective, a send or a receive. The members of a group number their collectives alike."""

    group: str
    sequence: int
    name: str
    peer: int | None = None
    """The other rank of a send or a receive."""
    payload: str = ""
    """What every member must pass alike, such as `1,024 Float`. Empty where they may differ."""
    is_started: bool = False
    """Whether the device is known to have begun it."""
    place: str = ""
    """The line of the program that made it, if that is known."""

    @property
    def key(self) -> tuple[str, int]:
        return self.group, self.sequence


@dataclass(frozen=True)
class Position:
    """One rank. A call is entered when the program makes it, which on a GPU is before it runs."""

    pending: tuple[Call, ...] = ()
    """The calls that it has entered and not finished, oldest first."""
    finished: tuple[Call, ...] = ()
    """Some of the last calls that it finished, oldest first."""
    entered: Mapping[str, int] = field(default_factory=dict)
    """The number of the last collective that it entered in each group."""
    is_held: bool = False
    """Whether its program is known to be waiting for a pending call."""
    stack: tuple[str, ...] = ()
    """Where its program is now, if that is known, with the innermost frame first."""

    def has_entered(self, call: Call) -> bool:
        return self.entered.get(call.group, 0) >= call.sequence

    def has_finished(self, call: Call) -> bool:
        return self.has_entered(call) and call.key not in self.collectives

    @cached_property
    def collectives(self) -> dict[tuple[str, int], Call]:
        """The pending collectives, by group and number."""
        return {call.key: call for call in self.pending if call.peer is None}


class Group(NamedTuple):
    title: str
    ranks: tuple[int, ...]
    is_whole: bool = True
    """False if it may have members that are not known."""


@dataclass(frozen=True)
class Positions:
    """A job at one moment. A member of a group that is not in `ranks` has said nothing."""

    groups: Mapping[str, Group]
    ranks: Mapping[int, Position]
    silences: Mapping[int, str] = field(default_factory=dict)
    """Why such a rank has said nothing, where that is known, as in `has exited`."""

    def members(self, call: Call) -> tuple[int, ...]:
        return self.groups[call.group].ranks

    def describe(self, call: Call) -> str:
        if call.peer is not None:
            return f"a {call.name} {'to' if call.name == 'send' else 'from'} rank {call.peer}"
        return f"{call.name} {call.sequence} of {self.groups[call.group].title}"


def place_in(stack: Sequence[str]) -> str:
    """The innermost frame that is the program's own, and not a library's."""
    return next((frame for frame in stack if not _LIBRARY.search(frame)), stack[0])


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as `rank 2`, or `ranks 0, 1 and 3`."""
    names = [str(rank) for rank in sorted(ranks)]
    if len(names) > _RANKS_NAMED:
        names[_RANKS_NAMED - 1 :] = [f"{len(names) - _RANKS_NAMED + 1:,} more"]
    *first, last = names
    return f"ranks {', '.join(first)} and {last}" if first else f"rank {last}"
