"""The planner under damage, renamed hosts, a stepped clock and a placement that takes long."""

import asyncio
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import pytest

from hocket.agent import Agent, GrantWatcher
from hocket.controller.jobs.grants import clock
from hocket.controller.jobs.grants.stored import load_ledger
from hocket.controller.jobs.registry import JobRegistry
from hocket.controller.store.base import LaterVersionError
from hocket.controller.store.records import StoredRecords
from hocket.controller.store.sqlite import SqliteStore
from hocket.controller.workers import WorkerPool
from hocket.emulation.waiting import wait_for
from hocket.planning.cluster.document import VERSION
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.placing import choose_hosts
from hocket.proto.v1 import planner_pb2 as pb
from hocket.proto.v1.controller_pb2 import FinishJobRequest, SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.cluster import cluster_file, grant_of, job_request, listing
from support.daemons import LocalDaemon, refused
from support.lab import leaf_spine

RING = {"phases": [{"collective": {"kind": "COLLECTIVE_KIND_ALL_REDUCE", "size_bytes": 1e6}}]}
SHARE = pb.AcquireSharesRequest(
    needs=[{"name": "share", "compute": 0.5, "memory_bytes": 1e9, "lease_seconds": 600}]
)
SHARE_KEY = "cluster/shares/h0/share"
ROOM_LEFT = 3


def local(folder, **flags):
    cluster = cluster_file(folder, ("h[0-7]", "A100-40", 2), rescale="60s")
    return LocalDaemon(folder, leaf_spine(4, 2, 2), cluster=cluster, **flags)


def records(folder):
    with closing(sqlite3.connect(folder / "hocket.db")) as database:
        return dict(database.execute("SELECT key, CAST(value AS BLOB) FROM state"))


def put(folder, key, value):
    with closing(sqlite3.connect(folder / "hocket.db")) as database, database:
        database.execute("REPLACE INTO state VALUES (?, ?)", (key, value))


def fill(daemon, folder):
    """Store a record of every kind, and return the hosts that are then taken."""
    assert daemon.call("AcquireShares", SHARE).shares[0].host == "h0"
    daemon.call("SubmitJob", SubmitJobRequest(name="plain", hosts=["h1", "h2"], profile=RING))
    grant = daemon.call("ScheduleJob", job_request("job", 1000, 5000, {4: 1})).grant
    daemon.call("Drain", DrainRequest(target=list(daemon.pipeline.fabric.switches)[-1:]))
    wait_for(lambda: {"routes/plain", "links"} <= records(folder).keys(), "routes and links")
    return {"h0", "h1", "h2", *grant.hosts}


def take_the_rest(daemon):
    request = job_request("rest", 1000, None, {2 * nodes: nodes for nodes in range(1, 9)})
    return set(daemon.call("ScheduleJob", request).grant.hosts)


@pytest.fixture(scope="module")
def full_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    with local(folder) as daemon:
        taken = fill(daemon, folder)
    return (folder / "hocket.db").read_bytes(), taken


@pytest.fixture
def taken(tmp_path, full_store):
    (tmp_path / "hocket.db").write_bytes(full_store[0])
    return full_store[1]


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("jobs/plain", b"\xff\x00"),
        ("jobs/job", '{"hosts": ['),
        ("cluster/ledger", "[]"),
        ("cluster/specs/job", '{"steps": 1}'),
        ("cluster/allocations/job", '{"hosts": 1}'),
        (SHARE_KEY, "null"),
        ("drains", "{7"),
    ],
)
def test_a_damaged_record_is_kept_and_named_and_books_no_gpu_twice(tmp_path, taken, key, damage):
    put(tmp_path, key, damage)
    text = records(tmp_path)[key]
    with local(tmp_path) as daemon:
        assert any(key in alarm for alarm in daemon.state().alarms)
        names = {job.name for job in daemon.state().jobs}
        assert names == {"plain", "job"} - {key.removeprefix("jobs/")}
        assert records(tmp_path)[key] == text
        rest = take_the_rest(daemon)
        assert (len(rest), rest & taken) == (ROOM_LEFT, set())
        assert text in records(tmp_path).values()

        for job in ("plain", "job", "rest"):
            daemon.call("FinishJob", FinishJobRequest(job=job))
        daemon.call("ReleaseShares", pb.ShareNames(names=["share"]))
        assert listing(daemon).pools[0].idle_hosts == 8
        assert key == "drains" or not any(key in alarm for alarm in daemon.state().alarms)


@pytest.mark.parametrize("key", ["routes/plain", "links", "addresses"])
def test_what_can_be_worked_out_again_is(tmp_path, taken, key):
    before = records(tmp_path)[key]
    put(tmp_path, key, '{"flows": 7, "unused": 7}')
    with local(tmp_path) as daemon:
        wait_for(lambda: len(records(tmp_path)[key]) == len(before), "the record to be made again")
        assert len(daemon.state().jobs) == 2


def old_shares(stored):
    share = {"name": "share", "compute": 0.5, "memory": 1e9, "lease": 600.0, "kinds": []}
    share |= {"workload": None, "workflow": None, "host": "h0", "index": 0, "kind": "A100-40"}
    share |= {"gpu_memory": 40e9, "expires_at": json.loads(stored[SHARE_KEY])["expires_at"]}
    return {"version": 1, "grants": [share]}


def old_ledger(stored, version):
    """The ledger of `fill` as an older version wrote it. Before version 3, sizes counted nodes."""
    now = json.loads(stored["cluster/ledger"])["scheduler"]["now"]
    hosts = json.loads(stored["cluster/allocations/job"])["hosts"]
    size = ["2 A100-40", 4 if version == 3 else 2, 1]
    job = {"name": "job", "steps": 1050.0, "sizes": [size], "deadline": now + 5000, "size": size}
    job |= {"steps_left": 1050.0, "working_from": now + 60, "first_start_pauses": True}
    scheduler = {"version": 1, "capacity": {size[0]: 5 * size[1] // 2}, "rescale_seconds": 60.0}
    scheduler |= {"now": now, "review_due": False, "jobs": [job], "arrivals": []}
    scheduler["itineraries"] = [["job", [[now, now + 1110, size]]]]
    ledger = {"version": version, "scheduler": scheduler, "steps_done": {}, "generation": 1}
    ledger["holdings"] = {"job": [size, hosts, 1, None]}
    own = {1: {"shares": old_shares(stored)}, 2: {}, 3: {"sizes": {"job": [size]}}}
    return json.dumps(ledger | own[version])


def test_a_ledger_of_a_later_version_is_refused():
    stored = StoredRecords(None, {"cluster/ledger": json.dumps({"version": VERSION + 1})})
    with pytest.raises(LaterVersionError):
        load_ledger(stored, Inventory())


def test_a_placement_writes_only_its_own_job(tmp_path, taken):
    spy = patch.object(SqliteStore, "write", autospec=True, side_effect=SqliteStore.write)
    with local(tmp_path) as daemon, spy as write:
        take_the_rest(daemon)
    (placement,) = (
        c.args[1] for c in write.call_args_list if "cluster/allocations/rest" in c.args[1]
    )
    assert placement.keys() == {"cluster/allocations/rest", "jobs/rest"}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_older_ledger_is_split_into_records_and_a_share_renews_alone(tmp_path, taken, version):
    stored = records(tmp_path)
    put(tmp_path, "cluster/ledger", old_ledger(stored, version))
    put(tmp_path, SHARE_KEY, json.dumps(old_shares(stored)))
    variant = {"gpu_type": "A100-40", "gpus_per_host": 2, "steps_per_second": 1, "plan": ""}
    variant |= {"profile": {"phases": []}, "widths": [1] * 4}
    spec = {"steps": 1000, "lease_seconds": 600, "variants": [variant]}
    put(tmp_path, "cluster/specs/job", json.dumps(spec))
    moved = ["cluster/allocations/job", *[SHARE_KEY] * (version == 1)]
    with closing(sqlite3.connect(tmp_path / "hocket.db")) as database, database:
        database.executemany("DELETE FROM state WHERE key = ?", zip(moved))
    with local(tmp_path) as daemon:
        assert not take_the_rest(daemon) & taken
        assert all(records(tmp_path)[key] == stored[key] for key in moved)
        assert grant_of(daemon, "job").promised
        with (
            patch.object(
                SqliteStore, "write", autospec=True, side_effect=SqliteStore.write
            ) as write,
            patch.object(JobRegistry, "exclusively", side_effect=AssertionError),
        ):
            daemon.call("RenewShares", pb.ShareNames(names=["share"]))
            daemon.call("AcquireShares", SHARE)
        written = [key for call in write.call_args_list for key in call.args[1]]
        assert [key for key in written if key.startswith("cluster/")] == [SHARE_KEY] * 2


def test_renamed_hosts_keep_their_jobs_and_shares(tmp_path, taken):
    daemon = local(tmp_path)
    for file in (daemon.fabric_path, daemon.flags["cluster"]):
        text = file.read_text()
        for old in ("h[", *(f"h{index}" for index in range(8))):
            text = text.replace(f'"{old}', f'"gpu-{old}')
        file.write_text(text)
    for _ in range(2):
        with daemon:
            grant = grant_of(daemon, "job")
            assert (grant.state, grant.generation) == (pb.Grant.STATE_RUNNING, 1)
            held = {*grant.hosts, *daemon.job("plain").hosts, listing(daemon).shares[0].host}
            assert held == {f"gpu-{host}" for host in taken}
            rest = take_the_rest(daemon)
            assert (len(rest), rest & held) == (ROOM_LEFT, set())


def test_a_read_only_store_is_an_alarm_from_the_start(tmp_path, taken, caplog):
    with (tmp_path / "hocket.db").open("r+b") as file:
        file.seek(18)  # SQLite opens a file of a later write version read-only, even for root.
        file.write(b"\x03")
    with local(tmp_path) as daemon:
        assert any("readonly" in alarm for alarm in daemon.state().alarms)
        assert "the store takes no writes" in caplog.text
        assert grant_of(daemon, "job").state == pb.Grant.STATE_RUNNING


def test_a_stepped_clock_keeps_a_promise_and_a_long_outage_breaks_it_aloud(tmp_path, taken):
    def days_ahead(days):
        return patch.object(
            clock, "time", wraps=time, **{"time": lambda: time.time() + days * 86_400}
        )

    with local(tmp_path) as daemon:
        deadline = grant_of(daemon, "job").deadline
        with days_ahead(1):
            wait_for(lambda: grant_of(daemon, "job").deadline != deadline, "the step to be seen")
            grant = grant_of(daemon, "job")
            assert (grant.promised, len(listing(daemon).shares)) == (True, 1)
            assert grant.deadline - deadline == pytest.approx(86_400, abs=1)
    with days_ahead(3), local(tmp_path) as daemon:
        wait_for(lambda: "no longer promised" in str(daemon.state().alarms), "an alarm")


def test_a_watched_job_outlives_its_agent(tmp_path):
    with local(tmp_path, expire_after=1) as daemon:
        hosts = {}
        for name in ("watched", "silent"):
            request = job_request(name, 1000, None, {1: 1}, lease_seconds=2)
            hosts[name] = daemon.call("ScheduleJob", request).grant.hosts[0]
            if name == "watched":
                watcher = GrantWatcher(name, daemon.address)
                with Agent(job=name, address=hosts[name], controller=daemon.address):
                    wait_for(lambda: daemon.job("watched").agents_connected, "the agent")
        with watcher:
            wait_for(lambda: len(daemon.state().jobs) < 2, "the silent job's lease to end")
            assert [job.name for job in daemon.state().jobs] == ["watched"]


def test_nothing_waits_for_a_slow_placement_and_its_hosts_are_checked_again(tmp_path):
    call, begun, may_end = WorkerPool.call, threading.Event(), threading.Event()

    async def slow_call(pool, function, *arguments):
        result = await call(pool, function, *arguments)
        if function is choose_hosts and arguments[0].job == "slow":
            begun.set()
            await asyncio.to_thread(may_end.wait, 60)
        return result

    with patch.object(WorkerPool, "call", slow_call), local(tmp_path) as daemon:
        daemon.call("SubmitJob", SubmitJobRequest(name="old", hosts=["h7"]))
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(daemon.call, "ScheduleJob", job_request("slow", 10, None, {10: 1}))
            assert begun.wait(60)
            daemon.call("FinishJob", FinishJobRequest(job="old"))
            daemon.call("SubmitJob", SubmitJobRequest(name="plain", hosts=["h0"]))
            quick = daemon.call("ScheduleJob", job_request("quick", 10, None, {4: 1})).grant
            with refused("RESOURCE_EXHAUSTED"):  # The rest are kept for the slow one.
                daemon.call("SubmitJob", SubmitJobRequest(name="more", ranks=1))
            assert not slow.done()
            may_end.set()
            assert len({"h0", *quick.hosts, *slow.result().grant.hosts}) == 8
