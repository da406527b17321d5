"""A daemon that stood still heard nobody, which says nothing of its jobs."""

import asyncio
import time

import pytest

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs import progress, ranks
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.tasks import running
from hocket.diagnosis import stalls, standstills
from hocket.diagnosis.positions import Call, Group, Position
from hocket.traffic.learning import ProfileLearner
from support.jobs import ring

PATIENCE_S, PAUSE_S, SWEEP_S = 0.3, 0.5, 0.01
RECORDS = {"gpt": JobRecord(ring("gpt", "h0 h2"))}


@pytest.fixture(autouse=True)
def quickened(monkeypatch):
    monkeypatch.setattr(stalls, "SHORTEST_STALL_S", PATIENCE_S)
    monkeypatch.setattr(standstills, "FIRST_STEP_S", PATIENCE_S)
    monkeypatch.setattr(progress, "_SWEEP_S", SWEEP_S)
    monkeypatch.setattr(ranks, "_REVIEW_S", SWEEP_S)
    monkeypatch.setattr(ranks, "_REST_PER_WORK", 0)
    monkeypatch.setattr(ranks, "_UNHEARD_S", PATIENCE_S)
    for module in progress, ranks:
        monkeypatch.setattr(module, "OWN_PAUSE_S", PATIENCE_S / 3)


async def kinds_raised_late(watch, hear=lambda: None):
    """Pause the loop, and check that the watch then takes its time to raise anything."""
    async with running(watch.run()), asyncio.timeout(30):
        await asyncio.sleep(3 * SWEEP_S)
        time.sleep(PAUSE_S)  # noqa: ASYNC251
        resumed_at = time.monotonic()
        while not (found := list(watch.incidents())):
            hear()
            await asyncio.sleep(SWEEP_S)
    assert time.monotonic() - resumed_at > PATIENCE_S / 3
    return [each.kind for each in found]


async def test_a_job_is_stalled_only_if_it_stays_silent_after_the_pause():
    session = JobSession("", 2, ProfileLearner(2), last_step_at=time.monotonic())
    watch = progress.JobProgress(
        RECORDS, {"gpt": session}, lambda _: None, lambda _: SWEEP_S, lambda _: None
    )
    assert await kinds_raised_late(watch) == ["job_stalled"]


async def test_a_rank_hangs_only_if_it_is_still_waited_for_after_the_pause():
    session, groups = (
        JobSession("", 2, ProfileLearner(2), lives={0: 1, 1: 1}),
        {"0": Group("", (0, 1))},
    )
    positions = Position((Call("0", 1, "all_reduce"),), entered={"0": 1}), Position()

    def hear():
        session.heard_at = dict.fromkeys(range(2), time.monotonic())

    hear()
    for rank, position in enumerate(positions):
        session.stand(rank, standstills.Standstill(time.monotonic(), position, groups))
    watch = ranks.RankWatch(RECORDS, {"gpt": session}, lambda _: False, BackgroundErrors())
    assert await kinds_raised_late(watch, hear) == ["hang"]
