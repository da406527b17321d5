"""A fabric, the jobs on it, and what goes wrong when."""

from dataclasses import dataclass

from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


@dataclass(frozen=True)
class ScenarioJob:
    """A job and its lifetime. In the lab, each rank runs `command` where one is given.

    `notes` are what the user should know of it, such as that it would not fit in memory.
    """

    job: Job
    start_s: float = 0.0
    iterations: int | None = None
    command: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault:
    """From `at_s` until `until_s`, these links are cut, or slowed to `rate_bps`."""

    at_s: float
    links: tuple[int, ...]
    until_s: float | None = None
    rate_bps: float | None = None


@dataclass(frozen=True)
class Scenario:
    fabric: Fabric
    entries: tuple[ScenarioJob, ...]
    faults: tuple[Fault, ...] = ()

    @property
    def jobs(self) -> list[Job]:
        return [entry.job for entry in self.entries]
