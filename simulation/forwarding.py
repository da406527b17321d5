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
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan, Slot
from hocket.routing.predict import links_by_seed, needs_hashing
from hocket.routing.problem import Problem, Routing
from hocket.routing.router import route
from hocket.routing.table import routing_of, table_of
from hocket.simulation.control_variate import HashControlVariate
from hocket.simulation.faults import Faulty
from hocket.simulation.margins import Progress
from hocket.topology.fabric import Fabric

_KEPT_LINKS = 8


class Conditions(NamedTuple):
    """The jobs that are running, and the faulty links, of which some are black holes."""

    running: frozenset[str]
    faulty_bps: Faulty = frozenset()
    holes: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Forwarding:
    """`problem` holds every job of the scenario, and `plan` the running ones.

    `holes` are the black holes into which the switches keep sending.
    """

    problem: Problem
    plan: Plan
    moved_flows: int = 0
    holes: frozenset[int] = frozenset()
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


def with_faults(fabric: Fabric, faulty_bps: Faulty) -> Fabric:
    slowed = {link: rate for link, rate in faulty_bps if rate}
    fabric = fabric.with_rates(slowed) if slowed else fabric
    return fabric.with_down(fabric.down.union(link for link, rate in faulty_bps if not rate))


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
        self.idle = Forwarding(problem, pinned or Plan())
        self._links_by_seed = lru_cache(maxsize=_KEPT_LINKS)(self._link_up)

    def after(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        if conditions not in before.successors:
            before.successors[conditions] = self._replan(before, conditions)
        return before.successors[conditions]

    def _replan(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        steers = self.options and self.options.policy != "ecmp"
        holes = frozenset() if steers else conditions.holes
        known = frozenset(each for each in conditions.faulty_bps if each[0] not in holes)
        fabric = with_faults(self.fabric, known)
        problem = Problem(fabric, before.problem.jobs, before.problem)
        # A run can change its routes, but not its transfers. Its baseline has no faults either.
        problem.sampler = before.problem.sampler
        if not (self.options and steers):
            return Forwarding(problem, before.plan, holes=holes)
        if before is self.idle:
            self._progress("routing", 0.0)
        running = [job for job in problem.jobs if job.name in conditions.running]
        plan = route(fabric, running, self.options, before.plan)
        moved = sum(plan.routes.get(flow, old) != old for flow, old in before.plan.routes.items())
        return Forwarding(problem, plan, before.moved_flows + moved)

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
            return routing_of(problem, plan, problem.ways(options))
        routing = routing_of(problem, plan, max(map(len, plan.routes.values()), default=1))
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
