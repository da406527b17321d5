"""Running a trace through a policy. The replay keeps its own account of every job's progress."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from hocket.planning.scheduling.elasticflow import ElasticFlow
from hocket.planning.scheduling.jobs import (
    RESCALE_S,
    TOLERANCE_S,
    Capacity,
    Progress,
    Request,
    Size,
    fitting,
)
from hocket.planning.scheduling.ordered import InOrder
from hocket.planning.scheduling.scheduler import Scheduler


class Submission(NamedTuple):
    time: float
    request: Request


class Policy(Protocol):
    def submit(self, request: Request, now: float, standby: bool = False) -> bool: ...
    def is_promised(self, name: str) -> bool: ...
    def finish(self, name: str, now: float) -> None: ...
    def allocate(self, now: float) -> dict[str, Size]: ...
    def next_change(self) -> float: ...


MakePolicy = Callable[[Capacity, float], Policy]

POLICIES: dict[str, MakePolicy] = {
    "deadline": Scheduler,
    "elasticflow": ElasticFlow,
    "edf": partial(InOrder, by_deadline=True),
    "edf-greedy": partial(InOrder, by_deadline=True, greedy=True),
    "fifo": partial(InOrder, by_deadline=False),
}


@dataclass
class Outcome:
    request: Request
    promised_on_arrival: bool = False
    promised: bool = False
    """Whether the job ever held a promise, even one that was then taken back."""
    finished: float | None = None
    rescales: int = 0
    gpu_seconds: float = 0.0

    @property
    def met(self) -> bool:
        deadline, finished = self.request.deadline, self.finished
        return deadline is not None and finished is not None and finished <= deadline + TOLERANCE_S


def replay(
    trace: Sequence[Submission],
    capacity: Capacity,
    make: MakePolicy,
    rescale_s: float = RESCALE_S,
    standby: bool = True,
) -> list[Outcome]:
    """Each job's outcome, in order of arrival.

    Under every policy, a job is withdrawn once no size could meet its deadline. With `standby`, one
    that is refused a promise stays until then, in the hope of spare GPUs.
    """
    policy = make(capacity, rescale_s)
    coming = deque(sorted(trace, key=lambda submission: submission.time))
    outcomes: dict[str, Outcome] = {}
    jobs: dict[str, Progress] = {}
    given: dict[str, Size] = {}
    before = now = coming[0].time if coming else math.inf
    while now < math.inf:
        for name, size in given.items():
            jobs[name].advance(now)
            outcomes[name].gpu_seconds += size.gpus * (now - before)
            if jobs[name].finish_on(size, now, rescale_s) <= now + TOLERANCE_S:
                outcomes[name].finished = now
                del jobs[name]
                policy.finish(name, now)
        for name in [name for name, job in jobs.items() if _is_lost(job, capacity, now, rescale_s)]:
            del jobs[name]
            policy.finish(name, now)
        arrived = []
        while coming and coming[0].time <= now:
            request = coming.popleft().request
            outcomes[request.name] = outcome = Outcome(request)
            if not _is_lost(job := Progress(request, request.steps), capacity, now, rescale_s):
                jobs[request.name] = job
                outcome.promised = policy.submit(request, now, standby)
                arrived.append(outcome)

        stopped, given = given.keys() & jobs.keys(), policy.allocate(now)
        for name in filter(policy.is_promised, jobs):
            outcomes[name].promised = True
        for outcome in arrived:
            outcome.promised_on_arrival = outcome.promised
        for name in stopped - given.keys():
            jobs[name].switch(None, now, rescale_s)
        used: Counter[str] = Counter()
        events = [policy.next_change(), coming[0].time if coming else math.inf]
        for name, size in given.items():
            job = jobs[name]
            outcomes[name].rescales += size != job.size and job.working_from is not None
            job.switch(size, now, rescale_s)
            used[size.gpu_type] += size.gpus
            events.append(job.finish_on(size, now, rescale_s))
        assert used <= Counter(capacity), f"the policy gave out {used} at {now}"
        before, now = now, min(events)
    return list(outcomes.values())


def _is_lost(job: Progress, capacity: Capacity, now: float, rescale_s: float) -> bool:
    sizes = fitting(job.request.sizes, capacity)
    return all(job.finish_on(size, now, rescale_s) > job.due + TOLERANCE_S for size in sizes)
