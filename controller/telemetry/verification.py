"""Checking the traffic derived from a job's profile against what its NICs really send."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.connections import ConnectionRecord, JobConnections
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.telemetry.pair_counts import Count, PairCounts
from hocket.controller.telemetry.turns import take_turns
from hocket.diagnosis.incidents import Incident
from hocket.formats.units import format_bytes
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.flows import job_flows
from hocket.routing.granularity import too_fine
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.observed import (
    Mismatch,
    NicBytes,
    along_connections,
    mismatches,
    payloads,
    same_mismatches,
    unforeseen_pairs,
)
from hocket.traffic.profile import Profile, occurrences

RECHECK_S = 300.0
_RETRY_S = 3.0
_CHECKERS = 4
_IDLE_SHARE = 0.05
_MISMATCHES_NAMED = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signals:
    """What the other stages know of a job."""

    period_s: Callable[[str], float | None]
    """Its iteration time, while it is making steps."""
    installed_routes: Callable[[str], object | None]
    """An object that stays the same for as long as its rules do, or None while they change."""
    reports_all: Callable[[str], bool]
    """Whether every one of its ranks reports its connections."""


@dataclass(frozen=True)
class _Checked:
    at: float
    profile: Profile
    connections: JobConnections | None
    unexplained: tuple[str, ...] = ()
    """The NICs whose peers were not all found in the time allowed."""


@dataclass
class Verification:
    """Checks jobs that report their connections, and NCCL jobs whose rings were only assumed.

    What differs is stored with the job, and the router then plans for what was observed.
    """

    _fabric: Fabric
    _counts: PairCounts | None
    """Where no switch can be read, only the connections are compared."""
    _registry: JobRegistry
    _connections: ConnectionRecord
    _signals: Signals
    _max_pairs: int
    _errors: BackgroundErrors
    _checked: dict[str, _Checked] = field(default_factory=dict)

    async def run(self) -> None:
        jobs = self._registry.records, self._is_due, self.check, self._checked
        await take_turns(*jobs, _CHECKERS, self._errors, "check a job's traffic")

    def incidents(self) -> Iterator[Incident]:
        for name, record in self._registry.records.items():
            if seen := tuple(each for each in record.mismatches if not each.assumed):
                yield Incident.of_job("profile_mismatch", name, _describe(seen))
            if (checked := self._checked.get(record.nonce)) and checked.unexplained:
                state = (
                    f"sends to peers that were not found, from {len(checked.unexplained):,} NICs "
                    f"such as {checked.unexplained[0]}; under `hocket run --steering ports` it "
                    "would report them"
                )
                yield Incident.of_job("peers_unknown", name, state)

    def awaits_first_check(self, record: JobRecord) -> bool:
        return _is_checkable(record) and record.nonce not in self._checked

    def _is_due(self, record: JobRecord, rested_s: float) -> bool:
        job, now, signals = record.job, time.monotonic(), self._signals
        if not _is_checkable(record) or rested_s < _RETRY_S:
            return False
        last = self._checked.get(record.nonce)
        is_known = last and last.connections is self._connections.by_job.get(job.name)
        if last and is_known and last.profile is job.profile and now - last.at < RECHECK_S:
            return False
        if self._counts is None:
            can_see = bool(job.hosts) and signals.reports_all(job.name)
        else:
            can_see = signals.installed_routes(job.name) is not None
        return can_see and bool(job.profile.phases and signals.period_s(job.name))

    async def check(self, record: JobRecord) -> None:
        """A pause or a checkpoint can spoil one count, so news must be seen twice."""
        job, connections = record.job, self._connections.by_job.get(record.job.name)
        checked = _Checked(time.monotonic(), job.profile, connections)
        is_placed = self._fabric.hosts.keys() >= set(job.hosts)
        if not is_placed or too_fine(self._fabric, job, self._max_pairs):
            self._checked[record.nonce] = checked
            return
        derived, occasional = await asyncio.to_thread(_derived, self._fabric, job)
        if self._counts is None:
            servers = {name: host.server for name, host in self._fabric.hosts.items()}
            pairs = connections.by_pair if connections else ()
            expected = along_connections(derived, pairs, servers)
            found = mismatches(derived, expected, occasional)
            if connections and connections.has_queue_pairs:
                found += unforeseen_pairs(expected, pairs)
        else:
            found = record.mismatches
            for _ in range(2):
                if (count := await self._count(record, derived, connections)) is None:
                    return
                sent, unfinished = payloads(count.pairs), set(count.unexplained)
                unknown = occasional | {pair for pair in derived if pair[0] in unfinished}
                before, found = found, mismatches(derived, sent, unknown)
                if same_mismatches(before, found):
                    break
            else:
                return
            checked = replace(checked, unexplained=count.unexplained)
            if connections:
                self._connections.set_idle(job.name, _idle(connections, count, sent))
        if not same_mismatches(record.mismatches, found):
            text = "job %r sends other bytes than its profile implies between %d pairs"
            log.info(text, job.name, len(found), extra={"job": job.name})
            await self._registry.amend(
                record, lambda now: replace(now, mismatches=found) if now.job == job else now
            )
        self._checked[record.nonce] = checked

    async def _count(
        self, record: JobRecord, derived: NicBytes, connections: JobConnections | None
    ) -> Count | None:
        """Returns None if the job stood still, or if its rules, and so its counters, changed."""
        name, signals = record.job.name, self._signals
        routes, period_s = signals.installed_routes(name), signals.period_s(name)
        if not (self._counts and period_s) or routes is None:
            return None
        by_pair = connections.by_pair if connections else {}
        nics = () if signals.reports_all(name) else self._own_nics(record.job, derived)
        count = await self._counts.take(derived, by_pair, nics, period_s)
        is_steady = signals.installed_routes(name) is routes and signals.period_s(name)
        has_sent = any(count.pairs.values()) or count.unexplained or not derived
        return count if is_steady and has_sent else None

    def _own_nics(self, job: Job, derived: NicBytes) -> set[str]:
        """The NICs that it is thought to use, and the others of servers that it has to itself."""
        fabric = self._fabric
        others = (r.job.hosts for r in self._registry.records.values() if r.job.name != job.name)
        shared = {fabric.hosts[h].server for h in chain(*others) if h in fabric.hosts}
        servers = (
            {fabric.hosts[host].server for host in job.hosts} - shared
        ) & fabric.servers.keys()
        return {*job.hosts, *chain(*derived), *(n for s in servers for n in fabric.servers[s].nics)}


def _is_checkable(record: JobRecord) -> bool:
    is_assumed = record.job.profile.backend == "nccl" and record.source != "declared"
    return record.has_agents and (record.reports_connections or is_assumed)


def _derived(fabric: Fabric, job: Job) -> tuple[NicBytes, set[tuple[str, str]]]:
    """The bytes of a mean iteration, and the pairs whose occasional phases would spoil a count."""
    derived = {flow[1:]: size for flow, size in job_flows(fabric, job).items()}
    rare = tuple(each.phase for each in occurrences(job.profile.phases) if each.every > 1)
    at_once = job_flows(fabric, replace(job, profile=replace(job.profile, phases=rare)))
    return derived, {flow[1:] for flow, size in at_once.items() if size > derived[flow[1:]]}


def _idle(connections: JobConnections, count: Count, sent: NicBytes) -> Collection[FiveTuple]:
    """Bootstrap connections, unused trees, and those that only acknowledge."""
    idle: list[FiveTuple] = []
    for pair, both in connections.by_pair.items():
        sizes: Mapping[FiveTuple, float] = {c: count.connections.get(c, 0.0) for c in chain(*both)}
        if pair not in sent:
            idle += sizes
        elif most := max(sizes.values()):
            idle += (each for each, size in sizes.items() if size < _IDLE_SHARE * most)
        else:
            idle += both.idle  # One pin for the whole pair hides its connections' bytes.
    return idle


def _describe(found: tuple[Mismatch, ...]) -> str:
    named = [
        f"{src} to {dst}, {format_bytes(observed)} an iteration and not {format_bytes(derived)}"
        for src, dst, derived, observed, _ in found[:_MISMATCHES_NAMED]
    ]
    if more := len(found) - len(named):
        named.append(f"and {more:,} more")
    return (
        "does not send what its profile implies, so it is routed for what was observed: "
        + "; ".join(named)
    )
