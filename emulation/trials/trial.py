"""One run of a scenario: its jobs arrive, iterate and leave, while its faults play."""

import asyncio
import math
import time
from bisect import bisect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from hocket.controller.tasks import run_together, running, sleep_until
from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import Network
from hocket.emulation.trials.faults import Faults
from hocket.emulation.trials.machine_load import MachineLoad
from hocket.emulation.trials.queueing import checkpoint_s, schedule_request
from hocket.emulation.trials.standstills import give_up_on
from hocket.emulation.workloads.command import CommandJob
from hocket.emulation.workloads.elastic import ElasticWorker
from hocket.emulation.workloads.streams import PATIENCE_S
from hocket.emulation.workloads.worker import Worker, cycle_of
from hocket.planning.job_spec import JobSpec
from hocket.proto.v1.controller_pb2 import Observation
from hocket.routing.predict import baseline_seconds
from hocket.simulation.faults import FATAL, LinkFault, RankFault, times_of
from hocket.simulation.scenario import Scenario

_POLL_S = 0.05
_COMMAND_POLL_S = 0.5
_PROGRESS_EVERY_S = 15
_RECONNECT_S = 1.0
_LAST_WORDS_S = 3.0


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
    stopped: str | None = None
    """Why it could not go on, if a fault stopped it for good. It then has no mean."""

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
        self._seed = seed
        self._faults = Faults(network, scenario, say)
        self._is_live = False
        self._workers: dict[str, Worker] = {}
        self._arrivals = asyncio.Lock()
        """Jobs that arrive together join the queue in the scenario's order."""
        self._runs: dict[str, JobRun] = {}
        self._outputs: dict[str, str] = {}

    def run(self, iterations: int, delays_s: Mapping[str, float]) -> dict[str, JobRun]:
        """Run the scenario, with each job beginning `delays_s` after its start.

        Jobs with no count of their own outlast the others. After the last arrival or fault, each
        does `iterations`, rounded up to whole cycles, and one more, since its first is warm-up.
        """
        entries = self._scenario.entries
        with self._connected():
            asyncio.run(self._play(iterations, delays_s))
            if any(map(_is_endless, entries)):
                self.observation = self._daemon.observation()
            for entry in filter(_is_endless, entries):
                if entry.job.name not in self._runs:
                    self._record(entry)
        return self._runs

    def keep_running(
        self, attend: Callable[[Faults], Awaitable[None]], delays_s: Mapping[str, float]
    ) -> None:
        """Run the scenario until `attend` returns. A job that fails starts again when it can."""
        self._is_live, faults = True, self._faults

        async def play() -> None:
            origin = time.monotonic()
            lives = (
                self._live(entry, origin, delays_s.get(entry.job.name, 0.0))
                for entry in self._scenario.entries
            )
            async with running(attend(faults), faults.play(origin), *lives) as tasks:
                while not tasks[0].done():
                    await asyncio.wait(tasks[:1], timeout=_COMMAND_POLL_S)
                    self._daemon.check_alive()
                    _raise_any_failure(tasks)

        with self._connected():
            asyncio.run(play())

    def marks(self, job: str) -> list[float]:
        """When each of a stand-in's iterations began, on the monotonic clock."""
        return self._workers[job].marks

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Connect the jobs that start at once. Every link is mended afterwards."""
        with self._faults, ExitStack() as present:
            for entry in self._scenario.entries:
                if not entry.command and not entry.queues:
                    self._workers[name := entry.job.name] = worker = self._new_worker(entry)
                    present.callback(self._close_worker, name)
                    if not entry.start_s:
                        worker.connect()
            # Whether a job can be paced is known only once its agents have said so.
            self._daemon.await_installed()
            yield

    def _new_worker(self, entry: JobSpec) -> Worker:
        # TCP doubles its wait after each loss, so it can stay silent for twice an outage.
        outages = (fault for fault in self._scenario.faults if isinstance(fault, LinkFault))
        patience_s = PATIENCE_S + 2 * sum(f.until_s - f.at_s for f in outages if f.until_s)
        faults = partial(self._faults.of_job, entry.job.name) if self._is_fallible(entry) else None
        return Worker(
            self._network, entry.job, self._daemon.address, self._seed, patience_s, faults
        )

    def _close_worker(self, name: str) -> None:
        self._workers[name].close()

    def _is_fallible(self, entry: JobSpec) -> bool:
        return self._is_live or any(
            isinstance(fault, RankFault) and fault.job == entry.job.name
            for fault in self._scenario.faults
        )

    async def _play(self, iterations: int, delays_s: Mapping[str, float]) -> None:
        origin, self.began_unix_s = time.monotonic(), time.time()
        entries = self._scenario.entries
        settled = origin + last_event_s(self._scenario)
        lives = [self._live_once(e, origin, delays_s.get(e.job.name, 0.0)) for e in entries]

        def has_been_timed(entry: JobSpec) -> bool:
            if not _is_endless(entry):
                return False
            marks, cycle = self._workers[entry.job.name].marks, cycle_of(entry.job)
            return len(marks) - bisect(marks, settled) > math.ceil(iterations / cycle) * cycle + 1

        def is_still_watched() -> bool:
            """Where a job has stopped, the other faults still play, and can be found."""
            if not any(run.stopped for run in self._runs.values()):
                return False
            last_s = max(fault.at_s for fault in self._scenario.faults)
            return time.monotonic() < max(settled, origin + last_s + PATIENCE_S)

        load = self.load.watch(self._network.switches_waited_s)
        async with running(*lives, self._faults.play(origin), self._watch(origin), load) as tasks:
            living = list(zip(tasks, entries, strict=False))
            while is_still_watched() or not all(t.done() or has_been_timed(e) for t, e in living):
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

    async def _live_once(self, entry: JobSpec, origin: float, delay_s: float) -> None:
        """Once a fault has been played, a job's failure is a result and no error."""
        worker = self._workers.get(entry.job.name)
        giving_up = give_up_on(entry, worker, self._scenario.faults, self._daemon, origin)
        try:
            await run_together(self._live(entry, origin, delay_s), giving_up)
        except LabError as error:
            if not self._faults.have_begun or entry.queues:
                raise
            self._daemon.check_alive()
            cause = str(error).partition(":\n")[0]
            self._say(f"  at {time.monotonic() - origin:.1f} s, {cause}")
            marks = worker.marks if worker else []
            seconds = tuple(later - earlier for earlier, later in pairwise(marks))
            output = self._outputs.get(entry.job.name)
            self._runs[entry.job.name] = JobRun(None, None, seconds, output=output, stopped=cause)

    async def _live(self, entry: JobSpec, origin: float, delay_s: float) -> None:
        job = entry.job
        await sleep_until(origin + entry.start_s)
        if entry.queues:
            await self._take_turns(entry, origin)
            return
        if entry.start_s:
            self._say(f"  at {entry.start_s:.1f} s, {job.name} arrives")
            await asyncio.to_thread(self._daemon.submit, job)
        if worker := self._workers.get(job.name):
            if entry.start_s:
                await asyncio.to_thread(worker.connect)
            await sleep_until(origin + entry.start_s + delay_s)
        await (self._run_through_faults(entry) if self._is_live else self._run(entry))
        await asyncio.to_thread(self._record, entry)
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

    async def _run(self, entry: JobSpec) -> None:
        if not entry.command:
            return await self._workers[entry.job.name].run(entry.iterations)
        job, number = entry.job, self._scenario.entries.index(entry)
        place = self._daemon.address, number, self._folder
        with CommandJob(
            self._network, job, entry.command, *place, self._is_fallible(entry)
        ) as ranks:
            try:
                while ranks.is_running():
                    ranks.impose(self._faults.of_job(job.name))
                    await asyncio.sleep(_POLL_S)
            except LabError:
                # The others fail for want of that rank, and are heard, as under a real launcher.
                if self._faults.have_begun:
                    await asyncio.sleep(_LAST_WORDS_S)
                raise
            finally:
                self._outputs[job.name] = ranks.output()

    async def _run_through_faults(self, entry: JobSpec) -> None:
        name = entry.job.name

        def is_doomed() -> bool:
            return any(fault.failure in FATAL for fault in self._faults.of_job(name))

        async def await_doom(wanted: bool) -> None:
            while is_doomed() != wanted:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)

        async def end_when_mended() -> None:
            await await_doom(True)
            await await_doom(False)
            raise LabError(f"job {name!r} is ended")

        while True:
            try:
                return await run_together(self._run(entry), end_when_mended())
            except LabError as error:
                if entry.command and not self._faults.have_begun:
                    raise
                cause = str(error).partition(":\n")[0]
                self._say(f"  {cause}. It will start again when its faults are mended.")
            await await_doom(False)
            while not await asyncio.to_thread(self._restart, entry):  # noqa: ASYNC110
                await asyncio.sleep(_RECONNECT_S)
            self._say(f"  job {name!r} starts again")

    def _restart(self, entry: JobSpec) -> bool:
        """Ready a failed job to run again. Returns False while it is cut off."""
        name = entry.job.name
        if worker := self._workers.get(name):
            if worker.is_cut_off:
                with suppress(LabError):
                    worker.open_streams()
                return not worker.is_cut_off
            worker.close()
        with suppress(LabError):  # It has ended by itself.
            self._daemon.finish(name)
        self._daemon.submit(entry.job)
        if worker:
            self._workers[name] = self._new_worker(entry)
            try:
                self._workers[name].connect()
            except LabError:
                return False
        return True

    def _record(self, entry: JobSpec) -> None:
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
            self._runs[name] = JobRun(*times_s, (), paced, self._outputs[name])


def _raise_any_failure(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        if task.done():
            task.result()


def _is_endless(entry: JobSpec) -> bool:
    return entry.iterations is None and not entry.command


def last_event_s(scenario: Scenario) -> float:
    """When the last job arrives, or the last fault begins or ends."""
    return max([entry.start_s for entry in scenario.entries] + times_of(scenario.faults))
