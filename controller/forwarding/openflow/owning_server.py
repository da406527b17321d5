"""The server for switches whose whole table is Hocket's."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.interface import Links
from hocket.controller.forwarding.openflow.admission import sign_of_routing
from hocket.controller.forwarding.openflow.cabling import CablingProbes
from hocket.controller.forwarding.openflow.connection import Connection
from hocket.controller.forwarding.openflow.features import Needs
from hocket.controller.forwarding.openflow.rules import Table
from hocket.controller.forwarding.openflow.server import SwitchServer
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.store.base import Term
from hocket.controller.tasks import wait_for_event

PROBE_INTERVAL_S = 5.0
_FIRST_PROBE_S = 0.25
_LOOK_AGAIN_S = 2.0


class OwningServer(SwitchServer[Switch]):
    def __init__(
        self,
        config: Configuration,
        tables: Mapping[str, Table],
        links: Links,
        on_change: Callable[[], None],
        term: Term,
    ) -> None:
        super().__init__(config, links, on_change, term)
        self._tables = tables
        self._probes = CablingProbes(config.fabric)
        self._left_programmed_at: dict[str, float] = {}

    def _new_switch(self, name: str, connection: Connection) -> Switch:
        return Switch(connection, self._fabric.switches[name].dpid)

    async def _admit(self, name: str, switch: Switch) -> None:
        await self._wait_while_it_routes(name, switch)
        await self._examine(switch, Needs.of(self._tables[name]))
        left_at = self._left_programmed_at.pop(name, None)
        # OpenFlow cannot read the fail mode, but this is what any other than `secure` looks like.
        if (
            left_at
            and not switch.rules
            and await switch.read_uptime_s() > time.monotonic() - left_at + 1
        ):
            switch.notes.append(
                "lost its rules while it had no controller, though it did not restart; "
                "set its fail mode to secure"
            )

    def _on_leaving(self, name: str, switch: Switch) -> None:
        if switch.rules:
            self._left_programmed_at[name] = time.monotonic()

    async def _wait_while_it_routes(self, name: str, switch: Switch) -> None:
        fabric = self._fabric
        ports = {fabric.channels[out].src_port for out in fabric.outgoing[name]}
        if self._settings.take_over or not self._tables[name].keys().isdisjoint(switch.rules):
            return
        while sign := sign_of_routing(switch, ports):
            self._reject(
                switch.connection,
                name,
                f"({name}) looks routed, and is left alone: {sign}. The base layer would drop its "
                "ARP and BGP; use --forwarding hybrid, remove that rule, or give --take-over",
            )
            await asyncio.sleep(_LOOK_AGAIN_S)
            await switch.read_table()
        self._rejections.pop(switch.connection, None)

    def _describe_foreign(self, switch: Switch) -> str | None:
        if not switch.foreign:
            return None
        return f"holds {len(switch.foreign)} rules that are not Hocket's; they are left alone"

    def _probe_frames(self, name: str, switch: Switch) -> dict[int, bytes]:
        return self._probes.frames_of(name)

    def _on_packet(self, name: str, switch: Switch, port: int, packet: bytes) -> None:
        if (sender := self._probes.sender_of(packet)) is not None:
            self._links.on_cable(sender, name, port)

    async def _probe_forever(self, name: str, switch: Switch) -> None:
        interval_s = _FIRST_PROBE_S + self._round_s * random.random()
        while True:
            changed = await wait_for_event(switch.recabled, interval_s)
            later_s = max(self._round_s, min(2 * interval_s, PROBE_INTERVAL_S))
            interval_s = _FIRST_PROBE_S if changed else later_s
            switch.send_packets(self._probe_frames(name, switch))
