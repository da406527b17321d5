"""What healing may take out of use. It parts no hosts, and a wrong diagnosis costs little."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hocket.topology.fabric import Fabric, link_of
from hocket.topology.partitions import parting

Suspects = tuple[int, ...]
"""The links that one fault may be on, in order. Most faults have one."""

MOST_SUSPECTS = 8
FEWEST_IN_ALL, SHARE_IN_ALL = 4, 1 / 8
_NEARLY_SOUND = 0.95
_LEAST_TRUSTED = 0.5


class Candidate(NamedTuple):
    links: Suspects
    useful: float


def refusals(fabric: Fabric, candidates: Sequence[Candidate]) -> dict[Suspects, str]:
    """Say why each is refused, or "" if it is not. The first have the first claim.

    `fabric` has as down the links that are out of use for any reason but healing.
    """
    found = _refusals(fabric, candidates, checks_paths=False)
    taken = {link for links, why in found.items() if not why for link in links}
    # Hosts are seldom parted, so one search for them nearly always serves all the candidates.
    if taken and parting(fabric.with_down(fabric.down - taken), taken):
        return _refusals(fabric, candidates, checks_paths=True)
    return found


def trusted_share(fabric: Fabric, links: Suspects, useful: float, is_measured: bool) -> float:
    """The share of its rate that the router should count on, for a link that was refused.

    Planning for less parts nobody. But a share that is only inferred from loss could empty the link
    as surely as taking it out, and so get round the limits.
    """
    if links[1:] or useful > _NEARLY_SOUND or lower_end(fabric, links[0]) in fabric.hosts:
        return 1.0
    return useful if is_measured else max(useful, _LEAST_TRUSTED)


def lower_end(fabric: Fabric, link: int) -> str:
    cable = fabric.links[link]
    return min(cable.a, cable.b, key=fabric.heights.__getitem__)


def working_uplinks(fabric: Fabric, switch: str, including: Suspects) -> int:
    heights, leaving = fabric.heights, fabric.outgoing[switch]
    rising = (out for out in leaving if heights[fabric.channels[out].dst] > heights[switch])
    return sum(fabric.is_up(out) or link_of(out) in including for out in rising)


def _refusals(
    fabric: Fabric, candidates: Sequence[Candidate], checks_paths: bool
) -> dict[Suspects, str]:
    inner = len(fabric.links) - sum(len(fabric.outgoing[host]) for host in fabric.hosts)
    most_in_all = max(FEWEST_IN_ALL, int(SHARE_IN_ALL * inner))
    taken: list[int] = []

    def refusal(links: Suspects, useful: float) -> str:
        ends = Counter(lower_end(fabric, link) for link in links)
        if host := min(ends.keys() & fabric.hosts.keys(), default=None):
            return f"no route can avoid the link of {host}. Drain that host"
        if useful > _NEARLY_SOUND:
            return "the fault costs too little of the link's rate"
        if len(links) > MOST_SUSPECTS:
            return f"the evidence fits more than {MOST_SUSPECTS} links"
        if checks_paths:
            before = fabric.with_down(fabric.down.union(taken).difference(links))
            if parted := parting(before, links):
                return f"that would leave {parted}"
        already = Counter(lower_end(fabric, link) for link in taken)
        for switch, count in ends.items():
            working = working_uplinks(fabric, switch, (*taken, *links))
            # A black hole ends jobs, so its half is rounded up. It never takes the last link.
            if already[switch] + count > min((working + (not useful)) // 2, working - 1):
                return f"that would take more than half of the working uplinks of {switch}"
        if len(taken) + len(links) > most_in_all:
            return f"it heals at most {most_in_all:,} links of this fabric at a time"
        return ""

    found = {}
    for links, useful in candidates:
        found[links] = why = refusal(links, useful)
        taken += () if why else links
    return found
