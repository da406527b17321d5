"""Between a policy's arrays and a plan's mapping.

A plan from `route` keeps its arrays and spells out a job's routes only when they are read. That is
what lets a replan of 30,000 pairs skip the jobs that did not change.
"""

from collections.abc import ItemsView, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import chain, pairwise, repeat
from math import lcm

import numpy as np

from hocket.routing.kernels import Channels, Ints, reverse_each
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Flow, PathShare, Plan, Route
from hocket.routing.problem import JobModel, Problem, Routing
from hocket.traffic.job import Job

_FINEST_SHARE = 1024
_CHUNK = 2048


class JobRoutes:
    def __init__(self, model: JobModel, paths: Channels, parts: Ints) -> None:
        self.model, self.paths, self.parts = model, paths, parts

    @cached_property
    def spelled_out(self) -> dict[Flow, Route]:
        return dict(self.stream())

    def after(self, old: "JobRoutes") -> "JobRoutes":
        """These routes, or `old` if they are the same. What it has spelled out is used again."""
        if old.model is not self.model or old.paths.shape != self.paths.shape:
            return self
        differs = (old.paths != self.paths).any(axis=(1, 2)) | (old.parts != self.parts).any(axis=1)
        if not differs.any():
            return old
        if "spelled_out" in vars(old) and np.array_equal(old.parts.any(1), self.parts.any(1)):
            self.spelled_out = old.spelled_out | dict(self._spell(np.flatnonzero(differs)))
        return self

    def stream(self) -> Iterator[tuple[Flow, Route]]:
        chunks = (slice(first, first + _CHUNK) for first in range(0, len(self.parts), _CHUNK))
        return chain.from_iterable(map(self._spell, chunks))

    def _spell(self, pairs: slice | Ints) -> Iterator[tuple[Flow, Route]]:
        layout, demand, parts = self.model.layout, self.model.demand, self.parts[pairs]
        pair, way = np.nonzero(parts)
        src, dst = demand.src[pairs][pair], demand.dst[pairs][pair]
        between = self.paths[pairs][pair, way]
        hops = (between >= 0).sum(axis=1)
        whole = np.column_stack((layout.host_channel[src], between, hops))
        whole[np.arange(len(pair)), hops + 1] = reverse_each(layout.host_channel[dst])
        rows = zip(*whole.T.tolist(), strict=True)
        paths = [row[:length] for row, length in zip(rows, (hops + 2).tolist(), strict=True)]
        if len(layout.bond_ports):
            paths = [tuple(hop for hop in path if hop < layout.real_channels) for path in paths]
        ways = tuple(map(PathShare, paths, (parts[pair, way] / parts.sum(axis=1)[pair]).tolist()))
        first = np.flatnonzero(np.diff(pair, prepend=-1))
        routes = [ways[begin:end] for begin, end in pairwise([*first.tolist(), len(ways)])]
        names = (map(layout.host_names.__getitem__, end[first].tolist()) for end in (src, dst))
        return zip(map(Flow, repeat(self.model.job.name), *names), routes, strict=True)


class RouteTable(Mapping[Flow, Route]):
    """The routes of a plan from `route`. The jobs in `too_fine` are no part of `problem`."""

    def __init__(
        self,
        problem: Problem,
        options: RoutingOptions,
        routing: Routing,
        current: Plan | None,
        too_fine: Sequence[Job],
    ) -> None:
        self.problem, self.options, self.routing = problem, options, routing
        self.too_fine = too_fine
        earlier = table_of(current)
        self.by_job: dict[str, JobRoutes] = {}
        for index, model in enumerate(problem.models):
            pairs = problem.pairs_of(index)
            routes = JobRoutes(model, routing.paths[pairs].copy(), routing.parts[pairs].copy())
            old = earlier.by_job.get(model.job.name) if earlier is not None else None
            self.by_job[model.job.name] = routes.after(old) if old else routes

    def __getitem__(self, flow: Flow) -> Route:
        if flow[0] not in self.by_job:
            raise KeyError(flow)
        return self.by_job[flow[0]].spelled_out[flow]

    def __iter__(self) -> Iterator[Flow]:
        return chain.from_iterable(routes.spelled_out for routes in self.by_job.values())

    def __len__(self) -> int:
        return int(self.routing.placed.sum())

    def items(self) -> ItemsView[Flow, Route]:
        merged: dict[Flow, Route] = {}
        for routes in self.by_job.values():
            merged |= routes.spelled_out
        return merged.items()

    def __repr__(self) -> str:
        return repr(dict(self.items()))


def table_of(plan: Plan | None) -> RouteTable | None:
    return plan.routes if plan and isinstance(plan.routes, RouteTable) else None


def stream_routes(plan: Plan) -> Iterator[tuple[Flow, Route]]:
    """`plan.routes.items()` for one pass, without keeping what it spells out."""
    table = table_of(plan)
    if table is None:
        return iter(plan.routes.items())
    return chain.from_iterable(routes.stream() for routes in table.by_job.values())


def routing_of(problem: Problem, plan: Plan, max_paths: int) -> Routing:
    """A plan's routes for this problem's pairs, less those with too many paths or too long ones.

    Whether the paths still work is not checked here.
    """
    table = table_of(plan)
    if table is not None and table.options.policy == "ecmp":
        # Hashing takes a path for each queue pair, however many there are.
        max_paths = max(max_paths, table.routing.parts.shape[1])
    routing = problem.unrouted(max_paths)
    for index, model in enumerate(problem.models):
        pairs = problem.pairs_of(index)
        paths, parts = routing.paths[pairs], routing.parts[pairs]
        old = table.by_job.get(model.job.name) if table is not None else None
        if old and old.model is model and old.paths.shape == paths.shape:
            paths[:], parts[:] = old.paths, old.parts
        elif old or table is None:
            _read_routes(model, plan.routes, paths, parts)
    names = {job.name for job in problem.jobs}
    pacing = {name: slot for name, slot in plan.pacing.items() if name in names}
    return Routing(routing.paths, routing.parts, pacing)


def _read_routes(
    model: JobModel, routes: Mapping[Flow, Route], paths: Channels, parts: Ints
) -> None:
    layout, demand = model.layout, model.demand
    names, (_, ways, width) = layout.host_names, paths.shape
    for pair, (src, dst) in enumerate(zip(demand.src.tolist(), demand.dst.tolist(), strict=True)):
        route = routes.get(Flow(model.job.name, names[src], names[dst]), ())
        if not all(
            path and 0 <= min(path) <= max(path) < layout.real_channels for path, _ in route
        ):
            continue
        inner = [layout.inner_path(path) for path, _ in route]
        if len(route) <= ways and all(len(path) <= width for path in inner):
            for way, count in enumerate(connections(tuple(share for _, share in route))):
                paths[pair, way, : len(inner[way])], parts[pair, way] = inner[way], count


@lru_cache(maxsize=4096)
def connections(shares: tuple[float, ...]) -> tuple[int, ...]:
    """The smallest whole numbers in the proportions of `shares`."""
    fractions = [Fraction(share).limit_denominator(_FINEST_SHARE) for share in shares]
    total = min(lcm(*(fraction.denominator for fraction in fractions)), _FINEST_SHARE**2)
    return tuple(round(fraction * total) for fraction in fractions)
