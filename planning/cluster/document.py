"""The ledger as JSON documents: one for the schedule, which changes often, and one for each share.

Each job's spec has a document of its own too, in `specs`. Version 1 kept the shares with the
schedule, so that every renewal rewrote all of it. Before version 3, a size counted nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.scheduling.jobs import Size
from hocket.planning.scheduling.state import scheduler_from_document, scheduler_to_document
from hocket.planning.sharing.document import grants_from_document

VERSION = 3


def ledger_to_document(ledger: Ledger) -> dict[str, Any]:
    """All but the specs and the shares."""
    return {
        "version": VERSION,
        "scheduler": scheduler_to_document(ledger.scheduler),
        "sizes": ledger.sizes,
        "steps_done": ledger.steps_done,
        "holdings": {name: astuple(held) for name, held in ledger.allocations.items()},
        "generation": ledger.generation,
        "broken_promises": sorted(ledger.broken_promises),
    }


def ledger_from_document(document: Mapping[str, Any], inventory: Inventory) -> Ledger:
    """A ledger with no specs yet. It has shares only if the document is of version 1."""
    if document["version"] < 3:
        document = _in_gpus(document)
    scheduler = scheduler_from_document(document["scheduler"])
    scheduler.rescale_s = inventory.rescale_s
    allocations = {
        name: Allocation(
            Size(*size), tuple(map(str, hosts)), int(generation), free_by and float(free_by)
        )
        for name, (size, hosts, generation, free_by) in document["holdings"].items()
    }
    if not scheduler.jobs.keys() >= {*allocations, *scheduler.reservations}:
        raise ValueError("it books GPUs for a job that it does not hold")
    shares = grants_from_document(document["shares"]) if document["version"] == 1 else []
    return Ledger(
        inventory,
        scheduler,
        sizes={
            name: tuple(Size(str(pool), int(gpus), float(rate)) for pool, gpus, rate in sizes)
            for name, sizes in document["sizes"].items()
        },
        steps_done={name: float(done) for name, done in document["steps_done"].items()},
        allocations=allocations,
        shares={share.request.name: share for share in shares},
        generation=int(document["generation"]),
        broken_promises=frozenset(document.get("broken_promises", ())),
    )


def _in_gpus(document: Mapping[str, Any]) -> dict[str, Any]:
    """A document that counted nodes. A pool's name begins with the GPUs of one node."""

    def gpus(pool: str, nodes: int) -> int:
        return nodes * int(pool.split()[0])

    def size(old: Sequence[Any] | None) -> list[Any] | None:
        return [old[0], gpus(old[0], old[1]), old[2]] if old else None

    old = document["scheduler"]
    scheduler = old | {
        "capacity": {pool: gpus(pool, nodes) for pool, nodes in old["capacity"].items()},
        "jobs": [
            job | {"sizes": list(map(size, job["sizes"])), "size": size(job["size"])}
            for job in old["jobs"]
        ],
        "itineraries": [
            (name, [(start, end, size(each)) for start, end, each in bookings])
            for name, bookings in old["itineraries"]
        ],
        "arrivals": [
            (name, time, {pool: (gpus(pool, n), seconds) for pool, (n, seconds) in needs.items()})
            for name, time, needs in old["arrivals"]
        ],
    }
    holdings = {name: (size(each), *rest) for name, (each, *rest) in document["holdings"].items()}
    return {**document, "scheduler": scheduler, "holdings": holdings, "sizes": {}}
