"""One run of the fluid model, which can be paused to change routes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hocket.routing.demand import Demand
from hocket.routing.fluid.events import Program, Progress, run_events
from hocket.routing.fluid.sharing import Links, Usage, link_up
from hocket.routing.kernels import Flags, Floats, joined, new_rng, offsets
from hocket.routing.plan import Slot

_LOG_LENGTH = 4096
_ENDLESS = 2**62


class Workload:
    """Several jobs' steps, ready to run. Their pairs are numbered end to end."""

    def __init__(self, demands: Sequence[Demand]) -> None:
        self.names = [demand.job.name for demand in demands]
        self.first_pair = offsets([len(demand.src) for demand in demands])
        steps = [step for demand in demands for step in demand.steps]
        step_counts = np.array([len(demand.steps) for demand in demands], np.int64)
        counts = np.array([len(step.pairs) for step in steps], np.int64)
        job = np.repeat(np.arange(len(demands)), step_counts)
        self.pair = joined(step.pairs for step in steps) + np.repeat(self.first_pair[job], counts)
        self.program = Program(
            first_step=offsets(step_counts),
            jitter=np.array([demand.job.profile.jitter for demand in demands], np.float64),
            job=job,
            compute_s=np.array([0 if len(step.pairs) else step.seconds for step in steps], float),
            wait=np.array([step.wait for step in steps], np.bool_),
            first_transfer=offsets(counts),
            step=np.repeat(np.arange(len(steps)), counts),
            size_bytes=joined((step.size_bytes for step in steps), np.float64),
        )

    def links(self, usage: Usage, bytes_per_s: Floats) -> Links:
        return link_up(self.pair, int(self.first_pair[-1]), usage, bytes_per_s)


class Run:
    """No job runs until it is started."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self.workload = workload
        self.now_s = 0.0
        program = workload.program
        jobs, steps, transfers = len(program.jitter), len(program.job), len(program.step)
        self.state = Progress(
            next_step=program.first_step[1:].copy(),
            awaited=np.zeros(jobs, np.int64),
            outstanding=np.zeros(jobs, np.int64),
            iterations_left=np.full(jobs, _ENDLESS),
            wake_s=np.full(jobs, math.inf),
            period_s=np.zeros(jobs),
            offset_s=np.zeros(jobs),
            slot=np.full(jobs, math.nan),
            pending=np.zeros(steps, np.int64),
            began_s=np.zeros(steps),
            ended_s=np.zeros(steps),
            left=np.zeros(transfers),
            rate=np.zeros(transfers),
            finish_s=np.zeros(transfers),
            active=np.zeros(transfers, np.int64),
            logged_job=np.zeros(_LOG_LENGTH + jobs, np.int64),
            logged_s=np.zeros(_LOG_LENGTH + jobs),
            rng=new_rng(seed),
        )
        self.iterations = np.zeros(jobs, np.int64) - 1
        self._jobs = [self.state.logged_job[:0]]
        self._times = [self.state.logged_s[:0]]

    def start(self, job: int, at_s: float, iterations: int | None = None) -> None:
        self.state.wake_s[job] = at_s
        self.state.iterations_left[job] = iterations or _ENDLESS

    @property
    def ended(self) -> Flags:
        return self.state.iterations_left < 0

    def pace(self, pacing: Mapping[str, Slot]) -> None:
        state = self.state
        for job, name in enumerate(self.workload.names):
            slot = pacing.get(name, Slot(0.0, 0.0))
            if slot != Slot(state.period_s[job], state.offset_s[job]):
                state.period_s[job], state.offset_s[job] = slot.period_s, slot.offset_s
                state.slot[job] = math.nan

    def advance(self, links: Links, until_s: float) -> None:
        """Run until then, or until a job ends or nothing can move."""
        program, state = self.workload.program, self.state
        ended = self.ended.sum()
        logged = _LOG_LENGTH + 1
        while logged > _LOG_LENGTH and ended == self.ended.sum():
            self.now_s, logged = run_events(program, links, state, self.now_s, float(until_s))
            self._jobs.append(state.logged_job[:logged].copy())
            self._times.append(state.logged_s[:logged].copy())
            self.iterations += np.bincount(self._jobs[-1], minlength=len(self.iterations))

    def boundaries_s(self) -> list[Floats]:
        """For each job, when its iterations began, and when the last one ended if it has."""
        times = np.concatenate(self._times)[np.argsort(np.concatenate(self._jobs), kind="stable")]
        return np.split(times, np.cumsum(self.iterations + 1))[:-1]
