"""No GPU has two holders, in any state that the daemon ever stored."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hocket.controller.jobs.grants.stored import load_ledger
from hocket.controller.jobs.registry import JobRegistry
from hocket.controller.store.base import StoreError
from hocket.controller.store.records import StoredRecords
from hocket.controller.store.sqlite import SqliteStore
from hocket.proto.v1 import planner_pb2 as pb
from hocket.proto.v1.controller_pb2 import FinishJobRequest, SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.cluster import cluster_file, job_request, listing
from support.daemons import LocalDaemon
from support.lab import leaf_spine

HOSTS = [f"h{index}" for index in range(12)]
CLIENTS, CALLS, LIVES = 4, 15, 3


def random_call(draw, grants):
    name, host = f"job{draw.randrange(12)}", draw.choice(HOSTS)
    grant = draw.choice(grants or [pb.Grant()])
    rates = {gpus: gpus**0.9 for gpus in draw.sample([1, 2, 4, 6], 2)}
    within_s, kind = draw.choice([None, 1, 3, 20]), draw.choice(["A100-40", "V100-16"])
    job = job_request(name, draw.uniform(1, 8), within_s, rates, kind, standby=draw.random() < 0.5)
    need = {"name": name, "compute": 0.6, "memory_bytes": 9e9, "lease_seconds": draw.random()}
    stop = pb.ProgressReport(job=grant.job, generation=grant.generation, released=True)
    return draw.choice(
        [
            *[("ScheduleJob", job)] * 4,
            ("SubmitJob", SubmitJobRequest(name=name, ranks=draw.randint(1, 3))),
            ("SubmitJob", SubmitJobRequest(name=f"named-{host}", hosts=[host])),
            ("FinishJob", FinishJobRequest(job=name)),
            ("FinishJob", FinishJobRequest(job=f"named-{host}")),
            ("ReportProgress", stop),
            ("AcquireShares", pb.AcquireSharesRequest(needs=[need])),
            (draw.choice(["Drain", "Undrain"]), DrainRequest(target=[draw.choice(HOSTS[:3])])),
        ]
    )


def check(stored, inventory):
    stored = StoredRecords(None, stored)
    ledger, records = load_ledger(stored, inventory), JobRegistry(stored, None).records
    assert not stored.damaged
    holders = Counter(host for held in ledger.allocations.values() for host in set(held.hosts))
    holders.update({share.gpu.host for share in ledger.shares.values()})
    holders.update({host for r in records.values() if not r.scheduled for host in r.job.hosts})
    assert max(holders.values(), default=0) <= 1, holders
    gpus = Counter((share.gpu.host, share.gpu.index) for share in ledger.shares.values())
    assert max(gpus.values(), default=0) <= 1  # Each takes over half of one.
    for name, record in records.items():
        if record.scheduled:
            held = ledger.allocations.get(name)
            assert record.job.hosts == (held.hosts if held else ())
            assert all(n <= 2 for n in Counter(record.job.hosts).values())
    return ledger


@pytest.mark.parametrize("seed", range(3))
def test_under_concurrent_calls_failed_writes_and_restarts(tmp_path, monkeypatch, seed):
    history, write, faults = [{}], SqliteStore.write, random.Random(seed)

    async def recorded_write(store, changes):
        if faults.random() < 0.03:
            raise StoreError("the disk hiccuped")
        await write(store, changes)
        history.append({k: v for k, v in (history[-1] | changes).items() if v is not None})

    def client(draw):
        for _ in range(CALLS):
            try:
                daemon.call(*random_call(draw, listing(daemon).grants))
            except grpc.RpcError as error:
                if error.code() in (grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL):
                    raise

    monkeypatch.setattr(SqliteStore, "write", recorded_write)
    groups = ("h[0-5]", "A100-40", 2), ("h[6-10]", "V100-16", 2)
    cluster = cluster_file(tmp_path, *groups, rescale="0.1s")
    daemon = LocalDaemon(tmp_path, leaf_spine(3, 2, 4), cluster=cluster, policy="ecmp")
    for life in range(LIVES):
        with daemon, ThreadPoolExecutor(CLIENTS) as pool:
            inventory = daemon.pipeline.config.cluster
            draws = (random.Random(f"{seed} {life} {index}") for index in range(CLIENTS))
            list(pool.map(client, draws))
            assert all("hiccuped" in each for each in daemon.pipeline.errors.current.values())

    ledgers = [check(stored, inventory) for stored in history]
    generations = [ledger.generation for ledger in ledgers]
    assert generations == sorted(generations)
    assert generations[-1] >= 5
