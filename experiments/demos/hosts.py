"""The demos on routers: `observe` names the collisions, and `hosts` or `bgp` steers round them.

What the controller says is checked against the routers' own counters.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from statistics import fmean, median

from hocket.controller.tasks import all_of, running
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.trials.lab import Lab
from hocket.emulation.trials.machine_load import MachineLoad
from hocket.emulation.workloads.worker import Worker
from hocket.experiments.demos.results import DemoResults, Treatment
from hocket.proto.v1.controller_pb2 import State
from hocket.routing.flows import job_flows
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds
from hocket.topology.fabric import Fabric, link_of

_RUNS = 3
_TIMED_ITERATIONS = 4
_PATIENCE_S = 60


@dataclass(frozen=True)
class _Draw:
    """The jobs on one set of connections.

    `counted` are the links that the counters show to carry several flows, and `named` those on
    which the controller reports a collision. `predicted_speedup` is its forecast for steering.
    """

    seconds: dict[str, float]
    counted: list[str]
    named: list[str]
    predicted_speedup: float | None


@dataclass(frozen=True)
class _Cut:
    """A link that was cut while steering, the longest iteration since, and when reports were right.

    `right_after_s` is None if the paths that the controller reports never matched the counters.
    """

    link: str
    longest_iteration_s: float
    right_after_s: float | None


def measure(lab: Lab, quick: bool) -> DemoResults:
    load, runs = MachineLoad(), 1 if quick else _RUNS
    draws: dict[str, list[_Draw]] = {"observe": [], lab.forwarding: []}
    for way, found in draws.items():
        lab.say(f"{way}: starting the controller")
        with replace(lab, forwarding=way).daemon(RoutingOptions(), lab.scenario.jobs) as daemon:
            for number in range(1, runs + 1):
                lab.say(f"{way}: run {number} of {runs}")
                with _connected(lab, daemon, number) as jobs:
                    found.append(asyncio.run(jobs.measure(way, load)))
                    if way == lab.forwarding and number == runs:
                        cuts = [asyncio.run(jobs.cut_a_link(turn)) for turn in range(runs)]
    details = {way: list(map(asdict, found)) for way, found in draws.items()}
    return DemoResults(
        {way: Treatment([draw.seconds for draw in found]) for way, found in draws.items()},
        "ideal",
        {job.name: ideal_seconds(lab.scenario.fabric, job) for job in lab.scenario.jobs},
        list(_remarks(draws, cuts)),
        details | {"cuts": list(map(asdict, cuts))},
        load.doubts(),
    )


def _remarks(draws: Mapping[str, Sequence[_Draw]], cuts: Sequence[_Cut]) -> Iterator[str]:
    if speedups := [draw.predicted_speedup for draw in draws["observe"] if draw.predicted_speedup]:
        yield f"Under observe, Hocket predicted {1 - 1 / fmean(speedups):.0%} less."
    for way, found in draws.items():
        counts = ", ".join(str(len(draw.counted)) for draw in found)
        wrong = sorted({link for draw in found for link in {*draw.named} ^ {*draw.counted}})
        verdict = f"was WRONG about {', '.join(wrong)}" if wrong else "named the same"
        yield f"Under {way}, the routers' counters showed {counts} shared links. Hocket {verdict}."
    for cut in cuts:
        when = f"after {cut.right_after_s:.1f} s" if cut.right_after_s else "NEVER"
        yield (
            f"With {cut.link} cut, the longest iteration took {cut.longest_iteration_s:.1f} s, "
            f"and the reported paths matched the counters {when}."
        )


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

    async def measure(self, way: str, load: MachineLoad) -> _Draw:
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
        if seen is None:
            planned = _reported_flows(fabric, self.daemon.state())
            return _Draw(seconds, _shared(fabric, flows), _shared(fabric, planned), None)
        steered_s = sum(gain.steered_seconds for gain in seen.gains)
        return _Draw(
            seconds,
            counted=_shared(fabric, flows),
            named=sorted(f"{each.src} > {each.dst}" for each in seen.collisions),
            predicted_speedup=(
                sum(gain.current_seconds for gain in seen.gains) / steered_s if steered_s else None
            ),
        )

    async def cut_a_link(self, turn: int) -> _Cut:
        """Cut a link to a core while flows are on it, and then restore it."""
        network, fabric = self.lab.network, self.lab.scenario.fabric
        await self._until_reported_rightly()
        used = sorted(_reported_flows(fabric, self.daemon.state()))
        to_cores = [each for each in used if fabric.tiers.get(fabric.channels[each].dst) == 3]
        link = link_of(to_cores[turn * len(to_cores) // _RUNS % len(to_cores)])
        self.lab.say(f"{self.lab.forwarding}: cutting {fabric.links[link]}")
        began = time.monotonic()
        await all_of(asyncio.to_thread(network.cut, link), self._count_flows())
        first_s = time.monotonic() - began
        longest_s, is_right = await self._until_reported_rightly()
        right_after_s = time.monotonic() - began if is_right else None
        network.restore(link)
        network.await_routes()
        return _Cut(str(fabric.links[link]), max(first_s, longest_s), right_after_s)

    async def _until_reported_rightly(self) -> tuple[float, bool]:
        """Iterate until the counters match the report. Gives the longest iteration, and success."""
        longest_s, give_up_at = 0.0, time.monotonic() + _PATIENCE_S
        while (started := time.monotonic()) < give_up_at:
            counted = await self._count_flows()
            longest_s = max(longest_s, time.monotonic() - started)
            state = self.daemon.state()
            reported = _reported_flows(self.lab.scenario.fabric, state)
            # Under bgp, a job is left to hashing where routes would be worse.
            is_whole = self.lab.forwarding != "bgp" or all(job.flows for job in state.jobs)
            if counted == reported or not (is_whole or reported - counted):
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
    if way != "observe":
        return all(job.installed for job in state.jobs)
    seen = state.observation
    return not seen.flows_unknown and bool(seen.gains) and not any(g.modelled for g in seen.gains)


def _reported_flows(fabric: Fabric, state: State) -> Counter[int]:
    paths = (path for job in state.jobs for flow in job.flows for path in flow.paths)
    hops = (hop for path in paths for hop in zip(path.nodes[1:], path.ports[1:], strict=False))
    return Counter(channel for hop in hops if (channel := fabric.channel_at(*hop)) is not None)


def _shared(fabric: Fabric, flows: Counter[int]) -> list[str]:
    channels = (fabric.channels[channel] for channel in flows if flows[channel] > 1)
    return sorted(f"{channel.src} > {channel.dst}" for channel in channels)
