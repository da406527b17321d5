"""A stand-in for an elastic job and its launcher: it runs wherever its grant says."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hocket.agent.grants import GrantWatcher
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import Network
from hocket.emulation.workloads.worker import Worker
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

_POLL_S = 0.02


@dataclass
class Attempt:
    """The steps that a job made on one set of hosts."""

    hosts: tuple[str, ...]
    steps: int = 0
    marks: list[float] = field(default_factory=list)
    """When each step began, on the monotonic clock, and then when the last one ended."""


class ElasticWorker:
    """A worker that checkpoints when told to, and resumes on its next grant with no step lost.

    `profile_for` gives the job's iteration on a number of GPUs.
    """

    def __init__(
        self,
        network: Network,
        controller: str,
        name: str,
        profile_for: Callable[[int], Profile],
        last_step_s: float = 1.0,
        like: Job | None = None,
    ) -> None:
        """Once told to checkpoint, it gives the step in hand `last_step_s` to end.

        It is steered and paced as `like` is, and otherwise by address and not at all.
        """
        self._job = like or Job(name, (), Profile(1, ()), None, "address", False)
        self.attempts: list[Attempt] = []
        self._network, self._controller = network, controller
        self._profile_for, self._last_step_s = profile_for, last_step_s
        self._watcher = GrantWatcher(name, controller)
        self._stopping = False

    @property
    def steps_done(self) -> int:
        return sum(attempt.steps for attempt in self.attempts)

    def run(self) -> None:
        """Follow grants until the job ends, or `close` is called."""
        while grant := self._watcher.wait_for_hosts():
            hosts = tuple(grant.hosts)
            self.attempts.append(Attempt(hosts))
            job = replace(self._job, hosts=hosts, profile=self._profile_for(len(hosts)))
            worker = Worker(self._network, job, self._controller)
            try:
                # A job that is cut off gives up its hosts, as one that crashed would.
                with suppress(LabError):
                    worker.connect()
                    asyncio.run(self._train(worker, grant.steps))
            finally:
                worker.close()
            self._watcher.release(self.steps_done)

    def close(self) -> None:
        self._stopping = True
        self._watcher.close()

    async def _train(self, worker: Worker, steps: float) -> None:
        while self.steps_done < steps and not self._must_stop():
            step = asyncio.create_task(worker.run(1))
            while not step.done() and not self._must_stop():
                await asyncio.wait([step], timeout=_POLL_S)
            try:
                await asyncio.wait_for(step, self._last_step_s)
            except asyncio.TimeoutError:
                return
            self.attempts[-1].steps += 1
            self.attempts[-1].marks[-1:] = worker.marks[-2:]
            self._watcher.report(self.steps_done)

    def _must_stop(self) -> bool:
        return self._stopping or self._watcher.should_checkpoint
