"""Two unmodified DDP jobs on BGP routers, hashed under `observe` and steered under `hosts`.

Nothing is declared, and each run has a new controller, which remembers no profile.
"""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from hocket.controller.tasks import running
from hocket.emulation.experiments.lab import Lab, Say, open_lab
from hocket.emulation.experiments.machine_load import MachineLoad
from hocket.emulation.experiments.torch_demo import (
    SCENARIO,
    SCRIPT,
    TIMEOUT_S,
    WARM_UP_STEPS,
    Step,
    check_torch,
    line_up,
    steps_of,
)
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.traffic.job import Job

STEPS = 10
COMMAND = (*SCRIPT, "--steps", str(STEPS))

Training = dict[str, list[Step]]
"""Each job's steps in one run."""


@dataclass(frozen=True)
class HostsTorchDemo:
    """`runs` has the first job alone and without Hocket, and both jobs under each way."""

    lab: Lab
    runs: dict[str, list[Training]]
    doubts: list[str]

    def run_seconds(self, way: str) -> list[float]:
        """For each run, the mean over the jobs of their median step."""
        return [fmean(map(median_step_s, run.values())) for run in self.runs[way]]

    def seconds(self, way: str) -> float:
        return median(self.run_seconds(way))

    @property
    def same_losses(self) -> bool:
        trained = (steps for runs in self.runs.values() for run in runs for steps in run.values())
        return len({tuple(step.loss for step in steps) for steps in trained}) == 1

    def to_document(self) -> dict[str, Any]:
        ways = {
            way: {"step_seconds": self.seconds(way), "runs": self.run_seconds(way)}
            for way in self.runs
        }
        return (
            self.lab.to_document() | ways | {"same_losses": self.same_losses, "doubts": self.doubts}
        )


def median_step_s(steps: Sequence[Step]) -> float:
    return median(step.seconds for step in steps[WARM_UP_STEPS:])


def run_hosts_torch_demo(say: Say, runs: int = 1) -> HostsTorchDemo:
    check_torch()
    load = MachineLoad()
    with open_lab(scenario_from_document(SCENARIO), say, forwarding="hosts") as lab:
        jobs = lab.scenario.jobs
        say("Training one job alone, with no agent and no controller")
        trained = {"alone": [_train(lab, jobs[:1], None, load)], "observe": [], "hosts": []}
        for way in ("observe", "hosts") * runs:
            say(f"{way}: training both jobs under `hocket run --steering ports`")
            with replace(lab, forwarding=way).daemon(RoutingOptions()) as daemon:
                trained[way].append(_train(lab, jobs, daemon.address, load))
    return HostsTorchDemo(lab, trained, load.doubts())


def _train(lab: Lab, jobs: Sequence[Job], controller: str | None, load: MachineLoad) -> Training:
    def have_ended() -> bool:
        return not any(ranks.is_running() for ranks in started)

    async def finish() -> None:
        async with running(load.watch(lab.network.switches_waited_s)):
            await asyncio.to_thread(wait_for, have_ended, "the jobs to finish", TIMEOUT_S)

    with ExitStack() as stack:
        started = [
            stack.enter_context(CommandJob(lab.network, job, COMMAND, controller, number))
            for number, job in enumerate(jobs)
        ]
        line_up(started)
        asyncio.run(finish())
    return {ranks.job.name: steps_of(ranks) for ranks in started}
