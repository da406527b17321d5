from dataclasses import replace
from functools import partial

import pytest

from hocket.agent import Agent
from hocket.controller.jobs import remembered
from hocket.controller.jobs.registry import JobRecord, JobRegistry, UnknownJobError
from hocket.controller.store.records import StoredRecords
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest, JobState
from hocket.simulation.document import load_scenario
from hocket.traffic.profile import Compute, Profile
from support.commands import hocket
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring, ring_request
from support.stores import MemoryStore

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def registry_on(store):
    return JobRegistry(StoredRecords(store, store), lambda *_: None)


async def run_and_end(registry, *jobs):
    for job in jobs:
        await registry.change(job.name, lambda _, job=job: JobRecord(job, "learned"))
        await registry.change(job.name, lambda _: None)


async def test_each_size_of_a_name_is_remembered_and_the_oldest_is_forgotten(monkeypatch):
    monkeypatch.setattr(remembered, "MAX_PROFILES", 3)
    store, two, three = MemoryStore(), ring("a", "h0 h1"), ring("a", "h0 h1 h2")
    await run_and_end(registry_on(store), ring("old", "h0 h1"), three, two)
    await run_and_end(registry_on(store), ring("new", "h0 h1"))
    registry = registry_on(store)
    assert registry.remembered.names() == {"a", "new"}
    assert len(store) == 3
    assert registry.profile_of("a", None) == two.profile
    assert registry.profile_of("a", 3) == three.profile
    with pytest.raises(UnknownJobError, match="no profile of 4 ranks"):
        registry.profile_of("a", 4)


async def test_sizes_are_bounded_and_a_damaged_profile_is_not_used(monkeypatch):
    store, small = MemoryStore(), ring("a", "h0 h1")
    await run_and_end(registry := registry_on(store), small)
    size = len(store["profiles/2/a"])
    monkeypatch.setattr(remembered, "MAX_PROFILE_BYTES", 2 * size)
    monkeypatch.setattr(remembered, "MAX_TOTAL_BYTES", 2 * size)
    await run_and_end(registry, replace(small, profile=Profile(2, (Compute(1.0),) * 100)))
    assert not store
    await run_and_end(registry, *(ring(name, "h0 h1") for name in "abc"))
    assert registry.remembered.names() == {"b", "c"}
    store["profiles/2/b"] = store["profiles/2/b"].replace("all_reduce", "all_red")
    store["profiles/2/c"] = "{"
    assert not any(registry_on(store).remembered.recall(name, 2) for name in "bc")


def test_a_profile_is_exported_after_its_job_and_routes_the_next_run_until_that_differs(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h1 h3"))
        daemon.call("FinishJob", FinishJobRequest(job="gpt"))
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        at = "--controller", daemon.address
        assert hocket("job", "profile", "gpt", "-o", tmp_path / "gpt.yaml", *at).returncode == 0
        assert "did you mean 'gpt'" in hocket("job", "profile", "gptt", *at).stderr
        agent = partial(Agent, job="gpt", ranks=2, controller=daemon.address)
        with agent(rank=0, address="h0") as first, agent(rank=1, address="h2") as second:
            wait_for(lambda: any(job.flows for job in daemon.state().jobs), "routes", 120)
            assert daemon.job("gpt").profile_source == JobState.PROFILE_SOURCE_REMEMBERED

            def is_learned():
                for each in (first, second):
                    with each.iteration(), each.phase("all_gather", 7e4):
                        pass
                return daemon.job("gpt").profile_source == JobState.PROFILE_SOURCE_LEARNED

            wait_for(is_learned, "its own profile", 120)
            assert (
                sum(each.collective.size_bytes for each in daemon.job("gpt").profile.phases) == 7e4
            )
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(
        "fabric: fabric.json\njobs: [{name: a, hosts: [h0, h2], profile: gpt.yaml}]"
    )
    assert load_scenario(scenario).jobs[0].profile == ring("gpt", "h1 h3").profile
