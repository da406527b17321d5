"""Routes that send a TCP job's acknowledgements back along its data's own paths.

Hashed, several flows' acknowledgements can meet on a link that data fills already, and the queue
that builds there delays every step of a ring. RoCE acknowledges too seldom for that to matter.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from hocket.routing.demand import demand_of
from hocket.routing.plan import Flow, PathShare, Route
from hocket.topology.fabric import Fabric, reversed_path
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job

MOST_HOSTS = 256
"""A job's pairs are counted on the event loop."""


class ReturnPaths:
    """A host route also moves data for its host, so none is added where data might meet it."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._planned: dict[str, dict[Flow, Route]] = {}
        self._returning: dict[str, dict[Flow, Route]] = {}

    def added_to(
        self, changes: Mapping[Flow, Route | None], jobs: Mapping[str, Job]
    ) -> dict[Flow, Route | None]:
        """Give these changes of the plan, and those of the return paths that follow from them."""
        names = {flow.job for flow in changes}
        for name in names:
            job = jobs.get(name)
            if job and job.profile.backend == "gloo" and len(job.hosts) <= MOST_HOSTS:
                self._planned.setdefault(name, {})
            else:
                self._planned.pop(name, None)
        for flow, route in changes.items():
            if route and flow.job in self._planned:
                self._planned[flow.job][flow] = route
            elif flow.job in self._planned:
                self._planned[flow.job].pop(flow, None)
        return self._renewed(names, changes, jobs)

    def beside(
        self, changed: str, hosts: Set[str], jobs: Mapping[str, Job]
    ) -> dict[Flow, Route | None]:
        """Give the changes of other jobs' return paths, when one takes or leaves these hosts."""
        others = (self._planned.keys() & jobs.keys()) - {changed}
        return self._renewed((j for j in others if not hosts.isdisjoint(jobs[j].hosts)), {}, jobs)

    def _renewed(
        self, names: Iterable[str], changes: Mapping[Flow, Route | None], jobs: Mapping[str, Job]
    ) -> dict[Flow, Route | None]:
        ended: dict[Flow, Route | None] = {}
        begun: dict[Flow, Route | None] = {}
        for name in names:
            ended |= dict.fromkeys(self._returning.pop(name, ()))
            if not self._planned.get(name):
                self._planned.pop(name, None)
            elif found := self._of(jobs[name], jobs):
                self._returning[name] = found
                begun |= found
        return ended | dict(changes) | begun

    def _of(self, job: Job, jobs: Mapping[str, Job]) -> dict[Flow, Route]:
        planned = self._planned[job.name]
        if len(planned) < len(demand_of(layout_of(self._fabric), job).src):
            return {}  # Some of its data is better hashed.
        own = set(job.hosts)
        shared = own.intersection(host for j in jobs.values() if j is not job for host in j.hosts)
        passed: defaultdict[str, set[str]] = defaultdict(set)
        for flow, route in planned.items():
            passed[flow.dst] |= self._choosers(route)
        found = {}
        for (name, src, dst), route in planned.items():
            back = tuple(PathShare(reversed_path(path), share) for path, share in route)
            is_free = Flow(name, dst, src) not in planned and src not in shared
            if is_free and passed[src].isdisjoint(self._choosers(back)):
                found[Flow(name, dst, src)] = back
        return found

    def _choosers(self, route: Route) -> set[str]:
        """The switches on a route's way up."""
        heights = self._fabric.heights
        hops = (self._fabric.channels[hop] for path, _ in route for hop in path[1:])
        return {hop.src for hop in hops if heights[hop.dst] > heights[hop.src]}
