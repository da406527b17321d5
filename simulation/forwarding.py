"""How a simulated fabric forwards as jobs and faults come and go."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hocket.routing.baselines.spray import sprayed
from hocket.routing.fluid.links import Links
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan, Slot
from hocket.routing.predict import links_of
from hocket.routing.problem import Problem
from hocket.routing.router import route
from hocket.routing.table import routing_of
from hocket.topology.fabric import Fabric


class Conditions(NamedTuple):
    """The jobs that are running, and the rate of each faulty link: 0 for one that is cut."""

    running: frozenset[str]
    faulty_bps: frozenset[tuple[int, float]] = frozenset()


@dataclass(frozen=True, eq=False)
class Forwarding:
    """`problem` holds every job of the scenario, and `plan` the running ones."""

    problem: Problem
    plan: Plan
    moved_flows: int = 0
    successors: dict[Conditions, "Forwarding"] = field(default_factory=dict)

    @property
    def pacing(self) -> Mapping[str, Slot]:
        return self.plan.pacing


class Forwarder:
    """Plans with `options`, or sprays if there are none. Runs share the plans that they can."""

    def __init__(self, fabric: Fabric, problem: Problem, options: RoutingOptions | None) -> None:
        self.fabric, self.options = fabric, options
        self.idle = Forwarding(problem, Plan())
        self._routed = options is not None and options.policy != "ecmp"

    def after(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        if conditions not in before.successors:
            before.successors[conditions] = self._replan(before, conditions)
        return before.successors[conditions]

    def _replan(self, before: Forwarding, conditions: Conditions) -> Forwarding:
        slowed = {link: rate for link, rate in conditions.faulty_bps if rate}
        fabric = self.fabric.with_rates(slowed) if slowed else self.fabric
        fabric = fabric.with_down(link for link, rate in conditions.faulty_bps if not rate)
        problem = Problem(fabric, before.problem.jobs, before.problem)
        if not self.options or not self._routed:
            return Forwarding(problem, Plan())
        running = [job for job in problem.jobs if job.name in conditions.running]
        plan = route(fabric, running, self.options, before.plan)
        moved = sum(plan.routes.get(flow, old) != old for flow, old in before.plan.routes.items())
        return Forwarding(problem, plan, before.moved_flows + moved)

    def links(self, forwarding: Forwarding, seed: int) -> Links:
        """Each seed is another set of connections for the switches to hash."""
        problem, plan = forwarding.problem, forwarding.plan
        if not self.options:
            return problem.workload.links(sprayed(problem), problem.layout.bytes_per_s)
        if not self._routed:
            plan = route(problem.paths.fabric, problem.jobs, replace(self.options, seed=seed))
        return links_of(problem, routing_of(problem, plan, self.options.max_paths), seed)
