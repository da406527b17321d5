"""What flight-recorder dumps leave out, worked out by laying them side by side.

NCCL's may hold only the pending calls. Gloo's list no members, and do not tell a call that failed
from one that finished.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hocket.diagnosis.positions import Call, Group, Position, Positions

DEFAULT_GROUP = "0"


@dataclass
class Dump:
    """`ids` are the numbers by which this rank knows its groups, and `counts` is keyed by them."""

    pending: list[Call] = field(default_factory=list)
    finished: list[Call] = field(default_factory=list)
    entered: dict[str, int] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    last_on_gloo: tuple[str, int] | None = None
    """The group and the number of its newest call, in a dump of Gloo's."""
    widest: int = 0
    """The most ranks that one of its calls is known to have had."""


def positions_of(groups: Mapping[str, Group], dumps: Mapping[int, Dump], ranks: int) -> Positions:
    """The job has at least this many `ranks`."""
    groups = {**groups, **dict(_unlisted_groups(groups, dumps, ranks))}
    _infer_counts(groups, dumps)
    reached = {name: _reached(name, group, dumps) for name, group in groups.items()}
    positions = {}
    for rank, dump in dumps.items():
        failed = [c for c in dump.finished if c.peer is None and c.sequence > reached[c.group]]
        finished = tuple(call for call in dump.finished if call not in failed)
        pending = *failed, *dump.pending
        is_held = bool(pending and dump.last_on_gloo)
        positions[rank] = Position(pending, finished, dump.entered, is_held)
    return Positions(groups, positions)


def _unlisted_groups(
    groups: Mapping[str, Group], dumps: Mapping[int, Dump], ranks: int
) -> Iterator[tuple[str, Group]]:
    """Their members are the ranks that have used them.

    A group in which all of those have come to a stop is also given the ranks that left no dump.
    """
    counts = {
        name: {rank: dump.entered[name] for rank, dump in dumps.items() if name in dump.entered}
        for name, group in groups.items()
        if not group.ranks and name != DEFAULT_GROUP
    }
    ranks = max(ranks, *(dump.widest for dump in dumps.values()))
    # Groups of one are made for every rank or for none, so these have lost the job's last rank.
    alone = {rank for own in counts.values() for rank in own if len(own) == 1 < own[rank]}
    ranks += ranks == len(dumps) and 0 < len(alone) < len(dumps)
    silent = [rank for rank in range(ranks) if rank not in dumps]
    if DEFAULT_GROUP in groups and not groups[DEFAULT_GROUP].ranks:
        yield DEFAULT_GROUP, Group(groups[DEFAULT_GROUP].title, tuple(range(ranks)))
    for name, own in counts.items():
        members = (*own, *silent) if _last_call_of_all(name, [dumps[r] for r in own]) else (*own,)
        yield name, Group(groups[name].title, members, max(own.values(), default=0) > 1)


def _last_call_of_all(group: str, members: list[Dump]) -> int | None:
    """The number of a call on Gloo after which none of these ranks made another."""
    last, *others = {dump.last_on_gloo for dump in members} or {None}
    return last[1] if last and last[0] == group and not others else None


def _reached(name: str, group: Group, dumps: Mapping[int, Dump]) -> float:
    """The last of a group's collectives that can have finished. Gloo also retires one that failed.

    One that a member never entered cannot have. Nor is one believed that nobody went on from, if a
    member is still in it, has left no dump, or may be unknown.
    """
    members = [dumps[rank] for rank in group.ranks if rank in dumps]
    if last := _last_call_of_all(name, members):
        is_pending = any(call.key == (name, last) for dump in members for call in dump.pending)
        return last - (is_pending or len(members) < len(group.ranks) or not group.is_whole)
    # A group can be missing from a long dump, whose buffer has forgotten it.
    return min((d.entered.get(name, math.inf if d.counts else 0) for d in members), default=0)


def _infer_counts(groups: Mapping[str, Group], dumps: Mapping[int, Dump]) -> None:
    """Find how far a rank has come in a group of which its dump has no entry.

    A dump may hold only the pending calls. Its counters then stand under the rank's own numbers
    for its groups. The right one lies between what the peers have finished and have entered.
    """
    oldest: dict[str, int] = {}
    for call in (call for dump in dumps.values() for call in dump.pending if call.peer is None):
        oldest[call.group] = min(call.sequence, oldest.get(call.group, call.sequence))
    for name, first in oldest.items():
        members = [dumps[rank] for rank in groups[name].ranks if rank in dumps]
        usual_ids = {dump.ids[name] for dump in members if name in dump.ids}
        last = max((dump.entered.get(name, 0) for dump in members), default=0)
        for dump in (dump for dump in members if name not in dump.entered):
            fits = {number: n for number, n in dump.counts.items() if first - 1 <= n <= last}
            likely = [n for number, n in fits.items() if number in usual_ids]
            # A rank has no counter for a group that it has never used.
            others = fits.values() if first > 1 else ()
            dump.entered[name] = min(likely or others, default=first - 1)
