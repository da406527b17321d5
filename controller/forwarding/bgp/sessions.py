"""What the switches' sessions show: whose lines are in place, and which links carry routes."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.switch_lines import witnesses
from hocket.diagnosis.incidents import Incident
from hocket.topology.fabric import link_of

SETTLING_S = 3.0
"""How long a switch may take to send all that it has, once its session is up."""
DIALLING_S = 20.0
"""GoBGP waits 5 to 10 s before it dials."""


@dataclass
class _Session:
    since: float
    missing: set[int]
    """The downlinks whose signs the switch does not have."""
    stamp: int | None = None
    host_routes: set[int] = field(default_factory=set)


class Sessions:
    """A lost session says nothing of a switch's links, so its last word on them stands."""

    def __init__(self, beacons: Beacons, peers: Collection[str], now: float) -> None:
        self.open: dict[str, _Session] = {}
        self._beacons, self._fabric = beacons, beacons.fabric
        self._peers, self._began = peers, now
        self._witnesses = {int(IPv4Address(each)) for each in witnesses(beacons.fabric)}
        self._downlink_by_sign = {
            switch: {beacons.sign_of(out): out for out in downlinks}
            for switch, downlinks in beacons.downlinks.items()
        }
        self._heard_above: Counter[str] = Counter()
        self._withdrawn: dict[str, set[int]] = {}
        self._stale: set[str] = set()

    def on_session(self, switch: str, is_up: bool, now: float) -> None:
        downlinks = self._beacons.downlinks[switch]
        if is_up:
            self.open.setdefault(switch, _Session(now, set(downlinks)))
        elif session := self.open.pop(switch, None):
            heard = (out for out in downlinks if out not in session.missing)
            self._heard_above.subtract(self._fabric.channels[out].dst for out in heard)

    def on_route(self, switch: str, address: int, stamp: int | None, now: float) -> None:
        """The switch has announced a /32 with this stamp, or with None has withdrawn it."""
        if not (session := self.open.get(switch)):
            return
        if stamp is not None and stamp != session.stamp:
            session.stamp, session.since = stamp, now
            (self._stale.discard if stamp == self._beacons.stamp else self._stale.add)(switch)
        if address in self._witnesses:
            (session.host_routes.discard if stamp is None else session.host_routes.add)(address)
        out = self._downlink_by_sign[switch].get(address)
        if out is not None and (stamp is None) != (out in session.missing):
            session.missing ^= {out}
            self._heard_above[self._fabric.channels[out].dst] += -1 if stamp is None else 1

    def ready(self) -> frozenset[str]:
        """The switches that may have routes. None may while any numbers its beacons otherwise."""
        if self._stale & self.open.keys():
            return frozenset()
        return frozenset(name for name, session in self.open.items() if session.stamp is not None)

    def outranked(self) -> frozenset[str]:
        """The switches at which the fabric's own host routes beat ours."""
        return frozenset(name for name, session in self.open.items() if session.host_routes)

    def withdrawn(self, now: float) -> frozenset[int]:
        """The links that carry no routes. A switch that nobody hears may only lack its lines."""
        channels = self._fabric.channels
        for switch in self.ready():
            if now - (session := self.open[switch]).since >= SETTLING_S:
                known = (out for out in session.missing if self._heard_above[channels[out].dst])
                self._withdrawn[switch] = set(map(link_of, known))
        return frozenset().union(*self._withdrawn.values())

    def incidents(self, now: float) -> Iterator[Incident]:
        settled = {name for name, each in self.open.items() if now - each.since >= SETTLING_S}
        for switch in self._peers:
            if switch not in self.open:
                if now - self._began >= DIALLING_S:
                    state = "has no BGP session with Hocket, so it holds no host routes"
                    yield Incident.of_switch("switch_away", switch, state)
            elif switch in settled and (fault := self._fault_of(switch, settled)):
                yield Incident.of_switch("switch_rejected", switch, fault)
        if outranked := sorted(self.outranked()):
            yield Incident(
                "switch_limited",
                "fabric",
                f"{len(outranked)} switches above the leaves, such as {outranked[0]}, learn the "
                "hosts as /32 routes, which Hocket's never displace there. Only the leaves steer, "
                "until they announce their hosts' subnets instead",
            )

    def _fault_of(self, switch: str, settled: set[str]) -> str | None:
        if self.open[switch].stamp is None:
            return (
                "tells Hocket of no beacon, so it gets no host routes: check its lines from "
                "`hocket bgp-config`, and those of the switches under it"
            )
        if switch in self._stale:
            return (
                "has lines that were made for another fabric or range of beacons, so no switch "
                "gets host routes: undo them, and apply those of `hocket bgp-config`"
            )
        above = {self._fabric.channels[out].dst for out in self._beacons.uplinks[switch]}
        if above and above <= settled and not self._heard_above[switch]:
            return (
                "has beacons that reach no switch above it, so no host route to its hosts works: "
                f"its uplinks are down, or a policy there filters {self._beacons.addresses}"
            )
        return None
