"""One run of the fluid model, which can be paused to change routes."""

import math
from collections.abc import Mapping

import numpy as np

from hocket.routing.fluid.events import Progress, run_events
from hocket.routing.fluid.links import Links
from hocket.routing.fluid.sharing import idle_shares
from hocket.routing.fluid.workload import Workload
from hocket.routing.kernels import Flags, Floats
from hocket.routing.plan import Slot

_LOG_LENGTH = 4096
_ENDLESS = 2**62


class FluidRun:
    """No job runs until it is started. A job's iteration stands for `dilation` real ones."""

    def __init__(
        self, workload: Workload, links: Links, seed: int, dilation: Floats | float = 1.0
    ) -> None:
        self.workload, self.links, self.shares = workload, links, idle_shares(links)
        self.now_s = 0.0
        program = workload.program
        jobs, stages, batches = len(program.jitter), len(program.job), len(workload.job_of_batch)
        self.state = Progress(
            next_stage=program.first_stage[1:].copy(),
            awaited=np.zeros(jobs, np.int64),
            outstanding=np.zeros(jobs, np.int64),
            iterations_left=np.full(jobs, _ENDLESS),
            wake_s=np.full(jobs, math.inf),
            busy_until_s=np.zeros(jobs),
            dilation=np.ones(jobs) * dilation,
            period_s=np.zeros(jobs),
            offset_s=np.zeros(jobs),
            slot=np.full(jobs, math.nan),
            rng=np.random.SeedSequence(seed % 2**64)
            .generate_state(jobs, np.uint64)
            .astype(np.uint64),
            began_s=np.zeros(stages),
            ended_s=np.zeros(stages),
            stage_of_batch=np.zeros(batches, np.int64),
            pending=np.zeros(batches, np.int64),
            logged_job=np.empty(_LOG_LENGTH + jobs, np.int64),
            logged_s=np.empty(_LOG_LENGTH + jobs),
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

    @property
    def updates(self) -> int:
        return int(self.shares.updates[0])

    def reroute(self, links: Links) -> None:
        """Go on over other links. Neither these nor the old ones may be lumped."""
        self.links, old = links, self.shares
        self.shares = idle_shares(links)._replace(left=old.left, updates=old.updates)

    def pace(self, pacing: Mapping[str, Slot]) -> None:
        state = self.state
        for job, name in enumerate(self.workload.names):
            slot = pacing.get(name, Slot(0.0, 0.0))
            times_s = slot.period_s * state.dilation[job], slot.offset_s * state.dilation[job]
            if times_s != (state.period_s[job], state.offset_s[job]):
                state.period_s[job], state.offset_s[job] = times_s
                state.slot[job] = math.nan

    def advance(self, until_s: float) -> None:
        """Run until then, or until a job ends or nothing can move."""
        parts, state = (self.workload.program, self.links, self.shares), self.state
        ended = self.ended.sum()
        logged = _LOG_LENGTH + 1
        while logged > _LOG_LENGTH and ended == self.ended.sum():
            self.now_s, logged = run_events(*parts, state, self.now_s, float(until_s))
            self._jobs.append(state.logged_job[:logged].copy())
            self._times.append(state.logged_s[:logged].copy())
            self.iterations += np.bincount(self._jobs[-1], minlength=len(self.iterations))

    def boundaries_s(self) -> list[Floats]:
        """For each job, when its iterations began, and when the last one ended if it has."""
        times = np.concatenate(self._times)[np.argsort(np.concatenate(self._jobs), kind="stable")]
        return np.split(times, np.cumsum(self.iterations + 1))[:-1]


def cut_off(workload: Workload, links: Links) -> Flags:
    """Which jobs have a transfer with no path."""
    stalled = workload.job_of_batch[links.batch[np.isinf(links.limit)]]
    return np.bincount(stalled, minlength=len(workload.names)) > 0
