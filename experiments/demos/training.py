"""The demos of two unmodified DDP jobs, of which nothing is declared.

Under `openflow` and `bgp`, Hocket learns them and moves them apart while they run. Under `hosts`,
it steers their connections as they open.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import permutations
from operator import gt
from statistics import median

from hocket.controller.tasks import running
from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.pins import pinned
from hocket.emulation.trials.lab import Lab
from hocket.emulation.trials.machine_load import MachineLoad
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob
from hocket.emulation.workloads.ddp import SCRIPT, TIMEOUT_S, PrintedStep, line_up, steps_of
from hocket.experiments.demos.results import DemoResults, JobTimes, Treatment
from hocket.proto.v1.controller_pb2 import JobState
from hocket.routing.options import RoutingOptions
from hocket.routing.router import route
from hocket.simulation.document import scenario_from_document
from hocket.simulation.scenario import Scenario
from hocket.topology.paths import Paths
from hocket.traffic.profile import Collective, Compute, Profile

_STEPS_TO_MOVE = 24
_STEPS_TO_STEER = 10
_WARM_UP_STEPS = 2
_HOSTS = {"first": ["h0", "h4", "h8", "h12"], "second": ["h1", "h5", "h9", "h13"]}

_Steps = dict[str, list[PrintedStep]]


def scenario() -> Scenario:
    jobs = [
        {"name": name, "hosts": hosts, "command": SCRIPT, "pace": False}
        for name, hosts in _HOSTS.items()
    ]
    fabric = {"kind": "fat-tree", "k": 4, "link_rate": "16Mbps"}
    return scenario_from_document({"fabric": fabric, "jobs": jobs})


def measure_steered(lab: Lab, quick: bool) -> DemoResults:
    """Each way has a new controller, which remembers no profile."""
    load, trained = MachineLoad(), {}
    alone = _train(lab, _STEPS_TO_STEER, None, load)
    for way in ("observe", "hosts"):
        lab.say(f"{way}: training both jobs under `hocket run --steering ports`")
        with replace(lab, forwarding=way).daemon(RoutingOptions()) as daemon:
            trained[way] = _train(lab, _STEPS_TO_STEER, daemon, load)
    timed = {way: _step_times(steps) for way, steps in trained.items()}
    remark = "The run under observe is one draw of the routers' hash, which can be a lucky one."
    return _results(timed, alone, trained.values(), remark, {}, load)


def measure_moved(lab: Lab, quick: bool) -> DemoResults:
    _compile_router(lab.scenario)
    load = MachineLoad()
    with _at_first(lab) as before:
        alone = _train(lab, _STEPS_TO_MOVE, None, load)
        lab.say("Training both jobs under `hocket run`, with nothing declared")
        with lab.daemon(RoutingOptions()) as daemon, _started(lab, _STEPS_TO_MOVE, daemon) as jobs:
            colliding, apart, counters = _follow_the_move(lab, daemon, jobs)
            steps = _finish(lab, jobs, load)
    timed = {
        label: {job: _median_s(steps[job][span]) for job, span in zip(steps, spans, strict=True)}
        for label, spans in ((before, colliding), ("moved", apart))
    }
    remark = (
        "By the switches' counters, {planned_share:.0%} of the bytes between them then took the "
        "{planned_links} planned links,\nand the quietest of those carried {evenness:.0%} as much "
        "as the busiest link."
    ).format_map(counters)
    return _results(timed, alone, [steps], remark, {"counters": counters}, load)


@contextmanager
def _at_first(lab: Lab) -> Iterator[str]:
    """Set the paths that the jobs start on, and give them a name."""
    if lab.forwarding == "bgp":
        yield "hashed"  # A rule of the lab's own would outrank the host routes.
        return
    paths = Paths(lab.scenario.fabric)
    pairs = [pair for job in lab.scenario.jobs for pair in permutations(job.hosts, 2)]
    lab.say("The lab's own rules put both jobs on the same links, as an unlucky hash would")
    with pinned(lab.network, (next(paths.between(*pair)) for pair in pairs)):
        yield "colliding"


def _results(
    timed: Mapping[str, JobTimes],
    alone: _Steps,
    trained: Iterable[_Steps],
    remark: str,
    details: dict[str, object],
    load: MachineLoad,
) -> DemoResults:
    losses = [step.loss for step in alone["first"]]
    same = all([step.loss for step in steps] == losses for run in trained for steps in run.values())
    return DemoResults(
        {label: Treatment([seconds]) for label, seconds in timed.items()},
        "alone",
        dict.fromkeys(_HOSTS, _step_times(alone)["first"]),
        [f"The losses were {'equal to' if same else 'DIFFERENT from'} those alone.", remark],
        details | {"losses": losses, "same_losses": same},
        load.doubts(),
    )


def _median_s(steps: Sequence[PrintedStep]) -> float:
    return median(step.seconds for step in steps)


def _step_times(trained: _Steps) -> JobTimes:
    return {job: _median_s(steps[_WARM_UP_STEPS:]) for job, steps in trained.items()}


def _train(lab: Lab, steps: int, daemon: Daemon | None, load: MachineLoad) -> _Steps:
    with _started(lab, steps, daemon) as jobs:
        return _finish(lab, jobs, load)


@contextmanager
def _started(lab: Lab, steps: int, daemon: Daemon | None) -> Iterator[list[CommandJob]]:
    """Start both jobs under a controller, or with none the first job alone."""
    command, jobs = (*SCRIPT, "--steps", str(steps)), lab.scenario.jobs
    if not daemon:
        lab.say("Training one job alone, with no agent and no controller")
    address = daemon.address if daemon else None
    with ExitStack() as stack:
        started = [
            stack.enter_context(CommandJob(lab.network, job, command, address, number))
            for number, job in (enumerate(jobs, 1) if daemon else enumerate(jobs[:1]))
        ]
        line_up(started)
        yield started


def _finish(lab: Lab, jobs: Sequence[CommandJob], load: MachineLoad) -> _Steps:
    def have_ended() -> bool:
        return not any(ranks.is_running() for ranks in jobs)

    async def wait() -> None:
        async with running(load.watch(lab.network.switches_waited_s)):
            await asyncio.to_thread(wait_for, have_ended, "the jobs to finish", TIMEOUT_S)

    asyncio.run(wait())
    return {ranks.job.name: steps_of(ranks) for ranks in jobs}


def _compile_router(scenario: Scenario) -> None:
    """Left to the controller, compiling would outlast the jobs. It finds the result cached."""
    ring = Profile(4, (Compute(0.1), Collective("all_reduce", 1e6)))
    jobs = [replace(job, profile=ring) for job in scenario.jobs]
    plan = route(scenario.fabric, jobs[:1], RoutingOptions())
    route(scenario.fabric, jobs, RoutingOptions(), plan)


def _follow_the_move(
    lab: Lab, daemon: Daemon, jobs: Sequence[CommandJob]
) -> tuple[list[slice], list[slice], dict[str, float]]:
    """Give each job's steps before it was moved and after, and what the links then carried."""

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
        return max(progress()) >= _STEPS_TO_MOVE - 1

    until = steps_when("its last step", near_the_end)
    if not all(map(gt, until, since)):
        raise LabError("the jobs were moved too late to time a step")
    colliding = [slice(_WARM_UP_STEPS, max(end, _WARM_UP_STEPS + 1)) for end in first]
    return colliding, list(map(slice, since, until)), _read_counters(lab, routed, before)


def _routed(daemon: Daemon) -> list[JobState]:
    jobs = daemon.state().jobs
    learned = JobState.PROFILE_SOURCE_LEARNED
    return [job for job in jobs if job.profile_source == learned and job.installed and job.flows]


def _hops_of(jobs: Sequence[JobState]) -> set[tuple[str, int]]:
    """Each node on a planned path, with the port by which the path leaves it."""
    paths = (path for job in jobs for flow in job.flows for path in flow.paths)
    return {hop for path in paths for hop in zip(path.nodes, path.ports, strict=False)}


def _read_counters(lab: Lab, jobs: Sequence[JobState], before: dict[int, int]) -> dict[str, float]:
    """The evenness is the bytes on the quietest planned link over those on the busiest link."""
    fabric = lab.scenario.fabric
    sent = {
        channel: count - before[channel]
        for channel, count in lab.network.sent_bytes().items()
        if fabric.channels[channel].dst in fabric.switches
    }
    channels = {fabric.channel_at(*hop) for hop in _hops_of(jobs)}
    planned = [count for channel, count in sent.items() if channel in channels]
    return {
        "planned_links": len(planned),
        "planned_share": sum(planned) / sum(sent.values()),
        "evenness": min(planned) / max(sent.values()),
    }
