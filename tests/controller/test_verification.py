"""The check of derived traffic, against model counters and on a clock of the test's own."""

from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.connections import ConnectionRecord
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.snapshots import Snapshots
from hocket.controller.store.records import StoredRecords
from hocket.controller.telemetry import pair_counts
from hocket.controller.telemetry.ports import Sample
from hocket.controller.telemetry.verification import Signals, Verification
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.flows import job_flows
from hocket.topology.fabric import reverse
from hocket.traffic.job import Job
from hocket.traffic.profile import Block, Checkpoint, Collective, Compute, Profile
from support.fabrics import generated
from support.stores import MemoryStore

FABRIC = generated("leaf-spine", leaves=8, spines=2, hosts_per_leaf=16, rails=2, storage_hosts=1)
NICS = [nic for server in FABRIC.servers.values() for nic in server.nics]
PHASES = Compute(1.0), Collective("all_reduce", 1e9), Block((Checkpoint(1e12),), every=100)


def nccl_job(hosts):
    return Job("gpt", tuple(hosts), Profile(len(hosts), PHASES, "nccl"))


def between_ranks(job):
    return {flow[1:]: size for flow, size in job_flows(FABRIC, job).items() if flow.dst in NICS}


class Bench:
    """It stands in for the counters, the meter and the clock. An iteration takes a second."""

    def __init__(self, monkeypatch, sent):
        self.sent, self.now, self.counted, self.most_rules, self.latest = sent, 0.0, {}, 0, {}
        self.store, self.sessions, self.has_counters = MemoryStore(), {}, True
        monkeypatch.setattr(pair_counts, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(pair_counts, "asyncio", self)

    async def sleep(self, seconds):
        self.now += seconds

    async def spend(self, requests):
        pass

    @asynccontextmanager
    async def counting(self, pairs):
        self.counted = {each: self.hosts_of(each) for each in pairs}
        rules = Counter(FABRIC.edges_of(src) for src, _ in self.counted.values())
        self.most_rules = max(self.most_rules, *rules.values(), 0)
        yield

    def hosts_of(self, each):
        is_connection = isinstance(each, FiveTuple)
        return tuple(FABRIC.host_by_address[a].name for a in each[1:3]) if is_connection else each

    async def read_pairs(self, switch):
        return {
            each: self.sent.get(each, 0) * self.now
            for each, (src, _) in self.counted.items()
            if each in self.sent and switch in FABRIC.edges_of(src)
        }

    async def poll(self, switches):
        totals = Counter()
        for each, size in self.sent.items():
            src, dst = self.hosts_of(each)
            totals.update({FABRIC.outgoing[src][0]: size, reverse(FABRIC.outgoing[dst][0]): size})
        self.latest = {c: Sample(0, totals[c] * self.now) for c in range(len(FABRIC.channels))}

    async def check(self, job, opened=None):
        """Check it under a new leader. Returns the traffic that the router is then given."""
        stored, errors = StoredRecords(self.store, self.store), BackgroundErrors()
        self.registry = registry = JobRegistry(stored, lambda *_: None)
        new = JobRecord(job, "learned", has_agents=True, reports_connections=bool(opened))
        record = await registry.change("gpt", lambda old: replace(old or new, job=job))
        sessions = {"gpt": JobSession(record.nonce, 4, None, connections={0: opened or set()})}
        self.connections = ConnectionRecord(FABRIC, registry.records, sessions, stored, errors, str)
        self.connections.on_change("gpt")
        await self.connections.take_changes()
        signals = Signals(lambda _: 1.0, lambda _: self, lambda _: bool(opened))
        counting = pair_counts.PairCounts(FABRIC, self, self) if self.has_counters else None
        checker = Verification(FABRIC, counting, registry, self.connections, signals, 10**5, errors)
        await checker.check(registry.records["gpt"])
        await self.connections.take_changes()
        self.alarms = [incident.summary for incident in checker.incidents()]
        links, reported = LinkHealth(FABRIC, None), self.connections.by_job
        self.routed = Snapshots(FABRIC, registry.records, links, (), reported, True).jobs["gpt"]
        return between_ranks(self.routed)


async def test_traffic_that_is_as_derived_changes_nothing_and_takes_one_round(monkeypatch):
    job = nccl_job(NICS)
    bench = Bench(monkeypatch, {pair: 1.05 * size for pair, size in between_ranks(job).items()})
    assert await bench.check(job) == between_ranks(job)
    assert (bench.alarms, bench.now) == ([], 5)


async def test_eight_times_the_bytes_on_the_right_pairs_is_a_mismatch_until_it_ends(monkeypatch):
    job = nccl_job(NICS[:4])
    bench = Bench(monkeypatch, {pair: 8 * size for pair, size in between_ranks(job).items()})
    assert await bench.check(job) == pytest.approx(bench.sent)
    (alarm,) = bench.alarms
    assert "h0 to h2, 6 GB an iteration and not 750 MB" in alarm
    bench.sent = between_ranks(job)
    assert await bench.check(job) == bench.sent
    assert not bench.alarms


async def test_the_real_rings_of_a_large_job_are_found_within_the_rules_of_a_round(monkeypatch):
    servers = [NICS[first : first + 2] for first in range(0, len(NICS), 2)]
    real = nccl_job([nic for server in servers[::2] + servers[1::2] for nic in server])
    bench = Bench(monkeypatch, between_ranks(real))
    assert await bench.check(nccl_job(NICS)) == pytest.approx(bench.sent)
    assert bench.most_rules == pair_counts.RULES_A_SWITCH < 16 * len(NICS)

    moved = replace(bench.registry.records["gpt"], job=real)
    await bench.registry.change("gpt", lambda _: moved)
    assert not bench.registry.records["gpt"].mismatches


async def test_a_search_that_runs_out_of_time_says_so_and_overrides_nothing(monkeypatch):
    monkeypatch.setattr(pair_counts, "LONGEST_SEARCH_S", -1)
    job = nccl_job(NICS[:6])
    bench = Bench(monkeypatch, {pair[::-1]: size for pair, size in between_ranks(job).items()})
    assert await bench.check(job) == between_ranks(job)
    assert "peers that were not found, from 6 NICs such as h0" in bench.alarms[0]


def queue_pairs(src, dst, sizes):
    addresses = FABRIC.hosts[src].address, FABRIC.hosts[dst].address
    return {
        FiveTuple(17, *addresses, 50000 + number, 4791): size for number, size in enumerate(sizes)
    }


@pytest.mark.parametrize("has_counters", [True, False])
async def test_a_job_that_uses_one_rail_of_two_is_routed_on_it(monkeypatch, has_counters):
    sizes = 750e6, 750e6, 1e6, 0
    opened = queue_pairs("h0", "h2", sizes) | queue_pairs("h2", "h0", sizes)
    bench = Bench(monkeypatch, opened)
    bench.has_counters = has_counters
    routed = await bench.check(nccl_job(NICS[:4]), set(opened))
    assert routed == pytest.approx({("h0", "h2"): 1.5e9, ("h2", "h0"): 1.5e9}, rel=0.01)
    assert "does not send what its profile implies" in bench.alarms[0]
    assert bench.routed.connections == (2 if has_counters else 4)


async def test_a_pair_with_a_queue_pair_for_data_is_routed_though_no_phase_names_it(monkeypatch):
    job = nccl_job(NICS[:8:2])
    ring = between_ranks(job)
    opened = {each for pair in (*ring, ("h0", "h4")) for each in queue_pairs(*pair, [1])}
    bench = Bench(monkeypatch, {})
    bench.has_counters = False
    for _ in range(2):  # The second check reads the first one's result from the store.
        assert await bench.check(job, opened) == pytest.approx(ring | {("h0", "h4"): 15e6})
        assert not bench.alarms
