"""One run of a scenario: its jobs arrive, iterate and leave, while its faults play."""

import asyncio
import math
import time
from bisect import bisect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from hocket.controller.tasks import running, sleep_until
from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import Network
from hocket.emulation.trials.faults import Faults, times_of
from hocket.emulation.trials.machine_load import MachineLoad
from hocket.emulation.trials.queueing import checkpoint_s, schedule_request
from hocket.emulation.workloads.command import CommandJob
from hocket.emulation.workloads.elastic import ElasticWorker
from hocket.emulation.workloads.streams import PATIENCE_S
from hocket.emulation.workloads.worker import Worker, cycle_of
from hocket.planning.job_spec import JobSpec
from hocket.proto.v1.controller_pb2 import Observation
from hocket.routing.predict import baseline_seconds
from hocket.simulation.scenario import Scenario

_POLL_S = 0.05
_COMMAND_POLL_S = 0.5
_PROGRESS_EVERY_S = 15
_RECONNECT_S = 1.0


class Turn(NamedTuple):
    """What became of a job that queued. Its times count from the start of the run."""

    started_seconds: float
    finished_seconds: float
    restarts: int
    promised: bool


@dataclass(frozen=True)
class JobRun:
    """One job in one run. A command's times are the controller's, and None where it has none."""

    mean_s: float | None
    ideal_s: float | None
    iterations_s: tuple[float, ...] = ()
    paced: bool = False
    output: str | None = None
    hosts: tuple[str, ...] = ()
    """The last that it was granted, if it queued."""
    turn: Turn | None = None

    @property
    def slowdown(self) -> float | None:
        return self.mean_s / self.ideal_s if self.mean_s and self.ideal_s else None


class Trial:
    """One run, during which `load` is kept up to date.

    `daemon` already holds the jobs that start at once, and keeps the endless ones afterwards.
    Commands run in `folder`. `seed` sets the jitter of compute phases.
    """

    def __init__(
        self,
        network: Network,
        daemon: Daemon,
        scenario: Scenario,
        say: Callable[[str], None],
        folder: Path,
        seed: int,
    ) -> None:
        self.load = MachineLoad()
        self.observation: Observation | None = None
        """What the controller saw of the endless jobs' paths, as the run ended."""
        self.began_unix_s = time.time()
        """When the scenario's clock read zero."""
        self._network, self._daemon, self._scenario = network, daemon, scenario
        self._say, self._folder = say, folder
        # TCP doubles its wait after each loss, so it can stay silent for twice an outage.
        outages_s = sum(fault.until_s - fault.at_s for fault in scenario.faults if fault.until_s)
        patience_s = PATIENCE_S + 2 * outages_s
        self._workers = {
            entry.job.name: Worker(network, entry.job, daemon.address, seed, patience_s)
            for entry in scenario.entries
            if not entry.command and not entry.queues
        }
        self._arrivals = asyncio.Lock()
        """Jobs that arrive together join the queue in the scenario's order."""
        self._runs: dict[str, JobRun] = {}

    def run(self, iterations: int, delays_s: Mapping[str, float]) -> dict[str, JobRun]:
        """Run the scenario, with each job beginning `delays_s` after its start.

        Jobs with no count of their own outlast the others. After the last arrival or fault, each
        does `iterations`, rounded up to whole cycles, and one more, since its first is warm-up.
        """
        entries = self._scenario.entries
        with self._connected() as faults:
            asyncio.run(self._play(faults, iterations, delays_s))
            if any(map(_is_endless, entries)):
                self.observation = self._daemon.observation()
            for entry in filter(_is_endless, entries):
                self._record(entry)
        return self._runs

    def keep_running(
        self, attend: Callable[[Faults], Awaitable[None]], delays_s: Mapping[str, float]
    ) -> None:
        """Run the scenario until `attend` returns. A job that is cut off waits for its hosts."""

        async def play(faults: Faults) -> None:
            origin = time.monotonic()
            lives = (
                self._live(entry, origin, delays_s.get(entry.job.name, 0.0), restarts=True)
                for entry in self._scenario.entries
            )
            async with running(attend(faults), faults.play(origin), *lives) as tasks:
                while not tasks[0].done():
                    await asyncio.wait(tasks[:1], timeout=_COMMAND_POLL_S)
                    self._daemon.check_alive()
                    _raise_any_failure(tasks)

        with self._connected() as faults:
            asyncio.run(play(faults))

    @contextmanager
    def _connected(self) -> Iterator[Faults]:
        """Connect the jobs that start at once. Every link is mended afterwards."""
        with Faults(self._network, self._scenario, self._say) as faults, ExitStack() as present:
            for worker in self._workers.values():
                present.callback(worker.close)
            for entry in self._scenario.entries:
                if not entry.start_s and entry.job.name in self._workers:
                    self._workers[entry.job.name].connect()
            # Whether a job can be paced is known only once its agents have said so.
            self._daemon.await_installed()
            yield faults

    async def _play(self, faults: Faults, iterations: int, delays_s: Mapping[str, float]) -> None:
        origin, self.began_unix_s = time.monotonic(), time.time()
        entries = self._scenario.entries
        settled = origin + last_event_s(self._scenario)
        lives = [self._live(entry, origin, delays_s.get(entry.job.name, 0.0)) for entry in entries]
        endless = [self._workers[entry.job.name] for entry in filter(_is_endless, entries)]
        timed = {w: math.ceil(iterations / cycle_of(w.job)) * cycle_of(w.job) for w in endless}
        load = self.load.watch(self._network.switches_waited_s)
        async with running(*lives, faults.play(origin), self._watch(origin), load) as tasks:
            living = tasks[: len(lives)]
            finite = [task for task, e in zip(living, entries, strict=True) if not _is_endless(e)]
            while not (
                all(task.done() for task in finite)
                and all(len(w.marks) - bisect(w.marks, settled) > timed[w] + 1 for w in endless)
            ):
                await asyncio.sleep(_POLL_S)
                _raise_any_failure(tasks)

    async def _watch(self, origin: float) -> None:
        while True:
            for _ in range(_PROGRESS_EVERY_S):
                await asyncio.sleep(1)
                self._daemon.check_alive()
            counts = [len(worker.marks) for worker in self._workers.values() if worker.marks]
            progress = f", the slowest job is in iteration {min(counts)}" if counts else ""
            self._say(f"  at {time.monotonic() - origin:.0f} s{progress or ', still running'}")

    async def _live(
        self, entry: JobSpec, origin: float, delay_s: float, restarts: bool = False
    ) -> None:
        job = entry.job
        await sleep_until(origin + entry.start_s)
        if entry.queues:
            await self._take_turns(entry, origin)
            return
        if entry.start_s:
            self._say(f"  at {entry.start_s:.1f} s, {job.name} arrives")
            await asyncio.to_thread(self._daemon.submit, job)
        output = None
        if entry.command:
            output = await self._run_command(entry, entry.command)
        else:
            worker = self._workers[job.name]
            if entry.start_s:
                await asyncio.to_thread(worker.connect)
            await sleep_until(origin + entry.start_s + delay_s)
            if restarts:
                await self._run_through_cuts(worker, entry.iterations)
            else:
                await worker.run(entry.iterations)
        await asyncio.to_thread(self._record, entry, output)
        await asyncio.to_thread(self._daemon.finish, job.name)

    async def _take_turns(self, entry: JobSpec, origin: float) -> None:
        """The controller's planner says when the job runs, and where."""
        job, daemon, fabric = entry.job, self._daemon, self._scenario.fabric
        async with self._arrivals:
            grant = await asyncio.to_thread(daemon.schedule, schedule_request(entry, fabric))
        self._say(f"  at {entry.start_s:.1f} s, {job.name} {'starts' if grant.hosts else 'queues'}")
        last_step_s, paced = checkpoint_s(self._scenario), False
        worker = ElasticWorker(
            self._network, daemon.address, job.name, lambda _: job.profile, last_step_s, job
        )
        with ThreadPoolExecutor(1) as thread, closing(worker):
            work = asyncio.wrap_future(thread.submit(worker.run))
            while not (await asyncio.wait([work], timeout=_COMMAND_POLL_S))[0]:
                if "--pace" in daemon.flags and not paced:
                    with suppress(LabError):  # The job has just ended.
                        paced = (await asyncio.to_thread(daemon.job, job.name)).HasField("slot")
            work.result()
        attempts = [attempt for attempt in worker.attempts if attempt.marks]
        if worker.steps_done < (entry.iterations or 0):
            raise daemon.failure(f"the controller ended job {job.name!r} before its last iteration")
        seconds = tuple(b - a for attempt in attempts for a, b in pairwise(attempt.marks))
        ideal_s = fmean(
            [baseline_seconds(fabric, replace(job, hosts=attempt.hosts)) for attempt in attempts]
        )
        began, ended = attempts[0].marks[0] - origin, attempts[-1].marks[-1] - origin
        turn = Turn(began, ended, len(attempts) - 1, grant.promised)
        hosts = attempts[-1].hosts
        self._runs[job.name] = JobRun(fmean(seconds), ideal_s, seconds, paced, None, hosts, turn)

    async def _run_through_cuts(self, worker: Worker, iterations: int | None) -> None:
        while True:
            try:
                return await worker.run(iterations)
            except LabError as error:
                self._say(f"  {error}. It will start again when its hosts can reach each other.")
            while True:
                with suppress(LabError):
                    await asyncio.to_thread(worker.open_streams)
                    break
                await asyncio.sleep(_RECONNECT_S)
            self._say(f"  job {worker.job.name!r} starts again")

    async def _run_command(self, entry: JobSpec, command: tuple[str, ...]) -> str:
        number = self._scenario.entries.index(entry)
        address = self._daemon.address
        with CommandJob(self._network, entry.job, command, address, number, self._folder) as ranks:
            while ranks.is_running():  # noqa: ASYNC110
                await asyncio.sleep(_COMMAND_POLL_S)
        return ranks.output()

    def _record(self, entry: JobSpec, output: str | None = None) -> None:
        name = entry.job.name
        state = self._daemon.job(name)
        paced = state.HasField("slot")
        if worker := self._workers.get(name):
            worker.close()
            marks = worker.marks
            if _is_endless(entry):
                # Only over whole cycles do phases that recur have their true share of the time.
                marks = marks[1 + (len(marks) - 2) % cycle_of(entry.job) :]
            seconds = tuple(later - earlier for earlier, later in pairwise(marks))
            ideal_s = baseline_seconds(self._scenario.fabric, entry.job)
            self._runs[name] = JobRun(fmean(seconds), ideal_s, seconds, paced)
        else:
            times_s = state.measured_seconds or None, state.ideal_seconds or None
            self._runs[name] = JobRun(*times_s, (), paced, output)


def _raise_any_failure(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        if task.done():
            task.result()


def _is_endless(entry: JobSpec) -> bool:
    return entry.iterations is None and not entry.command


def last_event_s(scenario: Scenario) -> float:
    """When the last job arrives, or the last fault begins or ends."""
    return max([entry.start_s for entry in scenario.entries] + times_of(scenario.faults))
