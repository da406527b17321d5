"""How a simulated fabric forwards as jobs and faults come and go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hocket.routing.baselines.ecmp import hash_the_rest
from hocket.routing.baselines.spray import sprayed
from hocket.routing.candidates import drop_broken
from hocket.routing.fluid.links import Links, Usage
from hocket.routing.options import RoutingOptions, Way
from hocket.routing.plan import Plan, Slot
from hocket.routing.predict import links_by_seed, needs_hashing
from hocket.routing.problem import Problem, Routing
from hocket.routing.router import route
from hocket.routing.table import routing_of, table_of
from hocket.simulation.control_variate import HashControlVariate
from hocket.simulation.faults import LinkStates
from hocket.simulation.margins import Progress
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths
from hocket.traffic.job import Job

_KEPT_LINKS = 8


class Conditions(NamedTuple):
    """The jobs that are running, and the faulty links."""

    running: frozenset[str]
    links: LinkStates = LinkStates()


@dataclass(frozen=True, eq=False)
class Forwarding:
    """`problem` holds every job of the scenario, and `plan` the running ones.

    `holes` are the black holes that can still take traffic. `told` is what the router was told of
    the faulty `links`. A job whose connections cannot move is `stuck` with its first plan.
    """

    problem: Problem
    plan: Plan
    moved_flows: int = 0
    holes: frozenset[int] = frozenset()
    links: LinkStates = field(default_factory=LinkStates)
    told: LinkStates = field(default_factory=LinkStates)
    stuck: Mapping[str, Plan] = field(default_factory=dict)
    successors: dict[Conditions, "Forwarding"] = field(default_factory=dict)

    @property
    def pacing(self) -> Mapping[str, Slot]:
        return self.plan.pacing

    def missing_path(self, job: int) -> str:
        """Why a job is cut off."""
        problem = self.problem
        lost = problem.flows((problem.job_of_pair == job) & (problem.ends.hops < 0))
        if not lost:
            holes = ", ".join(map(problem.paths.fabric.link_label, sorted(self.holes)))
            return f"the switches can send its flows into the black hole of {holes}"
        others = f", nor between {len(lost) - 1:,} other pairs of its hosts" * (len(lost) > 2)
        return f"no path leads from {lost[0].src} to {lost[0].dst}{others}"


def way_of(options: RoutingOptions | None, pinned: Plan | None) -> Way:
    """The way that carries out the routes of a run."""
    if not options:
        return "openflow"
    return options.forwarding if pinned else options.planned_for


def _on(fabric: Fabric, earlier: Problem, way: Way) -> Problem:
    problem = Problem(fabric, earlier.jobs, earlier, way)
    # A run can change its routes, but not its transfers. Its baseline has no faults either.
    problem.sampler = earlier.sampler
    return problem


def _stuck(jobs: list[Job], before: Mapping[str, Plan], plan: Plan) -> dict[str, Plan]:
    """Under `hosts`, a TCP connection keeps its first port, and other jobs never choose one."""
    over_tcp = (job for job in jobs if job.profile.backend == "gloo" or job.profile.nccl.uses_tcp)
    unsteered = (job.name for job in jobs if job.steering != "ports")
    first_plans = {job.name: before.get(job.name, plan) for job in over_tcp}
    return first_plans | dict.fromkeys(unsteered, Plan())


def _past(holes: frozenset[int], usage: Usage) -> Usage:
    """A pair that sends any of its bytes into a black hole gets nowhere."""
    lost = usage.pair[np.isin(usage.channel // 2, list(holes))]
    kept = ~np.isin(usage.pair, lost)
    return Usage(usage.pair[kept], usage.channel[kept], usage.share[kept])


class Forwarder:
    """Plans with `options`, or sprays if there are none. Runs share the plans that they can.

    Under `ecmp` the routes of `pinned` hold throughout, and only the other pairs are hashed.
    """

    def __init__(
        self,
        fabric: Fabric,
        problem: Problem,
        options: RoutingOptions | None,
        progress: Progress,
        pinned: Plan | None = None,
    ) -> None:
        self.fabric, self.options, self._progress = fabric, options, progress
        if problem.way != (way := way_of(options, pinned)):
            problem = _on(fabric, problem, way)
        self.idle = Forwarding(problem, pinned or Plan())
        self._links_by_seed = lru_cache(maxsize=_KEPT_LINKS)(self._link_up)

    def after(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        if conditions not in before.successors:
            before.successors[conditions] = self._replan(before, conditions)
        return before.successors[conditions]

    def _replan(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        options, states, way = self.options, conditions.links, before.problem.way
        if not options or options.policy == "ecmp":
            problem = _on(states.applied_to(self.fabric), before.problem, way)
            return Forwarding(problem, before.plan, holes=states.holes)
        if before is self.idle:
            self._progress("routing", 0.0)
        running = [job for job in before.problem.jobs if job.name in conditions.running]
        told = self._told(before, states, running, options)
        planned = Paths(told.applied_to(self.fabric), self.idle.problem.paths).fabric
        plan = route(planned, running, options, before.plan)
        stuck = _stuck(running, before.stuck, plan) if way == "hosts" else {}
        old_routes = (each for each in before.plan.routes.items() if each[0].job not in stuck)
        moved = before.moved_flows + sum(plan.routes.get(f, old) != old for f, old in old_routes)
        # Switches that Hocket programs keep hashed traffic off healed links too. Senders cannot.
        real = states if way == "hosts" else states._replace(cut=told.cut)
        problem = _on(real.applied_to(self.fabric), before.problem, way)
        return Forwarding(problem, plan, moved, real.holes, states, told, stuck)

    def _told(
        self, before: Forwarding, states: LinkStates, running: list[Job], options: RoutingOptions
    ) -> LinkStates:
        if not (states.slow_bps or states.loss):
            return states
        if states == before.links:
            return before.told
        from hocket.simulation.healing import as_healed  # The planner is slow to load.

        return as_healed(self.idle.problem.paths, states, running, before.plan, options)

    def links(self, forwarding: Forwarding, seed: int, lump: bool = False) -> Links:
        """Each seed is another set of connections for the switches to hash."""
        return self._links_by_seed(forwarding, lump)(seed)

    def usage(self, forwarding: Forwarding, seed: int) -> Usage:
        """Every channel that `links` gives a pair, with none left out as never the slowest."""
        problem = forwarding.problem
        if not self.options:
            return sprayed(problem, every_channel=True)
        routing = self._routing(forwarding, self.options)
        return problem.usage(hash_the_rest(problem, routing, seed, self.options.max_paths or 1))

    def control_variate(self, forwarding: Forwarding, seed: int) -> HashControlVariate | None:
        """None where nothing is hashed, or the scenario is too large for many draws."""
        if not self.options:
            return None
        routing = self._routing(forwarding, self.options)
        if not needs_hashing(forwarding.problem, routing):
            return None
        variate = HashControlVariate(forwarding.problem, routing, seed, self.options.max_paths or 1)
        return variate if variate.is_affordable else None

    def _routing(self, forwarding: Forwarding, options: RoutingOptions) -> Routing:
        problem, plan = forwarding.problem, forwarding.plan
        if table_of(plan) is not None:
            routing = routing_of(problem, plan, problem.ways(options))
        else:
            routing = routing_of(problem, plan, max(map(len, plan.routes.values()), default=1))
        for first in {id(each): each for each in forwarding.stuck.values()}.values():
            old = routing_of(problem, first, routing.parts.shape[1])
            keeps_it = np.array([forwarding.stuck.get(job.name) is first for job in problem.jobs])
            pairs = keeps_it[problem.job_of_pair]
            routing.paths[pairs], routing.parts[pairs] = old.paths[pairs], old.parts[pairs]
        paths = problem.paths
        drop_broken(paths.tables, problem.ends, paths.is_up, routing.paths, routing.parts)
        return routing

    def _link_up(self, forwarding: Forwarding, lump: bool) -> Callable[[int], Links]:
        problem = forwarding.problem
        if forwarding.holes:
            return lambda seed: problem.workload.links(
                _past(forwarding.holes, self.usage(forwarding, seed)), problem.layout.bytes_per_s
            )
        if self.options:
            routing = self._routing(forwarding, self.options)
            if needs_hashing(problem, routing):
                bytes_per_s = problem.layout.bytes_per_s
                opened = self.options.max_paths or 1
                return lambda seed: problem.workload.links(
                    problem.usage(hash_the_rest(problem, routing, seed, opened)), bytes_per_s, False
                )
            return links_by_seed(problem, routing, lump)
        links = problem.workload.links(sprayed(problem), problem.layout.bytes_per_s, lump)
        return lambda seed: links
