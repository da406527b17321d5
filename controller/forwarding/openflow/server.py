"""Keeps each switch's table, ports and cabling known while it is connected."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, TypeVar

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.interface import Links
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.admission import Examiner, UnfitError, time_counters
from hocket.controller.forwarding.openflow.connection import Connection, RefusedError
from hocket.controller.forwarding.openflow.features import Needs
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.store.base import Term
from hocket.controller.tasks import run_together, wait_for_event
from hocket.diagnosis.evidence import PortStates
from hocket.diagnosis.incidents import Incident
from hocket.topology.readers.survey import some_of

AUDIT_INTERVAL_S = 10.0
_AUDITED_RULES_PER_S = 20_000
_PROBES_PER_S = 2_000
_RETIME_COUNTERS_S = 600.0
_RETIME_SLOW_COUNTERS_S = 30.0
_PORTS_TIMED = 2
_HALF_OPEN_TIMEOUT_S = 1.0

Connected = TypeVar("Connected", bound=Switch)

log = logging.getLogger(__name__)


class SwitchServer(ABC, Generic[Connected]):
    """Each way of forwarding says what it needs of a switch, and how it checks the cables."""

    def __init__(
        self,
        config: Configuration,
        links: Links,
        on_change: Callable[[], None],
        term: Term,
    ) -> None:
        """`on_change` is called when a switch comes or goes, or its table is not as it was left."""
        self.switches: dict[str, Connected] = {}
        self._fabric = fabric = config.fabric
        self._settings = config.settings
        self._links = links
        self._ports: PortStates = links
        self._on_change = on_change
        self._term = term
        self._names = {switch.dpid: name for name, switch in fabric.switches.items()}
        self._examiner = Examiner()
        self._round_s = 2 * len(fabric.links) / _PROBES_PER_S
        """The least time in which every cable may be probed from both ends."""
        self._owners: dict[str, Connection] = {}
        self._rejections: dict[Connection, Incident] = {}
        self._have_left: set[str] = set()
        self._next_audit_at = 0.0

    async def attend(self, connection: Connection) -> None:
        try:
            await self._attend(connection)
        finally:
            self._rejections.pop(connection, None)

    def incidents(self) -> Iterator[Incident]:
        yield from self._rejections.values()
        for name in sorted(self._have_left - self.switches.keys()):
            yield Incident.of_switch("switch_away", name, "is away, and forwards as it was left")
        for name, switch in self.switches.items():
            for note in switch.notes:
                yield Incident.of_switch("switch_limited", name, note)
            if foreign := self._describe_foreign(switch):
                yield Incident.of_switch("foreign_rules", name, foreign)
        slow = {
            name: s.counter_refresh_s for name, s in self.switches.items() if s.counter_refresh_s
        }
        if slow:
            summary = (
                f"the counters of {some_of(list(slow))} refresh only every "
                f"{max(slow.values()):.2g} s or so. There, flows are moved without waiting for a "
                "pause, no job is learned from counters, and loads are means over a longer time"
            )
            yield Incident("slow_counters", "fabric", summary, switches=tuple(slow))

    @abstractmethod
    def _new_switch(self, name: str, connection: Connection) -> Connected: ...

    @abstractmethod
    async def _admit(self, name: str, switch: Connected) -> None:
        """Return when a switch whose table has been read may be used, or raise `UnfitError`."""

    def _on_leaving(self, name: str, switch: Connected) -> None:
        """Take note that an admitted switch has disconnected."""

    @abstractmethod
    def _describe_foreign(self, switch: Connected) -> str | None:
        """Say what an operator should know of the rules that others wrote."""

    @abstractmethod
    def _probe_frames(self, name: str, switch: Connected) -> dict[int, bytes]:
        """The frames that check a switch's cables, by port."""

    @abstractmethod
    def _on_packet(self, name: str, switch: Connected, port: int, packet: bytes) -> None: ...

    @abstractmethod
    async def _probe_forever(self, name: str, switch: Connected) -> None: ...

    async def _attend(self, connection: Connection) -> None:
        dpid = await connection.datapath_id()
        name = self._names.get(dpid)
        if name is None:
            reason = f"has datapath id {dpid:#x}, which is not in the fabric"
            await self._hold(connection, f"{dpid:#x}", reason)
            return
        if connection.certified_ids and dpid not in connection.certified_ids:
            named = f"{min(connection.certified_ids):#x}"
            reason = f"claims to be {name} ({dpid:#x}), but its certificate is for {named}"
            await self._hold(connection, name, reason)
            return
        while owner := self._owners.get(name):
            if await owner.is_alive(_HALF_OPEN_TIMEOUT_S):
                await self._hold(connection, name, f"has the datapath id of {name} too", owner)
            await asyncio.sleep(0.01)  # Its task gives up the name once it sees the close.
        self._owners[name] = connection
        try:
            await self._serve(name, self._new_switch(name, connection))
        finally:
            del self._owners[name]
            if switch := self.switches.pop(name, None):
                self._on_leaving(name, switch)
                self._links.on_switch(name, connected=False)
                self._have_left.add(name)
                log.warning("switch %s disconnected", name, extra={"switch": name})
                self._on_change()

    async def _hold(
        self, connection: Connection, switch: str, reason: str, until: Connection | None = None
    ) -> None:
        """Keep a connection open and unused, since closing it would only bring it back."""
        self._reject(connection, switch, reason)
        await (until or connection).closed.wait()
        del self._rejections[connection]

    def _reject(self, connection: Connection, switch: str, reason: str) -> None:
        """`switch` is the name that it claims, or its datapath id if the fabric has none."""
        summary = f"the switch at {connection.peer} {reason}"
        named = (switch,) if switch in self._fabric.switches else ()
        self._rejections[connection] = Incident("switch_rejected", switch, summary, switches=named)

    async def _examine(self, switch: Switch, needs: Needs) -> None:
        switch.notes += await self._examiner.examine(switch, needs)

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

    async def _serve(self, name: str, switch: Connected) -> None:
        try:
            await self._claim(switch)
        except RefusedError as error:
            await self._hold(switch.connection, name, f"({name}) refuses this leader: {error}")
            return
        early: list[bytes] = []
        switch.connection.on_event = early.append
        self._ports.on_ports(name, await switch.read_ports(), time.monotonic())
        switch.connection.on_event = lambda frame: self._handle(name, switch, frame)
        for frame in early:
            switch.connection.on_event(frame)
        await switch.read_make()
        await switch.read_table()
        try:
            await self._admit(name, switch)
        except UnfitError as error:
            await self._hold(switch.connection, name, f"({name}) cannot be used: {error}")
            return
        self.switches[name] = switch
        self._links.on_switch(name, connected=True)
        log.info(
            "switch %s connected from %s (%s; OpenFlow does not show its fail mode)",
            name,
            switch.connection.peer,
            " ".join(switch.make[:2]).strip() or "of unknown make",
            extra={"switch": name},
        )
        self._on_change()
        await run_together(
            self._audit_forever(switch),
            self._probe_forever(name, switch),
            self._time_counters_forever(name, switch),
        )

    def _handle(self, name: str, switch: Connected, frame: bytes) -> None:
        if frame[1] == ofp.OFPT_PORT_STATUS:
            self._ports.on_port(name, *switch.on_port_status(frame), time.monotonic())
            switch.recabled.set()
        elif frame[1] == ofp.OFPT_FLOW_REMOVED:
            if codec.removed_rule(frame) in switch.rules:
                switch.suspect.set()
        else:
            self._on_packet(name, switch, *codec.packet_in(frame))

    async def _audit_forever(self, switch: Switch) -> None:
        suspect = switch.suspect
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

    async def _time_counters_forever(self, name: str, switch: Connected) -> None:
        await asyncio.sleep(self._round_s * random.random())
        while True:
            frames = self._probe_frames(name, switch).items()
            live = dict(islice((f for f in frames if switch.is_port_up(f[0])), _PORTS_TIMED))
            await time_counters(switch, live)
            is_fast = live and not switch.counter_refresh_s
            await asyncio.sleep(_RETIME_COUNTERS_S if is_fast else _RETIME_SLOW_COUNTERS_S)
