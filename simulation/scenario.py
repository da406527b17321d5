"""A fabric, the jobs on it, and what goes wrong when."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from hocket.planning.job_spec import JobSpec
from hocket.simulation.faults import Fault
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

Placement = Literal["planned", "first-fit", "random", "recorded"]
"""Who chooses the hosts of a job that names none: the planner, a baseline, or a trace."""


@dataclass(frozen=True)
class Scenario:
    """A job that the planner has stopped or moved makes no iterations for `rescale_s`.

    With `orders_ranks`, the planner orders the ranks on the servers that a baseline has chosen.
    """

    fabric: Fabric
    entries: tuple[JobSpec, ...]
    faults: tuple[Fault, ...] = ()
    rescale_s: float = 0.0
    placement: Placement = "planned"
    orders_ranks: bool = False

    @property
    def is_steady(self) -> bool:
        """Whether all jobs run from the start and for ever, with no faults."""
        return not self.faults and not any(each.start_s or each.iterations for each in self.entries)

    @property
    def takes_turns(self) -> bool:
        """Whether a job that has no hosts could get those of one that ends."""
        entries = self.entries
        return any(each.iterations for each in entries) and not all(j.hosts for j in self.jobs)

    @property
    def has_queue(self) -> bool:
        return self.takes_turns or any(each.waits for each in self.entries)

    @property
    def jobs(self) -> list[Job]:
        return [entry.job for entry in self.entries]

    def with_jobs(self, change: Callable[[Job], Job]) -> "Scenario":
        entries = (replace(each, job=change(each.job)) for each in self.entries)
        return replace(self, entries=tuple(entries))
