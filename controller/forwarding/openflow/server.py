"""Keeps each switch's table, ports and cabling known while it is connected."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.interface import Links
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.cabling import CablingProbes
from hocket.controller.forwarding.openflow.connection import Connection, RefusedError
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.store.base import Term
from hocket.controller.tasks import run_together, wait_for_event
from hocket.topology.fabric import Fabric

AUDIT_INTERVAL_S = 10.0
PROBE_INTERVAL_S = 5.0
_AUDITED_RULES_PER_S = 20_000
_PROBES_PER_S = 2_000
_FIRST_PROBE_S = 0.25
_HALF_OPEN_TIMEOUT_S = 1.0

log = logging.getLogger(__name__)


class SwitchServer:
    def __init__(
        self,
        fabric: Fabric,
        links: Links,
        on_change: Callable[[], None],
        term: Term,
    ) -> None:
        """`on_change` is called when a switch comes or goes, or its table is not as it was left."""
        self.switches: dict[str, Switch] = {}
        self._fabric = fabric
        self._links = links
        self._on_change = on_change
        self._term = term
        self._names = {switch.dpid: name for name, switch in fabric.switches.items()}
        self._probes = CablingProbes(fabric)
        self._owners: dict[str, Connection] = {}
        self._complaints: dict[Connection, str] = {}
        self._next_audit_at = 0.0

    async def attend(self, connection: Connection) -> None:
        try:
            await self._attend(connection)
        finally:
            self._complaints.pop(connection, None)

    def alarms(self) -> list[str]:
        foreign = [
            f"{name} holds {switch.foreign_rules} rules that are not Hocket's; they are left alone"
            for name, switch in self.switches.items()
            if switch.foreign_rules
        ]
        return [*self._complaints.values(), *foreign]

    async def _attend(self, connection: Connection) -> None:
        dpid = await connection.datapath_id()
        name = self._names.get(dpid)
        if name is None:
            await self._hold(connection, f"has datapath id {dpid:#x}, which is not in the fabric")
            return
        if connection.certified_ids and dpid not in connection.certified_ids:
            named = f"{min(connection.certified_ids):#x}"
            await self._hold(
                connection, f"claims to be {name} ({dpid:#x}), but its certificate is for {named}"
            )
            return
        while owner := self._owners.get(name):
            if await owner.is_alive(_HALF_OPEN_TIMEOUT_S):
                await self._hold(connection, f"has the datapath id of {name} too", until=owner)
            await asyncio.sleep(0.01)  # Its task gives up the name once it sees the close.
        self._owners[name] = connection
        try:
            await self._serve(name, Switch(connection, dpid))
        finally:
            del self._owners[name]
            if self.switches.pop(name, None):
                self._links.see_switch(name, connected=False)
                log.warning(
                    "switch %s disconnected; it forwards as it was left",
                    name,
                    extra={"switch": name},
                )
                self._on_change()

    async def _hold(
        self, connection: Connection, complaint: str, until: Connection | None = None
    ) -> None:
        """Keep a connection open and unused, since closing it would only bring it back."""
        self._complaints[connection] = f"the switch at {connection.peer} {complaint}"
        log.warning("%s", self._complaints[connection])
        await (until or connection).closed.wait()
        del self._complaints[connection]

    async def _claim(self, switch: Switch) -> None:
        term = self._term
        if term.generation is None:
            return
        try:
            await switch.claim(term.generation)
        except RefusedError:
            # If we still lead, the later generation is of a store that ours has replaced.
            await term.outrank(await switch.read_generation())
            await switch.claim(term.generation)

    async def _serve(self, name: str, switch: Switch) -> None:
        try:
            await self._claim(switch)
        except RefusedError as error:
            await self._hold(switch.connection, f"({name}) refuses this leader: {error}")
            return
        suspect, recabled = asyncio.Event(), asyncio.Event()
        early: list[bytes] = []
        switch.connection.on_event = early.append
        self._links.see_ports(name, await switch.read_ports(), time.monotonic())
        switch.connection.on_event = lambda frame: self._handle(
            name, switch, frame, suspect, recabled
        )
        for frame in early:
            switch.connection.on_event(frame)
        await switch.read_make()
        await switch.read_table()
        self.switches[name] = switch
        self._links.see_switch(name, connected=True)
        log.info(
            "switch %s connected from %s", name, switch.connection.peer, extra={"switch": name}
        )
        self._on_change()
        await run_together(
            self._audit_forever(switch, suspect), self._probe_forever(name, switch, recabled)
        )

    def _handle(
        self,
        name: str,
        switch: Switch,
        frame: bytes,
        suspect: asyncio.Event,
        recabled: asyncio.Event,
    ) -> None:
        if frame[1] == ofp.OFPT_PORT_STATUS:
            event = codec.decode(frame)
            port = event.desc
            up = event.reason != ofp.OFPPR_DELETE and switch.is_up(port.config, port.state)
            self._links.see_port(name, port.port_no, up, time.monotonic())
            recabled.set()
        elif frame[1] == ofp.OFPT_FLOW_REMOVED:
            if codec.removed_rule(frame) in switch.rules:
                suspect.set()
        else:
            in_port, packet = codec.packet_in(frame)
            if (sender := self._probes.sender_of(packet)) is not None:
                self._links.see_cable(sender, name, in_port)

    async def _audit_forever(self, switch: Switch, suspect: asyncio.Event) -> None:
        while True:
            # Spread out, so that switches that connected together are not read together.
            if not await wait_for_event(suspect, AUDIT_INTERVAL_S * random.uniform(0.5, 1)):
                # Routine audits take turns, so in a large fabric they are further apart.
                now = time.monotonic()
                turn = max(now, self._next_audit_at)
                self._next_audit_at = turn + len(switch.rules) / _AUDITED_RULES_PER_S
                await wait_for_event(suspect, turn - now)
            before = switch.rules
            await switch.read_table()
            if switch.rules is not before:
                self._on_change()
            await switch.remove_unused_groups()

    async def _probe_forever(self, name: str, switch: Switch, recabled: asyncio.Event) -> None:
        round_s = 2 * len(self._fabric.links) / _PROBES_PER_S
        interval_s = _FIRST_PROBE_S + round_s * random.random()
        while True:
            changed = await wait_for_event(recabled, interval_s)
            later_s = max(round_s, min(2 * interval_s, PROBE_INTERVAL_S))
            interval_s = _FIRST_PROBE_S if changed else later_s
            switch.send_packets(self._probes.frames_of(name))
