"""Agents coming and going, and the end of a job, with a clock that the tests turn."""

import time
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import AgentSessions, Hello, MismatchError
from hocket.controller.store.base import StoreError
from hocket.controller.store.records import StoredRecords
from support.jobs import ring

EXPIRE_AFTER_S, LEASE_S = 100, 1000


class Jobs:
    def __init__(self):
        self.store, self.sessions, self.leases = AsyncMock(), AgentSessions(), {}
        self.registry = JobRegistry(
            StoredRecords(self.store, {}), lambda name, _, now: self.sessions.on_change(name, now)
        )
        self.lifecycle = JobLifecycle(
            self.registry, self.sessions, lambda: self.leases, EXPIRE_AFTER_S, BackgroundErrors()
        )

    def attached(self, rank, notify=print, ranks=2):
        return self.lifecycle.attached(hello(rank, ranks), notify)

    async def put(self, **fields):
        await self.registry.change("gpt", lambda _: JobRecord(ring("gpt", "h0 h1"), **fields))

    async def lives_at(self, after_s):
        await self.lifecycle.end_silent_jobs(time.monotonic() + after_s)
        return "gpt" in self.registry.records


def hello(rank, ranks=2):
    return Hello("gpt", rank, ranks, f"h{rank}", "address", False)


@pytest.fixture
def jobs():
    return Jobs()


async def test_agents_register_a_job_locate_it_and_end_it_with_the_last_goodbye(jobs):
    async with jobs.attached(1) as (_, session):
        assert jobs.registry.get("gpt").job.hosts == ()
        async with jobs.attached(0):
            assert jobs.registry.get("gpt").job.hosts == ("h0", "h1")
            await jobs.lifecycle.say_goodbye(hello(0), session)
        assert jobs.sessions.connected("gpt") == 1
        await jobs.lifecycle.say_goodbye(hello(1), session)
    assert (jobs.registry.records, jobs.sessions.by_job) == ({}, {})


async def test_a_submitted_job_outlives_its_ranks_goodbyes(jobs):
    await jobs.put(submission="digest")
    for rank in (0, 1):
        async with jobs.attached(rank) as (_, session):
            await jobs.lifecycle.say_goodbye(hello(rank), session)
    assert "gpt" in jobs.registry.records


async def test_a_rank_that_reconnects_is_not_dropped_when_its_old_stream_ends(jobs):
    told = []
    old = jobs.attached(0, lambda: told.append("old"))
    await old.__aenter__()
    async with jobs.attached(0, lambda: told.append("new")):
        await old.__aexit__(None, None, None)
        jobs.sessions.notify("gpt")
    assert told == ["new"]


async def test_other_ranks_are_an_elastic_restart_only_once_the_old_ones_have_gone(jobs):
    async with jobs.attached(0) as (_, first):
        with pytest.raises(MismatchError, match="has 2 ranks, not 3"):
            await jobs.attached(1, ranks=3).__aenter__()
    async with jobs.attached(0, ranks=3) as (_, second):
        assert (first.ranks, second.ranks) == (2, 3)


async def test_hosts_that_could_not_be_stored_are_stored_at_the_next_hello(jobs):
    async with jobs.attached(0):
        jobs.store.write.side_effect = StoreError("the disk is full")
        with pytest.raises(StoreError):
            await jobs.attached(1).__aenter__()
        jobs.store.write.side_effect = None
        async with jobs.attached(1):
            assert jobs.registry.get("gpt").job.hosts == ("h0", "h1")


async def test_a_job_given_other_gpus_gets_a_new_session_and_its_agents_are_told(jobs):
    told = []
    async with jobs.attached(0, lambda: told.append(0)):
        await jobs.registry.change("gpt", lambda now: replace(now, has_agents=False))
        assert (jobs.sessions.by_job, told) == ({}, [0])


async def test_a_job_expires_only_after_its_last_agent_has_been_gone_long_enough(jobs):
    async with jobs.attached(0):
        assert await jobs.lives_at(10 * EXPIRE_AFTER_S)
    assert await jobs.lives_at(0.9 * EXPIRE_AFTER_S)
    assert not await jobs.lives_at(1.1 * EXPIRE_AFTER_S)


async def test_a_job_that_never_had_an_agent_never_expires(jobs):
    await jobs.put(submission="digest")
    assert await jobs.lives_at(0)
    assert await jobs.lives_at(1e9)


async def test_a_scheduled_job_answers_to_its_lease_alone(jobs):
    await jobs.put(scheduled=True)
    jobs.leases["gpt"] = LEASE_S
    async with jobs.attached(0):
        pass
    assert await jobs.lives_at(2 * EXPIRE_AFTER_S)
    with jobs.lifecycle.present("gpt"):
        assert await jobs.lives_at(10 * LEASE_S)
    assert await jobs.lives_at(0.9 * LEASE_S)
    assert not await jobs.lives_at(1.1 * LEASE_S)


async def test_a_lease_counts_from_the_grant_and_not_from_the_wait_for_it(jobs):
    await jobs.put(scheduled=True, has_agents=True)
    assert await jobs.lives_at(0)
    assert await jobs.lives_at(10 * LEASE_S)
    jobs.leases["gpt"] = LEASE_S
    assert await jobs.lives_at(10 * LEASE_S)
    assert not await jobs.lives_at(11.1 * LEASE_S)
