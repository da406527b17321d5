"""A connected switch that routes by itself, and takes pins that expire."""

from collections.abc import Iterable
from dataclasses import dataclass

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.hybrid.route_checks import MISSES_ALLOWED, RouteChecks
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.codec import Bundle, Group, NextHop
from hocket.controller.forwarding.openflow.connection import Connection
from hocket.controller.forwarding.openflow.rules import UNKNOWN, Action, RuleKey, Table
from hocket.controller.forwarding.openflow.switch import Switch

# A trial group sends nothing, so any address will do until the true one is known.
_ANY_MAC = b"\2\0\0\0\0\1"


@dataclass
class Neighbour:
    """The router at the far end of a port, as ARP shows it."""

    name: str
    port: int
    """Its own port, at its end of the link."""
    address: str | None
    mac: bytes | None = None
    unanswered: int = 0
    """The questions asked since its last answer."""

    @property
    def answers(self) -> bool:
        return self.mac is not None and self.unanswered <= MISSES_ALLOWED


class HybridSwitch(Switch):
    """Gives each pin its MAC addresses, and refuses one that it could not write safely."""

    def __init__(
        self,
        connection: Connection,
        dpid: int,
        neighbours: dict[int, Neighbour],
        routes: RouteChecks,
        lease_s: int,
    ) -> None:
        super().__init__(connection, dpid)
        self.neighbours = neighbours
        self.routes = routes
        self.lease_s = lease_s

    def hand_to_routing(self, frames: Iterable[tuple[int, bytes]]) -> None:
        """Have each frame routed, as if it had come in at its port and matched no rule."""
        self.connection.send(*(codec.packet_out(ofp.OFPP_NORMAL, f, port) for port, f in frames))

    async def write(self, rules: Table) -> dict[RuleKey, str]:
        refused = {key: why for key in rules if (why := self._objection(key, rules[key]))}
        return refused | await super().write({k: a for k, a in rules.items() if k not in refused})

    async def renew(self) -> None:
        """Start every rule's lease again. A switch replaces a rule in one step."""
        async with self._lock:
            frames = []
            for key, action in self.rules.items():
                if action.choose == "only":
                    frames.append(codec.add_rule(key, action, self.lease_s))
                elif (
                    isinstance(group := self._on_wire(action), NextHop) and group in self._number_of
                ):
                    frames.append(codec.add_rule(key, self._number_of[group], self.lease_s))
            await self.connection.apply(frames)

    def _objection(self, key: RuleKey, action: Action) -> str | None:
        if key in self.foreign:
            return f"it would replace someone else's rule {key}"
        neighbour = self.neighbours[action.ports[0]] if action.choose == "route" else None
        if neighbour is None or neighbour.answers:
            return None
        if neighbour.address is None:
            return f"the fabric gives no address for its next hop {neighbour.name}"
        where = f"{neighbour.name} ({neighbour.address}) on port {action.ports[0]}"
        return f"its next hop {where} does not answer ARP"

    def _on_wire(self, action: Action) -> Group | Bundle:
        if action.choose != "route" or not action.ports:
            return super()._on_wire(action)
        ports = self.limits.fit(action).ports
        own = self.ports[ports[0]].mac if ports[0] in self.ports else _ANY_MAC
        return NextHop(ports, own, self.neighbours[ports[0]].mac or _ANY_MAC)

    def _action_of(self, key: RuleKey, group: Group) -> Action:
        """A pin whose next hop has changed or gone reads as unknown, to be replaced or removed."""
        if not isinstance(group, NextHop) or group.ports[0] not in self.neighbours:
            return UNKNOWN
        for action in (self.rules.get(key, UNKNOWN), Action("route", group.ports)):
            if self._on_wire(action) == group and not self._objection(key, action):
                return action
        return UNKNOWN
