"""What can go wrong in a scenario. Each fault holds from `at_s` until `until_s`, or for good."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hocket.formats.units import format_rate, format_seconds
from hocket.routing.loss import useful_share
from hocket.topology.fabric import Fabric

Failure = Literal["hang", "freeze", "crash", "mismatch"]
FATAL: tuple[Failure, ...] = ("crash", "mismatch")
"""The failures from which a job cannot go on."""

_FAILURES = {
    "hang": "hangs",
    "freeze": "is frozen",
    "crash": "crashes",
    "mismatch": "calls the wrong collective",
}


@dataclass(frozen=True)
class LinkFault:
    """These links are cut, unless they run at `rate_bps` or drop the share `loss` of packets.

    With `flap_s`, they are cut only for the first half of each such period.
    """

    at_s: float
    links: tuple[int, ...]
    until_s: float | None = None
    rate_bps: float | None = None
    loss: float = 0.0
    flap_s: float | None = None

    @property
    def is_cut(self) -> bool:
        return not (self.rate_bps or self.loss or self.flap_s)

    @property
    def is_black_hole(self) -> bool:
        return self.loss == 1

    def subject(self, fabric: Fabric) -> str:
        return ", ".join(map(fabric.link_label, self.links))

    @property
    def effect(self) -> str:
        if self.flap_s:
            return f"flaps every {format_seconds(self.flap_s)}"
        slowed = [f"runs at {format_rate(self.rate_bps)}"] if self.rate_bps else []
        lossy = [f"drops {100 * self.loss:g}% of packets"] if self.loss else []
        return " and ".join(slowed + lossy) or "is cut"

    def outages(self) -> Iterator["LinkFault"]:
        """A flap's cuts, in order. They have no end if it has none."""
        assert self.flap_s
        end_s, turn = self.until_s or math.inf, 0
        while (at_s := self.at_s + turn * self.flap_s) < end_s:
            until_s = min(at_s + self.flap_s / 2, end_s)
            yield replace(self, at_s=at_s, until_s=until_s, flap_s=None)
            turn += 1


@dataclass(frozen=True)
class Tenant:
    """One connection that belongs to no job, and sends steadily at up to `rate_bps`."""

    at_s: float
    src: str
    dst: str
    rate_bps: float
    until_s: float | None = None

    def subject(self, _fabric: Fabric) -> str:
        return f"a tenant on {self.src}"

    @property
    def effect(self) -> str:
        return f"sends {format_rate(self.rate_bps)} to {self.dst}"


@dataclass(frozen=True)
class RankFault:
    """A rank has a `failure`, or else computes for `slow_s` longer in one iteration of `every`."""

    at_s: float
    job: str
    rank: int
    failure: Failure | None = None
    slow_s: float = 0.0
    every: int = 1
    until_s: float | None = None

    def subject(self, _fabric: Fabric) -> str:
        return f"rank {self.rank} of {self.job}"

    @property
    def effect(self) -> str:
        if self.failure:
            return _FAILURES[self.failure]
        when = "each iteration" if self.every == 1 else f"one iteration of {self.every}"
        return f"takes {format_seconds(self.slow_s)} longer in {when}"


Fault = LinkFault | Tenant | RankFault


def holds(fault: Fault, now_s: float) -> bool:
    return fault.at_s <= now_s < (fault.until_s or math.inf)


def times_of(faults: Iterable[Fault]) -> list[float]:
    """The times at which a fault begins or ends, in order."""
    return sorted({at for fault in faults for at in (fault.at_s, fault.until_s) if at is not None})


def without_flaps(faults: Iterable[Fault]) -> Iterator[Fault]:
    """These faults, with each flap as its cuts."""
    for fault in faults:
        if isinstance(fault, LinkFault) and fault.flap_s:
            yield from fault.outages()
        else:
            yield fault


class LinkStates(NamedTuple):
    """The links that are cut at one moment, and those that are silently slow or lossy."""

    cut: frozenset[int] = frozenset()
    slow_bps: frozenset[tuple[int, float]] = frozenset()
    loss: frozenset[tuple[int, float]] = frozenset()

    @property
    def holes(self) -> frozenset[int]:
        """The links that drop everything and stay up."""
        return frozenset(link for link, share in self.loss if share == 1) - self.cut

    def useful_bps(self, fabric: Fabric) -> dict[int, float]:
        """The rate at which each slow or lossy link delivers data. Black holes are left out."""
        rates = dict(self.slow_bps)
        for link, share in self.loss:
            if share < 1:
                rates[link] = rates.get(link, fabric.links[link].rate_bps) * useful_share(share)
        return rates

    def applied_to(self, fabric: Fabric) -> Fabric:
        rates = self.useful_bps(fabric)
        return (fabric.with_rates(rates) if rates else fabric).with_down(fabric.down | self.cut)


def link_states_at(faults: Iterable[Fault], now_s: float) -> LinkStates:
    """The worst fault of each kind wins. Flaps are left out."""
    cut, slow_bps, loss = set[int](), dict[int, float](), dict[int, float]()
    for fault in faults:
        if isinstance(fault, LinkFault) and holds(fault, now_s):
            cut.update(fault.links if fault.is_cut else ())
            if rate_bps := fault.rate_bps:
                slow_bps |= {k: min(slow_bps.get(k, math.inf), rate_bps) for k in fault.links}
            if fault.loss:
                loss |= {link: max(loss.get(link, 0.0), fault.loss) for link in fault.links}
    return LinkStates(frozenset(cut), frozenset(slow_bps.items()), frozenset(loss.items()))
