"""The demo on BGP routers: `observe` names the collisions, and `hosts` steers round them.

What the controller says is checked against the routers' own counters.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from statistics import fmean, median
from typing import Any

from hocket.controller.tasks import all_of, running
from hocket.emulation.experiments.lab import Lab, Say, open_lab
from hocket.emulation.experiments.machine_load import MachineLoad
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.workloads.worker import Worker
from hocket.proto.v1.controller_pb2 import State
from hocket.routing.flows import job_flows
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import scenario_from_document
from hocket.topology.fabric import Fabric, link_of

RUNS = 3
# Each job is a ring through the four pods, and every flow has the same size.
SCENARIO = {
    "fabric": {"kind": "fat-tree", "k": 4, "link_rate": "100Gbps"},
    "jobs": [
        {
            "name": name,
            "hosts": [f"h{first + 4 * pod}" for pod in range(4)],
            "phases": [{"compute": "40ms"}, {"collective": "all_reduce", "size": "3GB"}],
        }
        for first, name in enumerate(("gpt", "t5", "vit"))
    ],
}

_TIMED_ITERATIONS = 4
_PATIENCE_S = 60


@dataclass(frozen=True)
class Run:
    """The jobs on one set of connections.

    `counted` are the links that the counters show to carry several flows, and `named` those on
    which the controller reports a collision. `predicted_speedup` is its forecast for steering.
    """

    seconds: dict[str, float]
    counted: list[str]
    named: list[str]
    predicted_speedup: float | None

    @property
    def mean_s(self) -> float:
        return fmean(self.seconds.values())


@dataclass(frozen=True)
class Cut:
    """A link that was cut under `hosts`, the longest iteration since, and when reports were right.

    `right_after_s` is None if the paths that the controller reports never matched the counters.
    """

    link: str
    longest_iteration_s: float
    right_after_s: float | None


@dataclass(frozen=True)
class HostsDemo:
    lab: Lab
    observe: list[Run]
    hosts: list[Run]
    cuts: list[Cut]
    doubts: list[str]

    @property
    def ideal_s(self) -> float:
        scenario = self.lab.scenario
        return ideal_seconds(scenario.fabric, scenario.jobs[0])

    def slowdown(self, runs: Sequence[Run]) -> float:
        return median(run.mean_s for run in runs) / self.ideal_s

    @property
    def speedup(self) -> float:
        return self.slowdown(self.observe) / self.slowdown(self.hosts)

    @property
    def predicted_speedup(self) -> float | None:
        known = [run.predicted_speedup for run in self.observe if run.predicted_speedup]
        return median(known) if known else None

    def to_document(self) -> dict[str, Any]:
        ways = {
            way: {"slowdown": self.slowdown(runs), "runs": [asdict(run) for run in runs]}
            for way, runs in (("observe", self.observe), ("hosts", self.hosts))
        }
        found = {
            "ideal_seconds": self.ideal_s,
            "speedup": self.speedup,
            "predicted_speedup": self.predicted_speedup,
            "cuts": list(map(asdict, self.cuts)),
            "doubts": self.doubts,
        }
        return self.lab.to_document() | ways | found


def run_hosts_demo(say: Say, runs: int = RUNS) -> HostsDemo:
    load = MachineLoad()
    found: dict[str, list[Run]] = {"observe": [], "hosts": []}
    with open_lab(scenario_from_document(SCENARIO), say, forwarding="hosts") as lab:
        for way, results in found.items():
            say(f"{way}: starting the controller")
            with replace(lab, forwarding=way).daemon(RoutingOptions(), lab.scenario.jobs) as daemon:
                for number in range(1, runs + 1):
                    say(f"{way}: run {number} of {runs}")
                    with _connected(lab, daemon, number) as jobs:
                        results.append(asyncio.run(jobs.measure(way, load)))
                        if way == "hosts" and number == runs:
                            cuts = [asyncio.run(jobs.cut_a_link(turn)) for turn in range(runs)]
    return HostsDemo(lab, found["observe"], found["hosts"], cuts, load.doubts())


@contextmanager
def _connected(lab: Lab, daemon: Daemon, seed: int) -> Iterator["_Jobs"]:
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Worker(lab.network, job, daemon.address, seed)))
            for job in lab.scenario.jobs
        ]
        for worker in workers:
            worker.connect()
        yield _Jobs(lab, daemon, workers)


@dataclass(frozen=True)
class _Jobs:
    lab: Lab
    daemon: Daemon
    workers: list[Worker]

    async def measure(self, way: str, load: MachineLoad) -> Run:
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            await all_of(*(worker.run(1) for worker in self.workers))
            if _is_settled(way, self.daemon.state()):
                break
            if time.monotonic() > deadline:
                raise self.daemon.failure(f"the paths were not known within {_PATIENCE_S} s")
        async with running(load.watch(self.lab.network.switches_waited_s)):
            seconds = await self._time()
        flows = await self._count_flows()
        fabric, seen = self.lab.scenario.fabric, self.daemon.observation()
        assert seen is not None
        steered_s = sum(gain.steered_seconds for gain in seen.gains)
        return Run(
            seconds,
            counted=sorted(_name(fabric, channel) for channel in flows if flows[channel] > 1),
            named=sorted(f"{each.src} > {each.dst}" for each in seen.collisions),
            predicted_speedup=(
                sum(gain.current_seconds for gain in seen.gains) / steered_s if steered_s else None
            ),
        )

    async def cut_a_link(self, turn: int) -> Cut:
        """Cut a link to a core while flows are on it, and then restore it."""
        network, fabric = self.lab.network, self.lab.scenario.fabric
        await self._until_reported_rightly()
        used = sorted(_reported_flows(fabric, self.daemon.state()))
        to_cores = [each for each in used if fabric.tiers.get(fabric.channels[each].dst) == 3]
        link = link_of(to_cores[turn * len(to_cores) // RUNS % len(to_cores)])
        self.lab.say(f"hosts: cutting {fabric.links[link]}")
        began = time.monotonic()
        await all_of(asyncio.to_thread(network.cut, link), self._count_flows())
        first_s = time.monotonic() - began
        longest_s, is_right = await self._until_reported_rightly()
        right_after_s = time.monotonic() - began if is_right else None
        network.restore(link)
        network.await_routes()
        return Cut(str(fabric.links[link]), max(first_s, longest_s), right_after_s)

    async def _until_reported_rightly(self) -> tuple[float, bool]:
        """Iterate until the counters match the report. Gives the longest iteration, and success."""
        longest_s, give_up_at = 0.0, time.monotonic() + _PATIENCE_S
        while (started := time.monotonic()) < give_up_at:
            counted = await self._count_flows()
            longest_s = max(longest_s, time.monotonic() - started)
            if counted == _reported_flows(self.lab.scenario.fabric, self.daemon.state()):
                return longest_s, True
        return longest_s, False

    async def _time(self) -> dict[str, float]:
        """A fast job goes on until the slowest has its iterations, so that none runs alone."""
        seconds: dict[str, list[float]] = {worker.job.name: [] for worker in self.workers}

        async def iterate(worker: Worker) -> None:
            while min(map(len, seconds.values())) < _TIMED_ITERATIONS:
                await worker.run(1)
                seconds[worker.job.name].append(worker.marks[-1] - worker.marks[-2])

        await all_of(*map(iterate, self.workers))
        return {name: median(times_s) for name, times_s in seconds.items()}

    async def _count_flows(self) -> Counter[int]:
        """The flows on each channel that leaves a router, by its bytes in one iteration."""
        network, scenario = self.lab.network, self.lab.scenario
        (flow_bytes,) = set(job_flows(scenario.fabric, scenario.jobs[0]).values())
        before = network.sent_bytes()
        await all_of(*(worker.run(1) for worker in self.workers))
        after = network.sent_bytes()
        return +Counter({out: round((after[out] - before[out]) / flow_bytes) for out in after})


def _is_settled(way: str, state: State) -> bool:
    if way == "hosts":
        return all(job.installed for job in state.jobs)
    seen = state.observation
    return not seen.flows_unknown and bool(seen.gains) and not any(g.modelled for g in seen.gains)


def _reported_flows(fabric: Fabric, state: State) -> Counter[int]:
    paths = (path for job in state.jobs for flow in job.flows for path in flow.paths)
    hops = (hop for path in paths for hop in zip(path.nodes[1:], path.ports[1:], strict=False))
    return Counter(channel for hop in hops if (channel := fabric.channel_at(*hop)) is not None)


def _name(fabric: Fabric, channel: int) -> str:
    return f"{fabric.channels[channel].src} > {fabric.channels[channel].dst}"
