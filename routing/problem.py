"""A fabric and its jobs as the arrays that policies work on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from hocket.routing.cables import Trunks, trunks_of
from hocket.routing.demand import Demand, demand_of
from hocket.routing.fluid.ideal import Schedule, ideal_schedule
from hocket.routing.fluid.links import Usage
from hocket.routing.fluid.sampler import Sampler
from hocket.routing.fluid.workload import Workload
from hocket.routing.granularity import paths_allowed
from hocket.routing.incast import Incast, incast_of
from hocket.routing.kernels import Channels, Flags, Floats, Ints, joined, offsets, reverse_each
from hocket.routing.options import RoutingOptions, Way
from hocket.routing.patterns import Patterns, distinct_steps, excess_when_slowed, patterns_of
from hocket.routing.plan import Flow, Slot
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Layout, Paths
from hocket.traffic.job import Job

OVERLOADS = (1.15, 1.4, 2.0, 3.0)


class JobModel:
    """All that is derived from one job and the wiring. A replan keeps it while the job stays."""

    def __init__(self, layout: Layout, job: Job) -> None:
        self.layout = layout
        self.job = job
        self.demand: Demand = demand_of(layout, job)
        self.schedule: Schedule = ideal_schedule(layout, self.demand)

    @cached_property
    def bytes_per_iteration(self) -> Floats:
        total = np.zeros(len(self.demand.src))
        for step, times in distinct_steps(self.demand):
            total[step.pairs] += step.size_bytes * times
        return total

    @cached_property
    def patterns(self) -> Patterns:
        return patterns_of(self.layout, self.demand, self.schedule)

    @cached_property
    def incast(self) -> Incast | None:
        return incast_of(self.layout, self.demand, self.schedule.period_s)

    @cached_property
    def excess_by_overload(self) -> Floats:
        """The job's excess when one pattern alone meets each of `OVERLOADS`."""
        of_step = self.patterns.of_step
        return excess_when_slowed(self.layout, self.demand, self.schedule, of_step, OVERLOADS)


# A model holds its layout and its job, so their ids stay theirs for as long as it is in here.
_MODELS: WeakValueDictionary[tuple[int, int], JobModel] = WeakValueDictionary()


def model_of(layout: Layout, job: Job) -> JobModel:
    """The job's model, which is built again only if nothing holds it any more."""
    layout = layout.original  # No job's own time depends on the rates between switches.
    key = id(layout), id(job)
    return _MODELS.get(key) or _MODELS.setdefault(key, JobModel(layout, job))


class Ends(NamedTuple):
    """The nodes that each pair's hosts hang off, and the hops between them, or -1 for no path."""

    src: Ints
    dst: Ints
    hops: Ints


@dataclass(frozen=True, eq=False)
class Routing:
    """Pair i sends `parts[i, k]` of its connections by the switch channels `paths[i, k]`.

    Paths are padded with -1. A pair whose parts are all 0 is left to the switches' hashing.
    """

    paths: Channels
    parts: Ints
    pacing: Mapping[str, Slot] = field(default_factory=dict)

    def copy(self) -> "Routing":
        return Routing(self.paths.copy(), self.parts.copy(), self.pacing)

    def tidied(self) -> "Routing":
        """The same routing, with each pair's largest path first and its parts in lowest terms."""
        if self.parts.shape[1] == 1:
            return Routing(self.paths, np.minimum(self.parts, 1), self.pacing)
        order = np.argsort(-self.parts, axis=1, kind="stable")
        parts = np.take_along_axis(self.parts, order, axis=1)
        parts //= np.maximum(np.gcd.reduce(parts, axis=1), 1)[:, None]
        return Routing(
            np.take_along_axis(self.paths, order[:, :, None], axis=1), parts, self.pacing
        )

    def without(self, pairs: Flags) -> "Routing":
        """A copy in which these pairs have no route."""
        routing = self.copy()
        routing.paths[pairs], routing.parts[pairs] = -1, 0
        return routing

    def widened(self, ways: int) -> "Routing":
        """A copy with room for at least this many paths a pair."""
        more = (0, max(ways - self.parts.shape[1], 0))
        paths = np.pad(self.paths, ((0, 0), more, (0, 0)), constant_values=-1)
        return Routing(paths, np.pad(self.parts, ((0, 0), more)), self.pacing)

    @property
    def placed(self) -> Flags:
        return np.asarray(self.parts.any(axis=1))


class Problem:
    """The pairs of all placed jobs, numbered end to end in the order of the jobs' names.

    `way` says what becomes of their routes. It is that of the `earlier` problem unless given.
    """

    def __init__(
        self,
        fabric: Fabric,
        jobs: Iterable[Job],
        earlier: "Problem | None" = None,
        way: Way | None = None,
    ) -> None:
        self.way: Way = way or (earlier.way if earlier else "openflow")
        self.paths: Paths = Paths(fabric, earlier.paths if earlier else None)
        self.layout = layout = self.paths.layout
        known = earlier.models if earlier and earlier.layout.original is layout.original else []
        by_name = {model.job.name: model for model in known}
        self.jobs = sorted((job for job in jobs if job.hosts), key=lambda job: job.name)
        self.models: list[JobModel] = [
            model
            if (model := by_name.get(job.name)) and model.job == job
            else model_of(layout, job)
            for job in self.jobs
        ]
        self.ideal_s = np.array([model.schedule.period_s for model in self.models], np.float64)
        # In proportion to importance, large jobs would take the free links and starve the small.
        weight = np.sqrt([job.importance for job in self.jobs])
        self.weight: Floats = weight * len(weight) / (weight.sum() or 1)
        was_bytes_per_s = (earlier.layout if earlier and known else layout).bytes_per_s
        self.is_slowed: Flags = layout.bytes_per_s < was_bytes_per_s
        """The channels that are slower than in the earlier problem."""
        self.has_more_room = earlier is not None and bool(
            set(earlier.models) - set(self.models)
            or earlier.paths.fabric.down - fabric.down
            or (layout.bytes_per_s > was_bytes_per_s).any()
        )
        self.is_new = np.array([by_name.get(m.job.name) is not m for m in self.models], np.bool_)
        self.first_pair = offsets([len(model.demand.src) for model in self.models])
        self.job_of_pair = np.repeat(np.arange(len(self.jobs)), np.diff(self.first_pair))
        src, dst = (
            joined(m.demand.src for m in self.models),
            joined(m.demand.dst for m in self.models),
        )
        leaving, arriving = layout.host_channel[src], layout.host_channel[dst]
        self.first_channel, self.last_channel = leaving, reverse_each(arriving)
        start, goal = layout.head[leaving].astype(np.int64), layout.head[arriving].astype(np.int64)
        self.ends = Ends(start, goal, self.paths.hops_between(src, dst))

    @property
    def pairs(self) -> int:
        return len(self.job_of_pair)

    def pairs_of(self, job: int) -> slice:
        return slice(self.first_pair[job], self.first_pair[job + 1])

    def flows(self, which: Flags) -> list[Flow]:
        names = self.layout.host_names
        return [
            Flow(model.job.name, names[model.demand.src[pair]], names[model.demand.dst[pair]])
            for job, model in enumerate(self.models)
            for pair in np.flatnonzero(which[self.pairs_of(job)])
        ]

    def per_pair(self, of_job: Callable[[Job], int]) -> Ints:
        """A number that each pair takes from its job."""
        return np.array([of_job(job) for job in self.jobs], np.int64)[self.job_of_pair]

    def ways(self, options: RoutingOptions) -> int:
        """The most paths that any pair may take."""
        if self.way == "bgp":
            return options.max_paths or 1
        return options.max_paths or max((paths_allowed(job, None) for job in self.jobs), default=1)

    def jobs_with(self, pairs: Flags) -> Flags:
        """The jobs that own any of these pairs."""
        return np.bincount(self.job_of_pair[pairs], minlength=len(self.jobs)) > 0

    @property
    def demands(self) -> list[Demand]:
        return [model.demand for model in self.models]

    @cached_property
    def trunks(self) -> Trunks | None:
        return trunks_of(self.paths, self.way)

    @cached_property
    def leader(self) -> Ints:
        """The pair whose route each pair must take, which is its own except under `bgp`.

        There, a job's pairs from one switch to one NIC go as one, and the heaviest leads.
        """
        if self.way != "bgp":
            return np.arange(self.pairs)
        start = self.job_of_pair * len(self.layout.heights) + self.ends.src
        key = start * len(self.layout.tail) + self.last_channel
        key = np.where(self.ends.hops > 0, key, -1 - np.arange(self.pairs))
        order = np.lexsort((-self.mean_bytes_per_s, key))
        return order[np.searchsorted(key[order], key)]

    @cached_property
    def leads(self) -> Flags:
        return np.asarray(self.leader == np.arange(self.pairs))

    @cached_property
    def incasts(self) -> dict[int, Incast]:
        """The jobs that have an incast, by number."""
        return {job: model.incast for job, model in enumerate(self.models) if model.incast}

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.layout, self.demands, [model.schedule for model in self.models])

    @property
    def workload(self) -> Workload:
        return self.sampler.workload

    @cached_property
    def transfers_a_round(self) -> float:
        """A measure of work: all jobs' transfers and phases in one iteration of the slowest."""
        counts = [sum(len(step.pairs) + 1 for step in model.demand.steps) for model in self.models]
        busy = self.ideal_s > 0
        rounds = self.ideal_s.max(initial=0) / self.ideal_s[busy]
        return max(1.0, float(np.array(counts)[busy] @ rounds))

    @cached_property
    def mean_bytes_per_s(self) -> Floats:
        """What each pair sends on average while its job runs at full speed."""
        sizes = joined((model.bytes_per_iteration for model in self.models), np.float64)
        return np.asarray(sizes / self.ideal_s[self.job_of_pair])

    def unrouted(self, max_paths: int) -> Routing:
        width = max(1, self.ends.hops.max(initial=0))
        paths = np.full((self.pairs, max_paths, width), -1, np.int32)
        return Routing(paths, np.zeros((self.pairs, max_paths), np.int64))

    def usage(self, routing: Routing) -> Usage:
        pair, way, hop = np.nonzero((routing.paths >= 0) & (routing.parts > 0)[:, :, None])
        share = routing.parts[pair, way] / routing.parts.sum(axis=1)[pair]
        between = Usage(pair, routing.paths[pair, way, hop].astype(np.int64), share)
        return self.with_host_links(between, np.flatnonzero(routing.placed))

    def with_host_links(self, between: Usage, pairs: Ints) -> Usage:
        """Complete the use of switch channels with the two host links of each of `pairs`."""
        pair = np.concatenate((pairs, between.pair, pairs))
        channel = joined((self.first_channel[pairs], between.channel, self.last_channel[pairs]))
        share = np.concatenate((np.ones(len(pairs)), between.share, np.ones(len(pairs))))
        order = np.argsort(pair, kind="stable")
        return Usage(pair[order], channel[order], share[order])
