"""Keeps hybrid switches' next hops known, and their pins alive."""

import asyncio
import time
from collections.abc import Callable, Iterator

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.hybrid.compiler import probe_rules
from hocket.controller.forwarding.hybrid.hold_down import HoldDown
from hocket.controller.forwarding.hybrid.route_checks import MISSES_ALLOWED, Entrance, RouteChecks
from hocket.controller.forwarding.hybrid.switch import HybridSwitch, Neighbour
from hocket.controller.forwarding.interface import Links
from hocket.controller.forwarding.openflow import arp
from hocket.controller.forwarding.openflow.connection import Connection
from hocket.controller.forwarding.openflow.features import Needs
from hocket.controller.forwarding.openflow.rules import IPV4, Action, Priority
from hocket.controller.forwarding.openflow.server import SwitchServer
from hocket.controller.store.base import Term
from hocket.controller.tasks import run_together
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import fault_kind
from hocket.topology.fabric import link_of
from hocket.topology.readers.survey import some_of

PROBE_INTERVAL_S = 1.0
_FIRST_ANSWERS_S = 1.0
_POLL_S = 0.01
_RENEWALS_A_LEASE = 3
_PIN_ACTIONS = frozenset({ofp.OFPAT_OUTPUT, ofp.OFPAT_SET_FIELD, ofp.OFPAT_DEC_NW_TTL})


class HybridServer(SwitchServer[HybridSwitch]):
    def __init__(
        self,
        config: Configuration,
        links: Links,
        on_change: Callable[[], None],
        term: Term,
    ) -> None:
        super().__init__(config, links, on_change, term)
        self._ports = self._hold_down = HoldDown(config.fabric, links, config.settings.link_settle)
        self._routing_probes: set[tuple[str, str]] = set()
        """The hardware and software of the switches that have been seen to route a probe."""

    def incidents(self) -> Iterator[Incident]:
        yield from super().incidents()
        fabric, unchecked = self._fabric, dict[str, None]()
        for name, switch in self.switches.items():
            for port, peer in switch.routes.below.items():
                if self._is_unrouted(switch, port) and switch.is_port_up(port):
                    out = fabric.channel_at(name, port)
                    assert out is not None
                    if fault_kind(self._links.down.get(link_of(out), "")) == "healed":
                        continue
                    yield Incident.of_link(
                        "unrouted_link",
                        fabric,
                        link_of(out),
                        f"routing does not use {name}:{port} - {peer}, though the link is up, so "
                        "no pin does; check its BGP session",
                    )
                elif switch.routes.is_unused(port) and not self._routes_probes(switch):
                    unchecked[name] = None
        if unchecked:
            summary = (
                f"no probe comes through the routing of {some_of(list(unchecked))}, so a pin may "
                "outlast its route there; drain a link before you shut its BGP session"
            )
            yield Incident("switch_limited", "fabric", summary, switches=tuple(unchecked))

    def _routes_probes(self, switch: HybridSwitch) -> bool:
        """A switch need not route what a controller hands it, so silence alone proves nothing."""
        return switch.make[:2] in self._routing_probes

    def _is_unrouted(self, switch: HybridSwitch, port: int) -> bool:
        return switch.routes.is_unused(port) and self._routes_probes(switch)

    def _describe_foreign(self, switch: HybridSwitch) -> str | None:
        """Other rules are expected here, but one that catches all traffic first hides the pins."""
        for key in switch.foreign:
            fields = {field for field in key.match if field != ("eth_type", IPV4)}
            if key.priority >= Priority.PAIR and all(name == "in_port" for name, _ in fields):
                return f"has a rule {key} that hides pins; give it a priority below 500"
        return None

    def _new_switch(self, name: str, connection: Connection) -> HybridSwitch:
        fabric, neighbours = self._fabric, {}
        for out in fabric.outgoing[name]:
            _, port, peer, peer_port, _ = fabric.channels[out]
            if peer in fabric.switches:
                link = fabric.links[link_of(out)]
                address = link.a_address if peer == link.a else link.b_address
                address = address or fabric.switches[peer].loopback
                neighbours[port] = Neighbour(peer, peer_port, address and address.partition("/")[0])
        dpid, lease_s = fabric.switches[name].dpid, round(self._settings.pin_lease)
        return HybridSwitch(connection, dpid, neighbours, RouteChecks(fabric, name), lease_s)

    def _needs(self, name: str, switch: HybridSwitch) -> Needs:
        needs, heights = Needs.of(probe_rules(self._fabric, name)), self._fabric.heights
        peers = [each.name for each in switch.neighbours.values()]
        uplinks = sum(heights[peer] > heights[name] for peer in peers)
        choices = max([uplinks, *map(peers.count, peers)])
        if choices < 2:
            return needs
        sample = Action("route", tuple(switch.neighbours)[:choices])
        groups = {ofp.OFPGT_FF: choices}
        return Needs(needs.rules, needs.fields, needs.masked_fields, groups, _PIN_ACTIONS, sample)

    async def _admit(self, name: str, switch: HybridSwitch) -> None:
        await self._examine(switch, self._needs(name, switch))
        # The next hops come first, so that the pins of an earlier term are known to be right.
        await switch.write(probe_rules(self._fabric, name))
        asked = self._probe_frames(name, switch)
        switch.send_packets(asked)
        deadline = time.monotonic() + _FIRST_ANSWERS_S
        while time.monotonic() < deadline:
            if all(switch.neighbours[port].mac for port in asked):
                break
            await asyncio.sleep(_POLL_S)
        await switch.read_table()

    def _probe_frames(self, name: str, switch: HybridSwitch) -> dict[int, bytes]:
        return {
            port: arp.question(switch.dpid, neighbour.address)
            for port, neighbour in switch.neighbours.items()
            if neighbour.address and switch.is_port_up(port)
        }

    def _on_packet(self, name: str, switch: HybridSwitch, port: int, packet: bytes) -> None:
        if (neighbour := switch.neighbours.get(port)) is None:
            return
        if (answer := arp.answer_in(packet)) and answer[0] == neighbour.address:
            if neighbour.mac not in (None, answer[1]):
                switch.suspect.set()
            neighbour.mac, neighbour.unanswered = answer[1], 0
        above = self.switches.get(neighbour.name)
        if above and above.routes.on_frame(neighbour.port, packet):
            self._routing_probes.add(above.make[:2])

    async def _probe_forever(self, name: str, switch: HybridSwitch) -> None:
        await run_together(self._ask_forever(name, switch), self._renew_forever(switch))

    async def _ask_forever(self, name: str, switch: HybridSwitch) -> None:
        """Questions are counted, not seconds, so a stall of the controller silences no router."""
        while True:
            await asyncio.sleep(max(PROBE_INTERVAL_S, self._round_s))
            asked = self._probe_frames(name, switch)
            for port, neighbour in switch.neighbours.items():
                neighbour.unanswered += port in asked
                # One that has never answered may only have a wrong address in the fabric's file.
                is_lost = neighbour.mac is not None and not neighbour.answers
                if is_lost and neighbour.unanswered == MISSES_ALLOWED + 1:
                    switch.suspect.set()
                now, out = time.monotonic(), self._fabric.channel_at(name, port)
                self._hold_down.on_next_hop(name, port, not is_lost, now)
                if out is not None and port in switch.routes.below:
                    is_unrouted = self._is_unrouted(switch, port) and switch.is_port_up(port)
                    self._hold_down.on_routing(link_of(out), not is_unrouted, now)
            switch.send_packets(asked)
            self._check_routes(switch)

    def _check_routes(self, switch: HybridSwitch) -> None:
        """Only a neighbour that is connected can catch a probe, or knows the MAC to send it to."""
        entrances = {}
        for port, neighbour in switch.neighbours.items():
            peer = self.switches.get(neighbour.name)
            mac = peer.neighbours[neighbour.port].mac if peer else None
            if mac and neighbour.address and switch.is_port_up(port):
                entrances[port] = Entrance(mac, neighbour.address)
        for port in switch.routes.below.keys() & entrances.keys():
            switch.hand_to_routing(switch.routes.next_round(port, entrances))

    async def _renew_forever(self, switch: HybridSwitch) -> None:
        while True:
            await switch.renew()
            await asyncio.sleep(switch.lease_s / _RENEWALS_A_LEASE)
