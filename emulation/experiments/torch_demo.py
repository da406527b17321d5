"""The PyTorch demo: Hocket learns two unmodified DDP jobs, and moves them apart while they run."""

import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from itertools import permutations
from operator import gt
from statistics import median
from typing import Any, NamedTuple

from hocket.emulation.errors import LabError
from hocket.emulation.experiments.lab import Lab, Say, open_lab
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.pins import pinned
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob
from hocket.proto.v1.controller_pb2 import JobState
from hocket.routing.router import RoutingOptions, route
from hocket.simulation.document import scenario_from_document
from hocket.simulation.scenario import Scenario
from hocket.topology.paths import Paths
from hocket.traffic.profile import Collective, Compute, Profile

STEPS = 24
WARM_UP_STEPS = 2
WIDTH = 448
SCRIPT = (
    sys.executable,
    str(files("hocket.emulation.workloads") / "train_ddp.py"),
    *("--width", str(WIDTH)),
)
COMMAND = (*SCRIPT, "--steps", str(STEPS))
SCENARIO = {
    "fabric": {"kind": "fat-tree", "k": 4, "link_rate": "16Mbps"},
    "jobs": [
        {"name": "first", "hosts": ["h0", "h4", "h8", "h12"], "command": COMMAND, "pace": False},
        {"name": "second", "hosts": ["h1", "h5", "h9", "h13"], "command": COMMAND, "pace": False},
    ],
}

TIMEOUT_S = 600


class Step(NamedTuple):
    loss: str
    seconds: float


@dataclass(frozen=True)
class TrainedJob:
    """One job's steps. Those before `colliding_until` collided, and those in `apart` did not."""

    name: str
    steps: list[Step]
    colliding_until: int
    apart: range

    @property
    def colliding_s(self) -> float:
        return median(step.seconds for step in self.steps[WARM_UP_STEPS : self.colliding_until])

    @property
    def moved_s(self) -> float:
        return median(self.steps[index].seconds for index in self.apart)


@dataclass(frozen=True)
class Counters:
    """What the links between switches carried once the jobs were moved.

    `planned_share` is the share of all bytes that took planned links, and `evenness` is the bytes
    on the quietest planned link over those on the busiest link.
    """

    planned_links: int
    planned_share: float
    evenness: float


@dataclass(frozen=True)
class TorchDemo:
    lab: Lab
    alone: list[Step]
    jobs: list[TrainedJob]
    counters: Counters

    @property
    def alone_s(self) -> float:
        return median(step.seconds for step in self.alone[WARM_UP_STEPS:])

    def same_losses(self, job: TrainedJob) -> bool:
        return [step.loss for step in job.steps] == [step.loss for step in self.alone]

    def to_document(self) -> dict[str, Any]:
        jobs = [
            {
                "name": job.name,
                "colliding_seconds": job.colliding_s,
                "moved_seconds": job.moved_s,
                "same_losses": self.same_losses(job),
                "steps": [step._asdict() for step in job.steps],
            }
            for job in self.jobs
        ]
        found = {"alone_seconds": self.alone_s, "jobs": jobs, "counters": asdict(self.counters)}
        return self.lab.to_document() | found


def check_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise LabError(f"this demo needs PyTorch: {sys.executable} -m pip install torch")


def run_torch_demo(say: Say) -> TorchDemo:
    check_torch()
    scenario = scenario_from_document(SCENARIO)
    say("Loading the router. The first run compiles it, which takes up to a minute.")
    _compile_router(scenario)
    with open_lab(scenario, say) as lab:
        paths = Paths(lab.scenario.fabric)
        pairs = [pair for job in lab.scenario.jobs for pair in permutations(job.hosts, 2)]
        say("The lab's own rules put both jobs on the same links, as an unlucky hash would")
        with pinned(lab.network, (next(paths.between(*pair)) for pair in pairs)):
            alone = _train_alone(lab)
            with lab.daemon(RoutingOptions()) as daemon:
                return TorchDemo(lab, alone, *_train_both(lab, daemon))


def _compile_router(scenario: Scenario) -> None:
    """Left to the controller, compiling would outlast the jobs. It finds the result cached."""
    ring = Profile(4, (Compute(0.1), Collective("all_reduce", 1e6)))
    jobs = [replace(job, profile=ring) for job in scenario.jobs]
    plan = route(scenario.fabric, jobs[:1], RoutingOptions())
    route(scenario.fabric, jobs, RoutingOptions(), plan)


def _train_alone(lab: Lab) -> list[Step]:
    lab.say("Training one job alone, with no agent and no controller")
    with CommandJob(lab.network, lab.scenario.jobs[0], COMMAND, None, number=0) as ranks:
        wait_for(lambda: not ranks.is_running(), "the job to finish", TIMEOUT_S)
    return steps_of(ranks)


def _train_both(lab: Lab, daemon: Daemon) -> tuple[list[TrainedJob], Counters]:
    lab.say("Training both jobs under `hocket run`, with nothing declared")
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(CommandJob(lab.network, job, COMMAND, daemon.address, number))
            for number, job in enumerate(lab.scenario.jobs, 1)
        ]
        line_up(jobs)

        def progress() -> list[int]:
            return [len(steps_of(ranks)) for ranks in jobs]

        def steps_when(what: str, condition: Callable[[], bool]) -> list[int]:
            def happened() -> bool:
                daemon.check_alive()
                if not all(ranks.is_running() for ranks in jobs):
                    raise daemon.failure(f"a job ended before {what}")
                return condition()

            wait_for(happened, f"the moment when {what}", TIMEOUT_S)
            return progress()

        first = steps_when("a profile was learned", lambda: bool(_routed(daemon)))
        both = steps_when("both were routed", lambda: len(_routed(daemon)) == len(jobs))
        lab.say(f"Hocket learned both profiles and installed their paths by step {max(both)}")
        # The step under way when the paths changed is neither before nor after.
        since = steps_when("another step", lambda: all(map(gt, progress(), both)))
        routed, before = _routed(daemon), lab.network.sent_bytes()

        def near_the_end() -> bool:
            """Counting starts again if the paths change, since it checks the last ones."""
            nonlocal routed, before
            now = _routed(daemon)
            if len(now) == len(jobs) and _hops_of(now) != _hops_of(routed):
                lab.say(f"Hocket changed a path again by step {max(progress())}")
                routed, before = now, lab.network.sent_bytes()
            return max(progress()) >= STEPS - 1

        until = steps_when("its last step", near_the_end)
        counters = _read_counters(lab, routed, before)
        wait_for(lambda: not any(r.is_running() for r in jobs), "the jobs to finish", TIMEOUT_S)
    trained = [
        TrainedJob(ranks.job.name, steps_of(ranks), max(end, WARM_UP_STEPS + 1), range(*apart))
        for ranks, end, *apart in zip(jobs, first, since, until, strict=True)
    ]
    if not all(job.apart for job in trained):
        raise LabError("the jobs were moved too late to time a step")
    return trained, counters


def line_up(jobs: Sequence[CommandJob]) -> None:
    """Holds each job after its first step: loading PyTorch can leave them many steps apart."""

    def all_held() -> bool:
        stepped = [ranks for ranks in jobs if not ranks.is_running() or steps_of(ranks)]
        for ranks in stepped:
            ranks.pause()
        return len(stepped) == len(jobs)

    wait_for(all_held, "each job's first step", TIMEOUT_S)
    for ranks in jobs:
        ranks.resume()


def steps_of(ranks: CommandJob) -> list[Step]:
    lines = re.findall(r"^step \d+ loss (\S+) seconds (\S+)\n", ranks.output(), re.MULTILINE)
    return [Step(loss, float(seconds)) for loss, seconds in lines]


def _routed(daemon: Daemon) -> list[JobState]:
    jobs = daemon.state().jobs
    learned = JobState.PROFILE_SOURCE_LEARNED
    return [job for job in jobs if job.profile_source == learned and job.installed and job.flows]


def _hops_of(jobs: Sequence[JobState]) -> set[tuple[str, int]]:
    """Each node on a planned path, with the port by which the path leaves it."""
    paths = (path for job in jobs for flow in job.flows for path in flow.paths)
    return {hop for path in paths for hop in zip(path.nodes, path.ports, strict=False)}


def _read_counters(lab: Lab, jobs: Sequence[JobState], before: dict[int, int]) -> Counters:
    fabric = lab.scenario.fabric
    sent = {
        channel: count - before[channel]
        for channel, count in lab.network.sent_bytes().items()
        if fabric.channels[channel].dst in fabric.switches
    }
    channels = {fabric.channel_at(*hop) for hop in _hops_of(jobs)}
    planned = [count for channel, count in sent.items() if channel in channels]
    total = sum(sent.values())
    return Counters(len(planned), sum(planned) / total, min(planned) / max(sent.values()))
