"""Which ranks a stopped job waits for.

Nearly every rank of a hung job waits for another. Each rule here finds ranks whose own state no
wait explains, so several culprits are found at once, however far the waits have spread.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.mismatches import find_mismatches
from hocket.diagnosis.positions import Call, Position, Positions, name_ranks, place_in

# No member can finish one of these before every member's device has begun it.
_NEED_EVERYONE = ("all_", "allreduce", "allgather", "reduce_scatter", "barrier")

# A program also stops when CUDA's queue of about 1,000 launches fills. These few calls cannot.
_FEW_CALLS = 32
_PEERS_TRIED = 8

_GPU_OR_NETWORK = "The fault is in one of their GPUs or in the network between them"


class _Wait(NamedTuple):
    """A pending collective. `absent` have not entered it, and `silent` have said nothing."""

    call: Call
    inside: list[int]
    finished: list[int]
    absent: list[int]
    silent: list[int]


def find_hangs(job: Positions, blames_gpus: bool = True) -> list[Incident]:
    """The culprits of a job that is known to have stopped.

    A call that all have entered, and that does not end, is a GPU's fault or the network's. Without
    `blames_gpus` it can only be the network's, and names no rank.
    """
    mismatches = find_mismatches(job)
    waits = [wait for wait in _waits(job) if wait.call.group not in mismatches]
    causes = _stopped_programs(job, waits) | (_stopped_devices(job, waits) if blames_gpus else {})
    causes |= _stopped_in_transfers(job, waits, set(causes)) if blames_gpus else {}
    causes |= _silent_ranks(job, waits, set(causes))
    causes = causes or ({} if mismatches else _idle_ranks(job, waits))
    alike = defaultdict(list)
    for rank, cause in sorted(causes.items()):
        alike[cause].append(rank)
    found = [
        *mismatches.values(),
        *(
            Incident.of_ranks("hang", ranks, f"{name_ranks(ranks)} {cause}")
            for cause, ranks in alike.items()
        ),
        *(_stuck_transfers(job, waits, set(causes)) if blames_gpus else ()),
    ]
    return found or [each for each in _deadlocks(job) if blames_gpus or each.kind == "mismatch"]


def _waits(job: Positions) -> Iterator[_Wait]:
    """Oldest first, in the order of the first rank that has each."""
    inside: dict[tuple[str, int], list[int]] = defaultdict(list)
    for rank, position in sorted(job.ranks.items()):
        for key in position.collectives:
            inside[key].append(rank)
    for key, ranks in inside.items():
        wait = _Wait(job.ranks[ranks[0]].collectives[key], ranks, [], [], [])
        for rank in job.members(wait.call):
            if rank not in job.ranks:
                wait.silent.append(rank)
            elif not job.ranks[rank].has_entered(wait.call):
                wait.absent.append(rank)
            elif job.ranks[rank].has_finished(wait.call):
                wait.finished.append(rank)
        yield wait


def _stopped_programs(job: Positions, waits: list[_Wait]) -> dict[int, str]:
    """Ranks that others wait for, and whose programs nothing holds back."""
    found: dict[int, str] = {}
    for wait in sorted(waits, key=lambda wait: len(job.members(wait.call))):
        passed = {_calls_before(job.ranks[rank], wait.call) for rank in wait.inside}
        for rank in wait.absent:
            if rank not in found and _is_free(job.ranks[rank], passed):
                what = f"{job.describe(wait.call)}, which holds {name_ranks(wait.inside)}"
                found[rank] = f"never entered {what}{_last_call(job.ranks[rank])}"
    for rank, position in job.ranks.items():
        for call in position.pending:
            peer = job.ranks.get(call.peer) if call.peer is not None else None
            if call.peer is not None and peer and not peer.pending:
                cause = f"never answered a {call.name} of rank {rank}{_last_call(peer)}"
                found.setdefault(call.peer, cause)
    return found


def _calls_before(position: Position, limit: Call | None = None) -> frozenset[tuple[str, int]]:
    """Pending calls, in a form that is equal on two ranks that run the same part of a program."""
    calls = position.pending
    if limit:
        calls = calls[: calls.index(position.collectives[limit.key])]
    return frozenset((call.name, call.sequence) for call in calls)


def _is_free(position: Position, passed: set[frozenset[tuple[str, int]]]) -> bool:
    """Pending calls do not hold a program back if a peer's program went on past the same ones."""
    own = _calls_before(position)
    return (
        not position.is_held and len(own) <= _FEW_CALLS and any(own <= theirs for theirs in passed)
    )


def _last_call(position: Position) -> str:
    if position.stack:
        return f". It is at {place_in(position.stack)}"
    calls = position.pending or position.finished
    return f". The last call was at {calls[-1].place}" if calls and calls[-1].place else ""


def _stopped_devices(job: Positions, waits: list[_Wait]) -> dict[int, str]:
    """Ranks that never saw the end of collectives which their peers finished.

    A fault of the network can leave several ranks in the tail of one collective. It cannot do so
    in two, since the second never begins, and a rank that is left alone is the one to look at.
    """
    left_behind = defaultdict(list)
    for wait in waits:
        if wait.finished and wait.call.name.startswith(_NEED_EVERYONE):
            for rank in wait.inside:
                left_behind[rank].append(wait)
    return {
        rank: (
            f"never finished {job.describe(first.call)}, which {name_ranks(first.finished)} "
            "finished. Look at the GPU and its NIC"
        )
        for rank, (first, *later) in left_behind.items()
        if later or len(first.inside) == 1
    }


def _stopped_in_transfers(job: Positions, waits: list[_Wait], culprits: set[int]) -> dict[int, str]:
    """Ranks that never saw the end of a transfer which the other end has finished.

    No record says that it has. But a peer of the rank is past the same point, and the peer's other
    end stands exactly where this one's does.
    """
    found: dict[int, str] = {}
    for wait in waits:
        past = [rank for rank in wait.inside if job.ranks[rank].pending[0].key == wait.call.key]
        for rank in {*wait.inside, *wait.absent}.difference(past, culprits) if past else ():
            for call in job.ranks[rank].pending[:1]:
                if call.peer is None or call.peer not in job.ranks or call.peer in culprits:
                    continue
                end = job.ranks[call.peer]
                others = (job.ranks.get(call.peer + peer - rank) for peer in past[:_PEERS_TRIED])
                is_owed = any(each.peer == rank and each.name != call.name for each in end.pending)
                if not is_owed and any(
                    o and _calls_before(o) == _calls_before(end) for o in others
                ):
                    what = f"{job.describe(call)}, which rank {call.peer} has gone on from"
                    found[rank] = f"never finished {what}. Look at the GPU and its NIC"
    return found


def _silent_ranks(job: Positions, waits: list[_Wait], culprits: set[int]) -> dict[int, str]:
    """Silence names a rank only where it alone explains a wait, since evidence also gets lost."""
    found: dict[int, str] = {}
    for wait in waits:
        if _is_running(job, wait) and culprits.isdisjoint(wait.inside):
            alone = f"and {job.describe(wait.call)} waits for nobody else"
            found |= {rank: f"{_silence(job, rank)}, {alone}" for rank in wait.silent}
    for rank, position in job.ranks.items():
        for call in position.pending[:1]:
            if call.peer is not None and call.peer not in job.ranks and rank not in culprits:
                found.setdefault(
                    call.peer, f"{_silence(job, call.peer)}, and rank {rank} waits for it"
                )
    return found


def _idle_ranks(job: Positions, waits: list[_Wait]) -> dict[int, str]:
    """Where a group's members are not known, it waits for one of the few that wait for nothing."""
    idle = [rank for rank, position in job.ranks.items() if not position.pending]
    wait = next((each for each in waits if not job.groups[each.call.group].is_whole), None)
    if wait is None or len(idle) > len(job.ranks) / 2:
        return {}
    held = f"{job.describe(wait.call)} holds {name_ranks(wait.inside)}"
    return {rank: f"made no more calls, while {held}{_last_call(job.ranks[rank])}" for rank in idle}


def _silence(job: Positions, rank: int) -> str:
    return job.silences.get(rank, "left no record")


def _is_running(job: Positions, wait: _Wait) -> bool:
    """Whether every member that reported has entered it, with no earlier call in the way."""
    firsts = (job.ranks[rank].pending[0] for rank in wait.inside)
    return not wait.absent and all(c.peer is None and c.key == wait.call.key for c in firsts)


def _stuck_transfers(job: Positions, waits: list[_Wait], culprits: set[int]) -> Iterator[Incident]:
    """Calls that wait for no rank to arrive, and still do not end."""
    for wait in waits:
        is_everyone_known = job.groups[wait.call.group].is_whole and not wait.silent
        if not (is_everyone_known and culprits.isdisjoint(wait.inside) and _is_running(job, wait)):
            continue
        what = job.describe(wait.call)
        idle = [rank for rank in wait.inside if not job.ranks[rank].pending[0].is_started]
        if 0 < len(idle) < len(wait.inside):
            summary = f"{name_ranks(idle)} entered {what}, but the GPU never began it"
            yield Incident.of_ranks("hang", idle, summary)
            continue
        # To list every rank of the job would name nobody.
        suspects = wait.inside if len(wait.inside) < len(job.ranks) else []
        summary = f"every member entered {what}, and {name_ranks(wait.inside)} never finished it"
        yield Incident.of_ranks("hang", suspects, f"{summary}. {_GPU_OR_NETWORK}")


def _deadlocks(job: Positions) -> Iterator[Incident]:
    """Ranks that wait for each other in a circle, each in its oldest call."""
    graph = nx.DiGraph()
    for rank, position in job.ranks.items():
        for call in position.pending[:1]:
            # A collective is a node of its own, so that a large group costs few edges.
            graph.add_edge(rank, call.key if call.peer is None else call.peer)
            if call.peer is None and not graph.out_degree(call.key):
                late = (r for r in job.members(call) if r in job.ranks)
                late = (r for r in late if not job.ranks[r].has_finished(call))
                graph.add_edges_from((call.key, each) for each in late)
    for nodes in nx.attracting_components(graph):
        callers = defaultdict(list)
        for rank in sorted(node for node in nodes if node in job.ranks and len(nodes) > 1):
            callers[job.describe(job.ranks[rank].pending[0])].append(rank)
        if len(callers) > 1:
            yield _deadlock(job, callers)


def _deadlock(job: Positions, callers: dict[str, list[int]]) -> Incident:
    ranks = [rank for each in callers.values() for rank in each]
    where = "; ".join(f"{name_ranks(each)} in {call}" for call, each in callers.items())
    names = sorted(job.ranks[rank].pending[0].name for rank in ranks)
    if names == ["recv", "send"]:
        return Incident.of_ranks(
            "hang", ranks, f"a transfer never ends: {where}. {_GPU_OR_NETWORK}"
        )
    return Incident.of_ranks("mismatch", ranks, f"ranks wait for each other: {where}")
