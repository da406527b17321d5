"""The iteration times of the jobs that run at one moment, worked out only where they changed."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from hocket.planning.placement import Neighbours
from hocket.planning.placement.pools import unplugged_hosts
from hocket.planning.placement.subtrees import Subtrees
from hocket.routing.fluid.ideal import baseline_s
from hocket.routing.fluid.sampler import Sampler
from hocket.routing.kernels import Floats
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.problem import JobModel, Problem
from hocket.routing.router import route
from hocket.simulation.faults import LinkStates
from hocket.simulation.forwarding import Forwarder, Forwarding, way_of
from hocket.simulation.margins import UPDATES_TO_SET_UP_A_RUN
from hocket.simulation.notes import routing_notes
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_GROUP_DRAWS = 512
_RUNS_A_GROUP = 1024


class Pace(NamedTuple):
    """A job's iteration time in each run, and on its host links alone."""

    seconds: Floats
    ideal_s: float
    paced: bool = False
    cut_off_reason: str | None = None


class Contention:
    """Jobs that could meet on a link form a group, which is simulated again when it changes.

    With no `options`, the switches spray. A run of a group has about `transfers` transfers.
    """

    def __init__(
        self,
        fabric: Fabric,
        options: RoutingOptions | None,
        seeds: range,
        transfers: float,
        pinned: Plan | None = None,
    ) -> None:
        self._healthy, self._options, self._seeds = fabric, options, seeds
        self._transfers, self.pinned = transfers, pinned
        self._problem, self._plan = (
            Problem(fabric, (), way=way_of(options, pinned)),
            pinned or Plan(),
        )
        self._paces: dict[frozenset[JobModel], dict[str, Pace]] = {}
        self._reach: dict[JobModel, list[int]] = {}
        self._states = LinkStates()
        self._subtrees = Subtrees(self._problem.paths)
        self.fabric = fabric
        self.unplugged = unplugged_hosts(self._problem.paths)
        self.notes: dict[str, str] = {}
        self.updates = 0

    def set_faults(self, states: LinkStates) -> None:
        """A black hole is taken as a cut."""
        if states != self._states:
            as_cut = states._replace(cut=states.cut | states.holes)
            self._states, self.fabric = states, as_cut.applied_to(self._healthy)
            self._subtrees = Subtrees(Problem(self.fabric, ()).paths)
            self.unplugged = unplugged_hosts(self._subtrees.paths)
            self._paces, self._reach = {}, {}

    def neighbours(self, jobs: Sequence[Job]) -> Neighbours:
        return Neighbours(jobs, self._plan, self._options or RoutingOptions("ecmp"))

    def paces(self, jobs: Sequence[Job]) -> dict[str, Pace]:
        self._problem = Problem(self._healthy, jobs, self._problem)
        reach_of = self._subtrees.reach_of
        self._reach = {m: self._reach.get(m) or reach_of(m) for m in self._problem.models}
        groups = list(self._groups())
        meeting = [group for group in groups if not self._is_alone(group)]
        routes = self._options and self._options.policy != "ecmp"
        if self._options and routes and not all(group in self._paces for group in meeting):
            self._plan = route(self.fabric, jobs, self._options, self._plan)
            self.notes |= routing_notes(self._plan)
        self._paces = {group: self._paces.get(group) or self._simulate(group) for group in groups}
        return {name: pace for each in self._paces.values() for name, pace in each.items()}

    def _groups(self) -> Iterator[frozenset[JobModel]]:
        first_user: dict[int, JobModel] = {}
        groups = UnionFind(self._reach)
        for model, reach in self._reach.items():
            groups.union(model, *{first_user.setdefault(part, model) for part in reach})
        return map(frozenset, groups.to_sets())

    def _is_alone(self, group: frozenset[JobModel]) -> bool:
        """Whether it is one job that only its own hosts' links can limit."""
        reach = self._reach[next(iter(group))]
        return len(group) == 1 and not any(self._states) and max(reach, default=-1) < 0

    def _simulate(self, group: frozenset[JobModel]) -> dict[str, Pace]:
        if self._is_alone(group) and not (self.pinned and self.pinned.pacing):
            (model,) = group
            ideal_s = baseline_s(model.layout, model.demand, model.schedule)
            return {model.job.name: Pace(np.full(len(self._seeds), ideal_s), ideal_s)}
        healthy = Problem(self._healthy, (model.job for model in group), self._problem)
        problem = Problem(self.fabric, healthy.jobs, healthy)
        schedules = [model.schedule for model in healthy.models]
        problem.sampler = sampler = Sampler(
            healthy.layout, healthy.demands, schedules, self._transfers
        )
        seconds = np.zeros((len(self._seeds), len(group)))
        forwarding = Forwarding(problem, self._plan)
        forwarder = Forwarder(
            self.fabric, problem, self._options, lambda doing, part: None, self.pinned
        )
        names = {job.name for job in problem.jobs}
        pacing = {name: slot for name, slot in self._plan.pacing.items() if name in names}
        # Each group has draws of its own, so a job's luck evens out over the groups that it is in.
        shift = zlib.crc32(repr(sorted(names)).encode()) % _GROUP_DRAWS * _RUNS_A_GROUP
        seeds = [seed + shift for seed in self._seeds]
        for run, seed in enumerate(seeds if sampler.baseline_s.any() else ()):
            links = forwarder.links(forwarding, seed, lump=True)
            sample = sampler.steady(links, pacing, seed, seconds[:run].mean(0) if run else None)
            seconds[run] = sample.seconds
            self.updates += sample.trace.updates + UPDATES_TO_SET_UP_A_RUN
        return {
            job.name: Pace(
                seconds[:, index],
                float(sampler.baseline_s[index]),
                job.name in pacing,
                forwarding.missing_path(index) if np.isinf(seconds[0, index]) else None,
            )
            for index, job in enumerate(problem.jobs)
        }
