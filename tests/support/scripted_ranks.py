"""Ranks that seem to report to a daemon, in any number, for its real detectors to judge."""

import time

from hocket.agent.rank.batches import batch_of
from hocket.controller.jobs.sessions import JobSession
from hocket.diagnosis.positions import Call, Group, Position
from hocket.diagnosis.standstills import Standstill
from hocket.traffic.learning import ProfileLearner
from support.steps import records_of, step

STACK = ("train.py:88 in next_batch", "train.py:140 in main")
# They are heard from in the future, so that they need not go on reporting.
_LATER_S = 3600


def report_steps(daemon, job, compute_s_of):
    """Connect every rank of a submitted job, with steps in which it computes for this long."""
    record = daemon.pipeline.registry.records[job]
    ranks, later = range(record.job.profile.ranks), time.monotonic() + _LATER_S
    session = JobSession(record.nonce, len(ranks), ProfileLearner(len(ranks)), last_step_at=later)
    period_s, made = 0.1 + max(map(compute_s_of, ranks)), {}
    for rank in ranks:
        if (own_s := compute_s_of(rank)) not in made:
            work = [own_s, ("all_reduce", 1e5, ranks)]
            steps = [step(number, work, waited_s=period_s - own_s) for number in range(1, 25)]
            made[own_s] = records_of(batch_of(steps, 1), len(ranks))
        session.steps.add(rank, made[own_s])
        session.connected[rank], session.lives[rank] = (lambda: None), 1
        session.heard_at[rank] = session.active_at = later
    daemon.in_loop(daemon.pipeline.sessions.by_job.update, {job: session})
    return session


def hang(daemon, session, culprit):
    """Have every other rank wait in a collective that this one never enters."""
    groups, since = {"0": Group("the job", tuple(range(session.ranks)))}, time.monotonic() - 60
    waiting = Position((Call("0", 18, "all_reduce"),), entered={"0": 18})
    stopped = Position(entered={"0": 17}, stack=STACK)
    standstills = {
        rank: Standstill(since, stopped if rank == culprit else waiting, groups)
        for rank in range(session.ranks)
    }
    daemon.in_loop(session.standstills.update, standstills)
