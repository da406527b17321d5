"""The record of each job's open connections, which is stored so that a restart moves none."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from itertools import chain
from typing import NamedTuple

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import wait_for_event
from hocket.formats.errors import InputError
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.v1 import agent_pb2
from hocket.topology.fabric import Fabric
from hocket.traffic.job import MAX_QUEUE_PAIRS

_PREFIX = "connections/"
_GATHERING_S = 0.05
_STORE_RETRY_S = 1.0
# A large job opens its connections over many seconds, and must not take up the whole daemon.
_REST_PER_WORK = 3

HostPair = tuple[str, str]


class PairConnections(NamedTuple):
    """The connections from one host to another. The `idle` ones were counted, and carry little."""

    busy: tuple[FiveTuple, ...] = ()
    idle: tuple[FiveTuple, ...] = ()


@dataclass(frozen=True)
class JobConnections:
    """A job's connections, by direction. Beside queue pairs, TCP is bootstrap and is left out."""

    by_pair: Mapping[HostPair, PairConnections] = field(default_factory=dict)
    per_pair: int | None = None
    """The commonest number of busy connections that a pair has, if any is open."""
    is_awaited: bool = False
    """Whether the job was submitted with steerable connections, and has not started yet."""

    @property
    def has_queue_pairs(self) -> bool:
        return any(pair.busy[0].protocol == UDP for pair in self.by_pair.values() if pair.busy)


@dataclass(frozen=True)
class _Reports:
    """What is stored of one job."""

    nonce: str
    by_rank: Mapping[int, Collection[FiveTuple]] = field(default_factory=dict)
    idle: frozenset[FiveTuple] = frozenset()


class ConnectionRecord:
    """Gathers what ranks report. After a restart, a rank's stored report stands until it speaks."""

    def __init__(
        self,
        fabric: Fabric,
        records: Mapping[str, JobRecord],
        sessions: Mapping[str, JobSession],
        stored: StoredRecords,
        errors: BackgroundErrors,
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` is given each job whose entry in `by_job` has been replaced."""
        self._fabric = fabric
        self._records = records
        self._sessions = sessions
        self._stored = stored
        self._errors = errors
        self._on_change = on_change
        self._reports = stored.read_all(_PREFIX, _decode)
        self.by_job = {
            job: _by_direction(fabric, reports)
            for job, reports in self._reports.items()
            if self._is_current(job, reports)
        }
        """Only for jobs that run under the shim. An entry is replaced and never changed."""
        self._newly_idle: dict[str, frozenset[FiveTuple]] = {}
        self._changed = {*stored.damaged_under(_PREFIX), *(self._reports.keys() - self.by_job)}
        self._unstored = set(self._changed)
        self._news = asyncio.Event()

    def on_change(self, job: str) -> None:
        """A job's record, or the connections in its session, may have changed."""
        record = self._records.get(job)
        if job in self._reports or (record and record.reports_connections):
            self._changed.add(job)
            self._news.set()

    def set_idle(self, job: str, idle: Collection[FiveTuple]) -> None:
        """Name all of a job's connections that were counted and carry little."""
        self._newly_idle[job] = frozenset(idle)
        self.on_change(job)

    def destination_port(self, pair: HostPair, protocol: int, src_port: int) -> int | None:
        """Where the open connection from this source port leads, if there is one."""
        for job in self.by_job.values():
            for each in chain.from_iterable(job.by_pair.get(pair, PairConnections())):
                if (each.protocol, each.src_port) == (protocol, src_port):
                    return each.dst_port
        return None

    async def run(self) -> None:
        while True:
            await wait_for_event(self._news, _STORE_RETRY_S if self._unstored else None)
            await asyncio.sleep(_GATHERING_S)
            started = time.monotonic()
            await self.take_changes()
            await asyncio.sleep(_REST_PER_WORK * (time.monotonic() - started))

    async def take_changes(self) -> None:
        changed, self._changed = self._changed | self._unstored, set()
        for job in sorted(changed):
            reports = self._reports_now(job)
            if reports == self._reports.get(job) and job not in self._unstored:
                continue
            text, connections = None, None
            if reports:
                text, connections = await asyncio.to_thread(_digest, self._fabric, reports)
                self._reports[job] = reports
            else:
                self._reports.pop(job, None)
            # Connections that cannot be stored are still steered, since ranks report them again.
            self._unstored.add(job)
            with self._errors.survive("store the connections"):
                await self._stored.write({_PREFIX + job: text})
                self._unstored.discard(job)
            if connections != self.by_job.get(job):
                if connections:
                    self.by_job[job] = connections
                else:
                    del self.by_job[job]
                self._on_change(job)

    def _is_current(self, job: str, reports: _Reports) -> bool:
        record = self._records.get(job)
        is_reporting = record and record.has_agents and record.reports_connections
        return bool(record and is_reporting and record.nonce == reports.nonce)

    def _reports_now(self, job: str) -> _Reports | None:
        record, idle = self._records.get(job), self._newly_idle.pop(job, None)
        if record is None or not self._is_current(job, reports := _Reports(record.nonce)):
            return None
        if job in self._reports and self._is_current(job, self._reports[job]):
            reports = self._reports[job]
        if session := self._sessions.get(job):
            unheard = {
                rank: connections
                for rank, connections in reports.by_rank.items()
                if rank < session.ranks and rank not in session.lives
            }
            reports = replace(reports, by_rank=unheard | session.connections)
        return reports if idle is None else replace(reports, idle=idle)


def directions_of(fabric: Fabric, connection: FiveTuple) -> dict[HostPair, FiveTuple]:
    """Each direction that carries data, the opener's first. A queue pair has only one."""
    src, dst = map(fabric.host_by_address.get, (connection.src_address, connection.dst_address))
    if not (src and dst) or src is dst:
        return {}
    back = {(dst.name, src.name): connection.reversed()} if connection.protocol == TCP else {}
    return {(src.name, dst.name): connection} | back


def connection_from(message: agent_pb2.Connection, lowest_src_port: int = 1) -> FiveTuple:
    connection = protocol, _, _, src_port, dst_port = FiveTuple.from_message(message)
    if not (protocol and lowest_src_port <= src_port <= 0xFFFF and 0 < dst_port <= 0xFFFF):
        raise InputError("a connection needs a transport, and two ports from 1 to 65535")
    return connection


def _by_direction(fabric: Fabric, reports: _Reports) -> JobConnections:
    found: defaultdict[HostPair, set[FiveTuple]] = defaultdict(set)
    for connection in chain.from_iterable(reports.by_rank.values()):
        for pair, headers in directions_of(fabric, connection).items():
            found[pair].add(headers)
    by_pair = {}
    counts: dict[int, Counter[int]] = {TCP: Counter(), UDP: Counter()}
    for pair, connections in found.items():
        protocol = UDP if any(each.protocol == UDP for each in connections) else TCP
        kept = {each for each in connections if each.protocol == protocol}
        # A count can miss an occasional phase, and NCCL opens a queue pair only to send on it.
        idle = set() if protocol == UDP and kept <= reports.idle else kept & reports.idle
        busy = sorted(kept - idle)
        by_pair[pair] = PairConnections(tuple(busy), tuple(sorted(idle)))
        if busy:
            counts[protocol][min(len(busy), MAX_QUEUE_PAIRS)] += 1
    pairs_with = counts[UDP] or counts[TCP]
    return JobConnections(
        by_pair, max(sorted(pairs_with), key=pairs_with.__getitem__, default=None)
    )


def _digest(fabric: Fabric, reports: _Reports) -> tuple[str, JobConnections]:
    # One call for all the ranks would hold the interpreter's lock, and so the event loop.
    ranks = ", ".join(json.dumps([rank, sorted(each)]) for rank, each in reports.by_rank.items())
    idle = ", ".join(map(json.dumps, sorted(reports.idle)))
    text = f'{{"nonce": {json.dumps(reports.nonce)}, "ranks": [{ranks}], "idle": [{idle}]}}'
    return text, _by_direction(fabric, reports)


def _decode(job: str, text: str) -> _Reports:
    kept = json.loads(text)
    by_rank = {int(rank): set(map(five_tuple_from, listed)) for rank, listed in kept["ranks"]}
    return _Reports(kept["nonce"], by_rank, frozenset(map(five_tuple_from, kept["idle"])))


def five_tuple_from(stored: list[object]) -> FiveTuple:
    """Damage can leave good JSON behind, which would only fail when it is sent to a switch."""
    match stored:
        case ["tcp" | "roce" as transport, str(), str(), *rest]:  # Older stores name the hosts.
            return five_tuple_from([TCP if transport == "tcp" else UDP, *rest])
        case [6 | 17 as protocol, str(src), str(dst), int(src_port), int(dst_port)]:
            if 0 < min(src_port, dst_port) <= max(src_port, dst_port) <= 0xFFFF:
                src, dst = str(IPv4Address(src)), str(IPv4Address(dst))
                return FiveTuple(protocol, src, dst, src_port, dst_port)
    raise ValueError("a connection has a value of the wrong kind")
