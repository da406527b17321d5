"""What the lab finds. Times are the lab's own, after scaling."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from hocket.emulation.trials.trial import JobRun
from hocket.proto.v1.controller_pb2 import Incident, Observation
from hocket.routing.options import RoutingOptions


@dataclass(frozen=True)
class JobMeasurement:
    """One job over all the runs, beside the simulator's prediction for it."""

    name: str
    hosts: tuple[str, ...]
    runs: tuple[JobRun, ...]
    predicted_slowdown: float | None

    @property
    def iteration_s(self) -> float | None:
        return _mean([run.mean_s for run in self.runs])

    @property
    def ideal_s(self) -> float | None:
        return _mean([run.ideal_s for run in self.runs])

    @property
    def slowdown(self) -> float | None:
        return _mean([run.slowdown for run in self.runs])

    def to_document(self) -> dict[str, Any]:
        document = {
            "name": self.name,
            "hosts": self.hosts,
            "iteration_seconds": self.iteration_s,
            "ideal_seconds": self.ideal_s,
            "slowdown": self.slowdown,
            "predicted_slowdown": self.predicted_slowdown,
            "iterations": [run.iterations_s for run in self.runs],
            "paced": any(run.paced for run in self.runs),
        }
        output, turn = self.runs[-1].output, self.runs[-1].turn
        document |= turn._asdict() if turn else {}
        if stopped := next(filter(None, (run.stopped for run in self.runs)), None):
            document["stopped"] = stopped
        return document if output is None else document | {"output": output}


class RaisedIncident(NamedTuple):
    """An incident, the run in which it was raised, and when on the scenario's own clock."""

    incident: Incident
    run: int
    raised_s: float


@dataclass(frozen=True)
class Measurement:
    """A scenario under one policy. `doubts` are the reasons, if any, not to trust its figures.

    Means leave out a command that reported no iteration, and are None if all jobs are such.
    `observation` is the controller's of the last run, under `observe` and `hosts`.
    """

    options: RoutingOptions
    jobs: tuple[JobMeasurement, ...]
    doubts: tuple[str, ...] = ()
    observation: Observation | None = None
    incidents: tuple[RaisedIncident, ...] = ()

    @property
    def mean_slowdown(self) -> float | None:
        return _mean([job.slowdown for job in self.jobs])

    @property
    def predicted_slowdown(self) -> float | None:
        return _mean([job.predicted_slowdown for job in self.jobs])

    @property
    def run_slowdowns(self) -> list[float | None]:
        runs = zip(*(job.runs for job in self.jobs), strict=True)
        return [_mean([job.slowdown for job in run]) for run in runs]

    def to_document(self) -> dict[str, Any]:
        return {
            "policy": self.options.policy,
            "mean_slowdown": self.mean_slowdown,
            "predicted_slowdown": self.predicted_slowdown,
            "run_slowdowns": self.run_slowdowns,
            "doubts": self.doubts,
            "jobs": [job.to_document() for job in self.jobs],
        }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
