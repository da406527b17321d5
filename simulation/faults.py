"""What can go wrong in a scenario. Each fault holds from `at_s` until `until_s`, or for good."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from hocket.formats.units import format_rate, format_seconds
from hocket.topology.fabric import Fabric

Failure = Literal["hang", "freeze", "crash", "mismatch"]
FATAL: tuple[Failure, ...] = ("crash", "mismatch")
"""The failures from which a job cannot go on."""

Faulty = frozenset[tuple[int, float]]
"""The rate of each faulty link: 0 for one that carries nothing."""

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


def faulty_at(faults: Iterable[Fault], now_s: float) -> Faulty:
    """The worst fault of a link wins, and a black hole counts as a cut. Flaps are left out."""
    rates: dict[int, float] = {}
    for fault in faults:
        if isinstance(fault, LinkFault) and holds(fault, now_s):
            rate_bps = 0.0 if fault.is_cut or fault.is_black_hole else fault.rate_bps
            if rate_bps is not None:
                rates |= {link: min(rates.get(link, math.inf), rate_bps) for link in fault.links}
    return frozenset(rates.items())
