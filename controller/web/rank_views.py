"""A job's ranks by server, with those that need attention first."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from hocket.controller.jobs.sessions import JobSession
from hocket.diagnosis.incidents import Incident, Kind
from hocket.topology.fabric import Fabric

MOST_RANKS = 2048
MOST_SINGLED_OUT = 8
_RECENT_STEPS = 6
_AT_FAULT: dict[Kind, str] = {
    "hang": "hangs",
    "mismatch": "mismatched",
    "crash": "crashed",
    "late_rank": "late",
    "host_pauses": "pauses",
    "slow_stage": "slow stage",
}
_ABSENT = ("exited", "no agent")


class Rank(NamedTuple):
    """`compute_s` is a mean over its last steps. A rank that runs as it should has no state."""

    rank: int
    compute_s: float | None
    state: str

    @property
    def concern(self) -> int:
        return 2 if self.state in _AT_FAULT.values() else int(self.state in _ABSENT)


async def ranks_view(
    fabric: Fabric, hosts: Sequence[str], session: JobSession | None, incidents: Iterable[Incident]
) -> dict[str, Any]:
    """`incidents` are the job's own. A rank whose host is not known is under the server ""."""
    states, compute_s = _states(session, incidents), _compute_s(session)
    return await asyncio.to_thread(_by_server, fabric, hosts, states, compute_s)


def _by_server(
    fabric: Fabric, hosts: Sequence[str], states: Mapping[int, str], compute_s: Mapping[int, float]
) -> dict[str, Any]:
    ranks = [Rank(rank, compute_s.get(rank), states.get(rank, "")) for rank in range(len(hosts))]
    servers = [fabric.hosts[host].server if host in fabric.hosts else host for host in hosts]
    by_server = defaultdict(list)
    for server, rank in zip(servers, ranks, strict=True):
        by_server[server].append(rank)
    listed, room = [], MOST_RANKS
    for server in sorted(by_server, key=lambda name: -max(r.concern for r in by_server[name])):
        if room > 0:
            listed.append((server, sorted(by_server[server], key=lambda r: -r.concern)[:room]))
            room -= len(listed[-1][1])
    odd = sorted((rank for rank in ranks if rank.concern), key=lambda rank: -rank.concern)
    return {
        "servers": [(server, sorted(its_ranks)) for server, its_ranks in listed],
        "server_count": len(by_server),
        "rank_count": len(ranks),
        "singled_out": [(servers[rank.rank], rank) for rank in odd[:MOST_SINGLED_OUT]],
        "singled_out_count": len(odd),
        "usual_s": median(compute_s.values()) if compute_s else None,
    }


def _states(session: JobSession | None, incidents: Iterable[Incident]) -> dict[int, str]:
    blamed = {
        rank: _AT_FAULT[each.kind]
        for each in incidents
        if each.kind in _AT_FAULT
        for rank in each.ranks
    }
    if session is None:
        return blamed
    # Where no rank has an agent, none stands out for lacking one.
    away = (rank for rank in range(session.ranks) if rank not in session.connected)
    waiting = (rank for rank, still in session.standstills.items() if still.position.pending)
    return (
        dict.fromkeys(waiting, "waits")
        | dict.fromkeys(away if session.connected else (), "no agent")
        | dict.fromkeys(session.exits, "exited")
        | blamed
    )


def _compute_s(session: JobSession | None) -> dict[int, float]:
    if not (session and session.last_step_at):
        return {}
    recent_s = session.steps.window().last(_RECENT_STEPS).compute_s
    counts = np.isfinite(recent_s).sum(axis=0)
    means_s = np.nansum(recent_s, axis=0) / np.maximum(counts, 1)
    ranks = np.flatnonzero(counts)
    return dict(zip(ranks.tolist(), means_s[ranks].round(4).tolist(), strict=True))
