"""Which servers the open incidents put at fault, and which of them may be taken out of service."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from hocket.diagnosis.incidents import Kind
from hocket.formats.errors import InputError
from hocket.proto.v1.controller_pb2 import Incident
from hocket.topology.fabric import Fabric

FAULT_KINDS: tuple[Kind, ...] = (
    "link_down",
    "black_hole",
    "miswired_link",
    "flapping_link",
    "lossy_link",
    "slow_link",
)
"""On a NIC's own link, these harm any job that gets the server. The worst comes first.

Congestion is a tenant's doing, a rank that hangs or lags may be its program's, and a link between
switches is routed round. None of those is mended by emptying a server.
"""
_BLIND_KINDS: tuple[Kind, ...] = ("node_silent", "echoes_blocked", "switch_away", "switch_rejected")
"""While one of these names a server or its leaf, the lack of a fault there proves nothing."""

CONFIRM_S = 10.0
RECOVER_S = 120.0
"""This is longer than echoes need to find a fault on a link that they cover, or a flap's hold."""

_CAP = re.compile(r"([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%")


@dataclass(frozen=True)
class Cap:
    """How many servers may be out at once: a count, or a percentage of the fabric's."""

    amount: Decimal
    is_percentage: bool

    @classmethod
    def parse(cls, text: str) -> "Cap":
        found = _CAP.fullmatch(text.strip())
        if not found or Decimal(found[2] or 0) > 100:
            raise InputError(f"{text[:40]!r} is not a count or a percentage, such as 4 or 5%")
        return cls(Decimal(found[1] or found[2]), bool(found[2]))

    def of(self, servers: int) -> int:
        """A percentage is rounded down, but any above zero allows one server."""
        if self.is_percentage and self.amount:
            return max(1, int(self.amount * servers / 100))
        return int(self.amount)


class Removals(NamedTuple):
    """`put_back` must be done first, since `take_out` counts on the room that it makes."""

    put_back: list[str]
    take_out: list[str]
    over_cap: list[str]


@dataclass(frozen=True)
class Verdict:
    """A server is at fault, or sound, or neither. One that is neither must be left as it is."""

    faults: Mapping[str, Incident]
    """The worst incident of each server whose fault has lasted. The worst server comes first."""
    doubted: frozenset[str]
    """The servers that have been at fault or out of sight lately."""
    has_watched: bool
    """Whether the controller has answered for long enough that its silence means health."""
    servers: int

    def is_sound(self, server: str) -> bool:
        return self.has_watched and server not in self.doubted

    def removals(self, taken_out: Collection[str], eligible: Collection[str], cap: Cap) -> Removals:
        """`taken_out` has the servers that bear Hocket's mark, and `eligible` those that may.

        The marks are read from the scheduler, so the cap holds across restarts and replicas.
        """
        put_back = sorted(filter(self.is_sound, taken_out))
        room = max(0, cap.of(self.servers) - len(taken_out) + len(put_back))
        due = [name for name in self.faults if name in eligible and name not in taken_out]
        return Removals(put_back, due[:room], due[room:])


class ServerHealth:
    """A fault counts once it has lasted `confirm_s`, and is over once unseen for `recover_s`."""

    def __init__(self, confirm_s: float = CONFIRM_S, recover_s: float = RECOVER_S) -> None:
        self._confirm_s, self._recover_s = confirm_s, recover_s
        self._watched_since: float | None = None
        self._most_covered = 0
        self._faulty_since: dict[str, float] = {}
        self._doubted_at: dict[str, float] = {}

    def lose_sight(self) -> None:
        """The controller did not answer, and may come back knowing less than it did."""
        self._watched_since = None

    def review(
        self, incidents: Collection[Incident], fabric: Fabric, now: float, links_covered: int = 0
    ) -> Verdict:
        """A survey takes minutes to cover a large fabric, so its silence counts only from then."""
        is_afresh = links_covered < self._most_covered / 2
        if self._watched_since is None or is_afresh or links_covered > self._most_covered:
            self._watched_since, self._most_covered = now, links_covered
        found = faults_in(incidents, fabric)
        self._faulty_since = {name: self._faulty_since.get(name, now) for name in found}
        self._doubted_at = {
            name: at for name, at in self._doubted_at.items() if now - at < self._recover_s
        } | dict.fromkeys((*found, *_out_of_sight(incidents, fabric)), now)
        lasting = {
            name: incident
            for name, incident in found.items()
            if now - self._faulty_since[name] >= self._confirm_s
        }
        has_watched = now - self._watched_since >= self._recover_s
        return Verdict(lasting, frozenset(self._doubted_at), has_watched, len(fabric.servers))


def faults_in(incidents: Iterable[Incident], fabric: Fabric) -> dict[str, Incident]:
    """The worst incident of each server that has one on a NIC that training uses."""
    faults: dict[str, Incident] = {}
    for incident in sorted(
        (each for each in incidents if each.kind in FAULT_KINDS),
        key=lambda each: (FAULT_KINDS.index(each.kind), each.began_unix_seconds, each.id),
    ):
        for nic in filter(fabric.hosts.__contains__, incident.link):
            server = fabric.servers.get(fabric.hosts[nic].server)
            if server and nic in server.nics and nic in incident.hosts:
                faults.setdefault(server.name, incident)
    return faults


def _out_of_sight(incidents: Iterable[Incident], fabric: Fabric) -> set[str]:
    blind = (each for each in incidents if each.kind in _BLIND_KINDS)
    names = {name for each in blind for name in (each.component, *each.hosts)}
    names.update(*(fabric.hosts_at.get(name, ()) for name in names & fabric.switches.keys()))
    return {fabric.hosts[name].server if name in fabric.hosts else name for name in names}
