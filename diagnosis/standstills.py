"""Whether a running job has stopped, from where its ranks say that they stand, and who holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hocket.diagnosis.hangs import find_hangs
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.positions import Group, Position, Positions, name_ranks, place_in

SHORTEST_HANG_S = 8.0
ITERATIONS_MISSED = 3
# Before a job's pace is known, one rank may still be loading or compiling.
FIRST_STEP_S = 15.0
BUSY_S = 120.0
"""A rank whose stack keeps changing is at work, and is waited for this long."""

_FREEZES = {
    "stopped": "is stopped by a signal or a debugger",
    "unresponsive": "is frozen and runs no Python",
}


@dataclass(frozen=True)
class Standstill:
    """What one rank, or its relay, says after a while with no call. `since` is our own time."""

    since: float
    position: Position = field(default_factory=Position)
    groups: Mapping[str, Group] = field(default_factory=dict)
    freeze: Literal["", "stopped", "unresponsive"] = ""
    is_busy: bool = False
    on_device: bool = False
    is_vague: bool = False
    ras_unresponsive: tuple[int, ...] = ()
    ras_behind: tuple[int, ...] = ()


def patience_s(period_s: float | None) -> float:
    return max(SHORTEST_HANG_S, ITERATIONS_MISSED * period_s) if period_s else FIRST_STEP_S


def find_culprits(
    standstills: Mapping[int, Standstill],
    silences: Mapping[int, str],
    is_network_at_fault: bool,
    now: float,
) -> list[Incident]:
    """Every rank of a job that has stopped is in one of the two mappings.

    Where the network is known to be at fault, only a rank that waits for nothing can be named.
    """
    job = _positions(standstills, silences, is_network_at_fault)
    if not any(position.pending for position in job.ranks.values()):
        return []
    on_devices = any(each.on_device for each in standstills.values())
    found = find_hangs(job, blames_gpus=on_devices and not is_network_at_fault)
    if is_network_at_fault:
        free = {r for r, each in standstills.items() if not each.position.pending}
        found = [each for each in found if each.ranks and free.issuperset(each.ranks)]
    stopped = {rank for rank, each in standstills.items() if each.freeze == "stopped"}
    if stopped := stopped.difference(*(each.ranks for each in found)):
        summary = f"{name_ranks(stopped)} {_FREEZES['stopped']}, and the others wait"
        found.append(Incident.of_ranks("hang", stopped, summary))
    if not (is_network_at_fault or any(len(each.ranks) == 1 for each in found)):
        found = _by_ras(standstills) or found
    return [
        _with_stack(each, standstills) for each in found if not _is_at_work(each, standstills, now)
    ]


def _positions(
    standstills: Mapping[int, Standstill], silences: Mapping[int, str], are_all_held: bool
) -> Positions:
    groups: dict[str, Group] = {}
    ranks, silent = {}, dict(silences)
    for rank, still in standstills.items():
        groups |= still.groups
        if still.freeze:
            stack = still.position.stack
            silent[rank] = _FREEZES[still.freeze] + (f" at {place_in(stack)}" if stack else "")
        else:
            ranks[rank] = still.position
    reached = {
        name: min(ranks[r].entered.get(name, 0) if r in ranks else 0 for r in group.ranks)
        for name, group in groups.items()
    }
    for rank, position in ranks.items():
        pending = position.pending
        if standstills[rank].is_vague:
            # Of calls that may have finished, only one that a peer has not entered surely has not.
            unmatched = (c for c in pending if c.peer is None and c.sequence > reached[c.group])
            pending = tuple(unmatched) or pending[-1:]
        is_held = bool(pending) and (are_all_held or not standstills[rank].on_device)
        ranks[rank] = replace(position, pending=pending, is_held=is_held)
    return Positions(groups, ranks, silent)


def _by_ras(standstills: Mapping[int, Standstill]) -> list[Incident]:
    """NCCL's own account, where the hooks' names no single rank."""
    for still in standstills.values():
        for ranks, state in (
            (still.ras_unresponsive, "does not answer it"),
            (still.ras_behind, "has launched fewer collectives than its peers, who wait"),
        ):
            if ranks:
                summary = f"NCCL's RAS says that {name_ranks(ranks)} {state}"
                return [Incident.of_ranks("hang", ranks, summary)]
    return []


def _is_at_work(incident: Incident, standstills: Mapping[int, Standstill], now: float) -> bool:
    named = [standstills.get(rank) for rank in incident.ranks]
    return bool(named) and all(s and s.is_busy and now - s.since < BUSY_S for s in named)


def _with_stack(incident: Incident, standstills: Mapping[int, Standstill]) -> Incident:
    stacks = (standstills[rank].position.stack for rank in incident.ranks if rank in standstills)
    return replace(incident, stack=next(filter(None, stacks), ()))
