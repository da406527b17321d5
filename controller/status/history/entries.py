"""What the event loop hands to the history's writer. Times are Unix seconds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.lost_time import Pace
from hocket.routing.plan import Flow, Plan, Route, Slot
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class LinkFault(NamedTuple):
    """A link that is out of use for a reason, or that has less than its rate for jobs."""

    why: str | None = None
    usable_bps: float | None = None
    slow_bps: float | None = None


class RoutedJob(NamedTuple):
    """A job as the router had it, with the routes that the controller reported."""

    job: Job
    routes: Mapping[Flow, Route]
    slot: Slot | None
    ideal_s: float | None
    note: str | None


def with_faults(fabric: Fabric, faults: Mapping[int, LinkFault]) -> Fabric:
    usable_bps = {link: fault.usable_bps for link, fault in faults.items() if fault.usable_bps}
    fabric = fabric.with_rates(usable_bps) if usable_bps else fabric
    return fabric.with_down(link for link, fault in faults.items() if fault.why)


def plan_of(routed: Collection[RoutedJob]) -> Plan:
    return Plan(
        {flow: route for each in routed for flow, route in each.routes.items()},
        {each.job.name: each.slot for each in routed if each.slot},
    )


@dataclass(frozen=True)
class JobSeen:
    """A job has arrived, has changed its size, or was there when recording began."""

    at: float
    name: str
    nonce: str
    gpus: int
    """It is 0 while the job waits for them."""


@dataclass(frozen=True)
class JobEnded:
    at: float
    name: str
    pace: Pace


@dataclass(frozen=True)
class Faults:
    """All the faults that stand, by link."""

    at: float
    links: Mapping[int, LinkFault]


@dataclass(frozen=True)
class Routed:
    """The jobs whose routing has changed. One that is no longer routed has None."""

    at: float
    jobs: Mapping[str, RoutedJob | None]
    reason: str
    failed: bool = False


@dataclass(frozen=True)
class Readings:
    """The periodic sample of every job's pace and every channel's counter."""

    at: float
    paces: Mapping[str, Pace]
    counters: bytes
    """Three doubles for each channel that was read: its number, the reading's age, its bytes."""
    stale_after_s: float
    background_bps: Mapping[int, float]


@dataclass(frozen=True)
class OpenIncidents:
    """All the incidents of ranks, and of links that stay up, that are open."""

    at: float
    incidents: Sequence[Incident]


@dataclass(frozen=True)
class Reports:
    """Incidents of any kind that have begun, changed or ended."""

    incidents: Sequence[Incident]


Entry = JobSeen | JobEnded | Faults | OpenIncidents | Reports | Routed | Readings
