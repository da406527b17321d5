"""The incidents of links that are out of use, slow, or taken up by other traffic."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from hocket.diagnosis.incidents import Incident, Kind
from hocket.formats.units import format_rate
from hocket.topology.fabric import Fabric

JobsOn = Callable[[int], Iterable[str]]
"""Names the jobs that were routed over a link."""

UNROUTED = "unreached: routing sends nothing over it, or it passes nothing"

_KINDS: dict[str, Kind] = {
    "down": "link_down",
    "unreached": "link_down",
    "flapping": "flapping_link",
    "miswired": "miswired_link",
    "waiting": "held_link",
}


def fault_kind(why: str) -> str:
    """Give one of a few words for the reason that a link is out of use."""
    word = why.partition(":")[0]
    return word if word in _KINDS or word in ("drained", "healed") else "waiting"


def echoes_only(down: Mapping[int, str]) -> frozenset[int]:
    """The links that echoes still cross, to show what is wrong with them and when that ends."""
    return frozenset(k for k, why in down.items() if fault_kind(why) == "healed" or why == UNROUTED)


def link_incidents(
    fabric: Fabric,
    down: Mapping[int, str],
    flapping: Iterable[int],
    moved_off: Mapping[int, Iterable[str]],
) -> Iterator[Incident]:
    """A link that flaps has one incident, whether it is up or down at this moment."""
    states = {**down, **dict.fromkeys(flapping, "flapping")}
    return unused_links(fabric, states, lambda link: moved_off.get(link, ()))


def unused_links(fabric: Fabric, down: Mapping[int, str], jobs_on: JobsOn) -> Iterator[Incident]:
    """A drained link is no incident, since an operator asked for it. A healed one has its own."""
    for index, why in sorted(down.items()):
        if kind := _KINDS.get(fault_kind(why)):
            summary = f"link {fabric.link_label(index)} is {why}"
            yield Incident.of_link(kind, fabric, index, summary, jobs_on(index))


def degraded_links(
    fabric: Fabric, usable_bps: Mapping[int, float], slow_bps: Mapping[int, float], jobs_on: JobsOn
) -> Iterator[Incident]:
    """A link that gives jobs less than its rate, and is not slow, carries other traffic."""
    for index, rate_bps in sorted({**slow_bps, **usable_bps}.items()):
        is_slow = index in slow_bps
        cause = "it runs slow" if is_slow else "it carries other traffic"
        summary = (
            f"link {fabric.link_label(index)} has only {format_rate(rate_bps)} for jobs: {cause}"
        )
        yield Incident.of_link(
            "slow_link" if is_slow else "congestion", fabric, index, summary, jobs_on(index)
        )
