"""Placing a scenario's jobs. The simulator sits above the planner, so this names only its shape."""

import logging
from collections.abc import Sequence
from dataclasses import Field, replace
from typing import Any, ClassVar, Protocol, TypeVar

from hocket.formats.errors import FieldError
from hocket.planning.job_spec import JobSpec
from hocket.planning.placement.choosing import Neighbours, place
from hocket.planning.placement.gpu_types import unsuitable_hosts
from hocket.planning.placement.pools import NoRoomError
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class _Scenario(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def fabric(self) -> Fabric: ...

    @property
    def entries(self) -> Sequence[JobSpec]: ...


S = TypeVar("S", bound=_Scenario)
_log = logging.getLogger(__name__)


def place_scenario(scenario: S) -> S:
    """Give hosts to the jobs that have none, in order, each beside those placed before it."""
    entries = list(scenario.entries)
    for index, entry in enumerate(entries):
        if not entry.job.hosts:
            placed = [each.job for each in entries if each.job.hosts]
            busy = {host for job in placed for host in job.hosts}
            room = _room_by_ports(scenario.fabric, entry.job)
            try:
                busy |= unsuitable_hosts(scenario.fabric, entry.gpu_types)
                hosts = place(scenario.fabric, entry.job.profile, busy, Neighbours(placed), room)
            except NoRoomError as error:
                raise FieldError(("jobs", index, "ranks"), str(error)) from None
            entries[index] = replace(entry, job=replace(entry.job, hosts=hosts))
    return replace(scenario, entries=tuple(entries))


def _room_by_ports(fabric: Fabric, job: Job) -> dict[str, int] | None:
    """Files of format 1 may count a rank for each port. A job that must mean that still runs."""
    servers, ranks = fabric.servers.values(), job.profile.ranks
    gpus = sum(server.gpus for server in servers)
    if ranks <= gpus or job.profile.backend:
        return None
    ports = {nic: len(fabric.edges_of(nic)) for server in servers for nic in server.nics}
    if ranks > sum(ports.values()):
        return None
    said = "Job %r has %d ranks, but the fabric has %d GPUs, so it gets a rank for each NIC port."
    _log.warning(said, job.name, ranks, gpus)
    return ports
