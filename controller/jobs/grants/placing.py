"""Giving a job its hosts, clear of its neighbours' traffic."""

from collections.abc import Sequence
from dataclasses import replace

from hocket.controller.jobs.grants.specs import Variant
from hocket.planning.placement import Neighbours, place
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class Placer:
    """For one round of grants: each job placed becomes a neighbour of the next."""

    def __init__(self, fabric: Fabric, neighbours: Neighbours) -> None:
        self._fabric, self._neighbours = fabric, neighbours

    def __call__(self, name: str, variant: Variant, idle: Sequence[str]) -> tuple[str, ...]:
        # A job that is still on the books at these hosts has just left them.
        vacant = set(idle)
        jobs = [j for j in self._neighbours.jobs if j.name != name and vacant.isdisjoint(j.hosts)]
        neighbours = replace(self._neighbours, jobs=jobs)
        room = dict.fromkeys(idle, variant.workers_per_host)
        workers = place(self._fabric, variant.profile, (), neighbours, room)
        if len(set(workers)) > variant.size.gpus:
            # It was booked for no more hosts than it can fill.
            fullest = sorted(dict.fromkeys(workers), key=workers.count, reverse=True)
            room = dict.fromkeys(fullest[: variant.size.gpus], variant.workers_per_host)
            workers = place(self._fabric, variant.profile, (), neighbours, room)
        if variant.profile.phases:
            self._neighbours = replace(
                neighbours, jobs=[*jobs, Job(name, workers, variant.profile)]
            )
        return tuple(
            host for host, n in zip(workers, variant.widths, strict=True) for _ in range(n)
        )
