"""Placing a scenario's jobs. The simulator sits above the planner, so this names only shapes."""

from collections.abc import Sequence
from dataclasses import Field, replace
from typing import Any, ClassVar, Protocol, TypeVar

from hocket.formats.errors import FieldError
from hocket.planning.placement.choosing import Neighbours, place
from hocket.planning.placement.packing import NoRoomError
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]


class _Entry(_Dataclass, Protocol):
    @property
    def job(self) -> Job: ...


class _Scenario(_Dataclass, Protocol):
    @property
    def fabric(self) -> Fabric: ...

    @property
    def entries(self) -> Sequence[_Entry]: ...


S = TypeVar("S", bound=_Scenario)


def place_scenario(scenario: S) -> S:
    """Give hosts to the jobs that have none, in order, each beside those placed before it."""
    entries = list(scenario.entries)
    for index, entry in enumerate(entries):
        if not entry.job.hosts:
            placed = [each.job for each in entries if each.job.hosts]
            busy = {host for job in placed for host in job.hosts}
            try:
                hosts = place(scenario.fabric, entry.job.profile, busy, Neighbours(placed))
            except NoRoomError as error:
                raise FieldError(("jobs", index, "ranks"), str(error)) from None
            entries[index] = replace(entry, job=replace(entry.job, hosts=hosts))
    return replace(scenario, entries=tuple(entries))
