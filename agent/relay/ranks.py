"""A relay's ranks and their connections, and the source ports that new connections should take."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import chain
from pathlib import Path
from threading import Lock

from hocket.agent.probes.prober import Prober
from hocket.agent.relay.attachment import Attachment
from hocket.agent.relay.link import Link
from hocket.agent.relay.wire import Answer, Join
from hocket.agent.settings import Settings
from hocket.agent.shim.server import ANSWER_WITHIN_S, Opener
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.v1 import agent_pb2 as pb

_RANK_VARIABLE = re.compile(rb"(?:^|\0)(RANK|WORLD_SIZE)=(\d{1,9})(?=\0)")


class Rank(Attachment):
    """A rank whose process is `pid`. With None, the relay stands in for all of a launch."""

    def __init__(self, join: Join, pid: int | None) -> None:
        self.warnings: deque[str] = deque()
        super().__init__(join.settings, join.life, self.warnings.append)
        self.place, self.pid = join.place, pid
        self.inherited = self._told_connections = join.connections
        """Those that were opened under an earlier relay. They count as open until the rank ends."""

    def is_of(self, opener: Opener) -> bool:
        is_its_process = self.pid in (None, opener.pid)
        return opener.launch == self.settings.launch and is_its_process and not self.departure

    def answer(self) -> Answer:
        """The rank keeps a copy of its connections, for the relay that may replace this one."""
        told, self._told_connections = self._told_connections, self.connections
        return Answer(
            [self.warnings.popleft() for _ in range(len(self.warnings))],
            self.ports if self.ordered.is_set() else None,
            self.slot,
            None if self._told_connections is told else self._told_connections,
        )


class Ranks:
    """The shim's `Steering`. Any thread may call it. It waits for nothing but probes."""

    def __init__(self) -> None:
        self.link: Link | None = None
        self._ranks: list[Rank] = []
        self._launches: list[Settings] = []
        self._open: dict[FiveTuple, Opener] = {}
        self.probers: dict[str, Prober] = {}
        """Each launch has its own, since it speaks with the launch's token."""
        self._lock = Lock()

    @property
    def answer_within_s(self) -> float:
        with self._lock:
            return max([ANSWER_WITHIN_S, *(prober.wait_s for prober in self.probers.values())])

    def arrive(self, settings: Settings, rank: Rank | None) -> Link:
        """A launch, a rank or both. A rank takes over from a stand-in of its launch."""
        with self._lock:
            if is_first := self.link is None:
                self.link = Link(settings)
            link = self.link
            if settings.launch:
                self._launches.append(settings)
                link.ask_for_addresses(settings)
                if settings.launch not in self.probers:
                    self.probers[settings.launch] = Prober(settings)
            if rank:
                for other in self._ranks:
                    if other.pid is None and other.settings.launch == settings.launch:
                        link.depart(other, pb.DEPARTURE_LOST)
                opened = (each for each, opener in self._open.items() if rank.is_of(opener))
                rank.connections = rank.inherited.union(opened)
                self._ranks.append(rank)
                link.add(rank)
            if is_first:
                link.start()
            return link

    def leave(self, settings: Settings, rank: Rank | None) -> None:
        with self._lock:
            if settings.launch:
                self._launches.remove(settings)
                if all(other.launch != settings.launch for other in self._launches):
                    self.probers.pop(settings.launch).close()
            if rank and self.link:
                self._ranks.remove(rank)
                self.link.remove(rank)

    async def ports_for(self, opener: Opener, connection: FiveTuple) -> Iterable[int] | None:
        with self._lock:
            launch = next((s for s in self._launches if s.launch == opener.launch), None)
            inherited = {each.src_port for rank in self._ranks for each in rank.inherited}
        fabric = (self.link.fabric_addresses if self.link else None) or ()
        if launch is None or int(IPv4Address(connection.dst_address)) not in fabric:
            return None
        if f"{connection.dst_address}:{connection.dst_port}" in launch.controllers:
            return None
        probed = []
        if self.listening(opener):
            probed = await asyncio.wrap_future(self.probers[opener.launch].ask(connection))
        return (port for port in chain(probed, connection.ports_in_turn()) if port not in inherited)

    def listening(self, opener: Opener) -> bool:
        if not ((prober := self.probers.get(opener.launch)) and prober.wait_s):
            return False
        _hint_rank(prober, opener.pid)
        return True

    def opened(self, opener: Opener, connection: FiveTuple) -> None:
        with self._lock:
            self._open[connection] = opener
            for rank in self._ranks:
                if rank.is_of(opener):
                    rank.connections |= {connection}
            if prober := self.probers.get(opener.launch):
                prober.opened(connection)
        self._tell_controller()

    def closed(self, opener: Opener, connection: FiveTuple) -> None:
        with self._lock:
            self._open.pop(connection, None)
            for rank in self._ranks:
                if connection in rank.connections:
                    rank.connections -= {connection}
            if prober := self.probers.get(opener.launch):
                prober.closed(connection)
        self._tell_controller()

    def _tell_controller(self) -> None:
        if self.link and not self.link.is_failing:
            self.link.wake()


def _hint_rank(prober: Prober, pid: int) -> None:
    """Tell the rank and the world size with which a process was started, as torchrun gives them."""
    with suppress(OSError, KeyError):
        found = dict(_RANK_VARIABLE.findall(Path(f"/proc/{pid}/environ").read_bytes()))
        prober.hint(int(found[b"RANK"]), int(found[b"WORLD_SIZE"]))
