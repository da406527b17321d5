"""A scenario whose jobs queue for GPUs, played from each event to the next.

Between two events every job keeps one mean iteration time, so a week costs no more than a minute
with as many events.
"""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hocket.planning.cluster.islands import Network
from hocket.planning.job_spec import JobSpec
from hocket.planning.placement import Neighbours
from hocket.routing.fluid.steady import ITERATIONS
from hocket.routing.kernels import Floats
from hocket.simulation.contention import Contention, Pace
from hocket.simulation.faults import link_states_at, times_of, without_flaps
from hocket.simulation.job_queue import JobQueue
from hocket.simulation.margins import Progress
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_SAME_MOMENT = 1e-12


@dataclass
class Life:
    """What has become of one job. `spent_s` is the time of its iterations, by each run's pace."""

    entry: JobSpec
    spent_s: Floats
    ideal_s: float = 0.0
    iterations: float = 0.0
    hosts: tuple[str, ...] = ()
    pace: Pace | None = None
    paced: bool = False
    started_s: float | None = None
    finished_s: float | None = None
    working_from_s: float = 0.0
    queued_s: float = 0.0
    restarts: int = 0
    marks: list[tuple[float, float]] = field(default_factory=list)
    """The time and the iterations made, at each event."""

    def move(self, hosts: tuple[str, ...], now_s: float, rescale_s: float) -> None:
        if hosts and hosts != self.hosts:
            if self.started_s is None:
                self.started_s = self.working_from_s = now_s
                self.marks.append((now_s, 0.0))
            else:
                self.restarts, self.working_from_s = self.restarts + 1, now_s + rescale_s
        self.hosts = hosts

    def ends_at(self, now_s: float) -> float:
        if not self.pace or not self.entry.iterations or self.pace.cut_off_reason:
            return math.inf
        left = max(self.entry.iterations - self.iterations, 0.0)
        return max(now_s, self.working_from_s) + left * float(self.pace.seconds.mean())

    def play(self, now_s: float, until_s: float) -> None:
        if not (pace := self.pace):
            self.queued_s += until_s - now_s
            return
        if self.ends_at(now_s) <= until_s * (1 + _SAME_MOMENT) and until_s < math.inf:
            self.finished_s = until_s
        working_s = max(until_s - max(now_s, self.working_from_s), 0.0)
        if pace.cut_off_reason:
            self.spent_s += working_s
        elif pace.ideal_s:
            made = working_s / float(pace.seconds.mean())
            if self.finished_s is not None:
                made = (self.entry.iterations or 0) - self.iterations
            self.iterations, self.ideal_s = (
                self.iterations + made,
                self.ideal_s + made * pace.ideal_s,
            )
            self.spent_s += made * pace.seconds
        self.paced |= pace.paced
        self.marks.append((until_s, self.iterations))


class Timeline:
    def __init__(self, scenario: Scenario, contention: Contention, runs: int, seed: int) -> None:
        self._scenario, self._contention = scenario, contention
        self._faults = tuple(without_flaps(scenario.faults))
        self.queue = JobQueue(scenario, seed)
        self.lives = {each.job.name: Life(each, np.zeros(runs)) for each in scenario.entries}
        self._present: dict[str, Life] = {}
        servers = scenario.fabric.servers.values()
        self._gpus = Counter(host for server in servers for host in server.rank_hosts)

    def play(self, progress: Progress) -> None:
        """Go on until nothing more can happen, and then let the endless jobs settle."""
        coming = deque(sorted(self._scenario.entries, key=lambda entry: entry.start_s))
        faults_s = times_of(self._faults)
        now_s = 0.0
        while True:
            arrived = []
            while coming and coming[0].start_s <= now_s:
                arrived.append(coming.popleft().job.name)
            self._rearrange(now_s, arrived)
            lives = self._present.values()
            until_s = min(
                coming[0].start_s if coming else math.inf,
                *(time for time in faults_s if time > now_s),
                *(life.ends_at(now_s) for life in lives),
                self.queue.next_change_s,
            )
            if is_last := until_s == math.inf:
                slowest_s = max((life.pace.ideal_s for life in lives if life.pace), default=0.0)
                until_s = now_s + self._scenario.rescale_s + ITERATIONS * slowest_s
            for life in lives:
                life.play(now_s, until_s)
            if is_last:
                return
            now_s = until_s
            progress("simulating", 1 - (len(coming) + len(lives)) / len(self.lives))

    def _on_own_hosts(self) -> list[Job]:
        """A slowed job can outlast the recorded start of the next on its GPUs, which waits."""
        running, taken = [], Counter[str]()
        for life in sorted(self._present.values(), key=lambda life: not life.hosts):
            needed = Counter((job := life.entry.job).hosts)
            is_held = any(0 < taken[h] > self._gpus[h] - count for h, count in needed.items())
            if needed and (life.hosts or not (life.entry.waits and is_held)):
                running.append(job)
                taken += needed
        return running

    def _rearrange(self, now_s: float, arrived: Sequence[str]) -> None:
        contention, present = self._contention, self._present
        finished = [name for name, life in present.items() if life.finished_s is not None]
        for name in finished:
            del present[name]
        present |= {name: self.lives[name] for name in arrived}
        contention.set_faults(link_states_at(self._faults, now_s))
        fabric, fixed = contention.fabric, self._on_own_hosts()

        def site(placed: Sequence[Job]) -> tuple[Fabric, Neighbours]:
            return fabric, contention.neighbours([*fixed, *placed])

        network = Network(contention.unplugged.union(*(job.hosts for job in fixed)), fabric)
        made = {name: life.iterations for name, life in present.items()}
        self.queue.advance(now_s, arrived, finished, made, network, site)
        paces = contention.paces([*fixed, *self.queue.running.values()])
        seconds = {name: float(pace.seconds.mean()) for name, pace in paces.items()}
        if self.queue.rerate(now_s, seconds, network, site):
            paces = contention.paces([*fixed, *self.queue.running.values()])
        running = {job.name: job for job in fixed} | self.queue.running
        for name, life in present.items():
            hosts = running[name].hosts if name in running else ()
            life.move(hosts, now_s, self._scenario.rescale_s)
            life.pace = paces.get(name)
