"""Which node attends for each NIC, and what the nodes have reported since the last review."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hocket.controller.nodes.nics import NicWatch
from hocket.diagnosis.echoes.rounds import RECORD
from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError
from hocket.proto.echoes import MOST_CIRCUITS_A_NIC
from hocket.proto.v1 import node_pb2 as pb
from hocket.topology.fabric import Fabric
from hocket.topology.readers.survey import some_of

_REPORTS_PER_SECOND = 400
_SILENT_S, _SILENT_REPORTS = 10.0, 5
_MOST_ADDRESSES = 4096
_MOST_UNSENT = 64
_SERVERS_NAMED = 8


@dataclass(eq=False)
class Attendance:
    """One node's stream."""

    nics: Mapping[str, int]
    """Its NICs' numbers, by their addresses."""
    heard_at: float
    outbox: asyncio.Queue[pb.NodeDirective | None] = field(default_factory=asyncio.Queue)
    """None ends the stream."""
    has_said_goodbye: bool = False


@dataclass
class Inbox:
    counts: list[tuple[float, bytes]] = field(default_factory=list)
    traces: list[tuple[int, Sequence[str]]] = field(default_factory=list)
    left: set[int] = field(default_factory=set)
    joined: set[int] = field(default_factory=set)


class Roster:
    """The newest node to claim a NIC has it, since the old one's stream may be long dead."""

    def __init__(self, fabric: Fabric, nics: NicWatch) -> None:
        self.report_s = max(1.0, len(fabric.nics_by_server) / _REPORTS_PER_SECOND)
        self.by_nic: dict[int, Attendance] = {}
        self.attending: set[Attendance] = set()
        self._fabric, self._nics = fabric, nics
        self._hosts = list(fabric.hosts.values())
        self._numbers = {host.address: number for number, host in enumerate(self._hosts)}
        self._inbox = Inbox()
        self._missing_since: dict[int, float] = {}
        self._silent_s = max(_SILENT_S, _SILENT_REPORTS * self.report_s)

    def attach(self, addresses: Sequence[str], now: float) -> Attendance:
        if len(addresses) > _MOST_ADDRESSES:
            raise InputError(f"addresses: the limit is {_MOST_ADDRESSES:,}")
        if not (nics := {a: self._numbers[a] for a in addresses if a in self._numbers}):
            known = some_of([each[:20] for each in addresses]) or "none"
            raise InputError(f"no NIC of the fabric has any of this server's addresses: {known}")
        for earlier in {self.by_nic[nic] for nic in nics.values() if nic in self.by_nic}:
            self.detach(earlier)
        attendance = Attendance(nics, now)
        self.attending.add(attendance)
        for nic in nics.values():
            self.by_nic[nic] = attendance
            self._missing_since.pop(nic, None)
        return attendance

    def detach(self, attendance: Attendance) -> None:
        if attendance in self.attending:
            self.attending.remove(attendance)
            attendance.outbox.put_nowait(None)
            for nic in attendance.nics.values():
                del self.by_nic[nic]
                self._inbox.left.add(nic)
                self._inbox.joined.discard(nic)
                self._nics.forget(nic, attendance.heard_at, attendance.has_said_goodbye)
                if not attendance.has_said_goodbye:
                    self._missing_since[nic] = attendance.heard_at

    def take_report(self, attendance: Attendance, report: pb.NodeMessage, now: float) -> None:
        counts, most = report.counts, MOST_CIRCUITS_A_NIC * len(attendance.nics)
        if len(counts) % RECORD.itemsize or len(counts) > most * RECORD.itemsize:
            raise InputError("counts: not the records of this node's circuits")
        if attendance not in self.attending:
            return
        attendance.heard_at, attendance.has_said_goodbye = now, report.goodbye
        self._inbox.counts.append((now, counts))
        self._nics.take_loads(report.loads, len(attendance.nics))
        self._inbox.traces += ((trace.id, tuple(trace.routers)) for trace in report.traces)
        for state in report.nics:
            if (nic := attendance.nics.get(state.address)) is not None:
                # A NIC gets its circuits only once its node is known to listen on it.
                if nic not in self._nics.states and not state.problem:
                    self._inbox.joined.add(nic)
                self._nics.on_state(nic, state, now)

    def attends(self, host: str) -> bool:
        return self._numbers[self._fabric.hosts[host].address] in self.by_nic

    def take_inbox(self) -> Inbox:
        inbox, self._inbox = self._inbox, Inbox()
        return inbox

    def deliver(self, directives: Mapping[int, bytes]) -> None:
        parts: dict[Attendance, list[bytes]] = {}
        for nic, packed in directives.items():
            if attendance := self.by_nic.get(nic):
                parts.setdefault(attendance, []).append(packed)
        for attendance, packed_parts in parts.items():
            attendance.outbox.put_nowait(pb.NodeDirective.FromString(b"".join(packed_parts)))

    def excuse(self, paused_s: float) -> None:
        """The daemon was paused and heard nobody, so that time counts against no node."""
        for attendance in self.attending:
            attendance.heard_at += paused_s

    def dismiss_silent(self, now: float) -> None:
        for each in list(self.attending):
            if now - each.heard_at > self._silent_s or each.outbox.qsize() > _MOST_UNSENT:
                self.detach(each)

    def incidents(self, drained: Collection[str], now: float) -> Iterator[Incident]:
        by_server: dict[str, list[str]] = {}
        for nic, since in sorted(self._missing_since.items()):
            if now - since > self._silent_s and (host := self._hosts[nic]).name not in drained:
                by_server.setdefault(host.server, []).append(host.name)
        if len(by_server) > _SERVERS_NAMED:
            summary = f"the nodes of {some_of(list(by_server))} have stopped reporting"
            yield Incident("node_silent", "nodes", f"{summary}; check the way to the controller")
            return
        for server, hosts in by_server.items():
            summary = f"the node of {server} has stopped reporting: it or its server is down"
            yield Incident("node_silent", server, summary, hosts=tuple(hosts))
