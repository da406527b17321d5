"""The ledger as JSON. Each spec, allocation and share has a record of its own, since few change.

A ledger that is read back decides exactly as the one that was written.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, with_config

from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.cluster.specs import Spec
from hocket.planning.cluster.speeds import Pace
from hocket.planning.scheduling.jobs import Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.sharing.model import Grant as Share

VERSION = 4

T = TypeVar("T")


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass
class _Stored:
    scheduler: Scheduler
    sizes: dict[str, tuple[Size, ...]]
    steps_done: dict[str, float]
    generation: int
    broken_promises: frozenset[str]
    paces: dict[str, tuple[Pace, ...]] = field(default_factory=dict)
    version: int = VERSION


_KEYS = [each.name for each in fields(_Stored) if each.name != "version"]
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def to_json(record: Spec | Allocation | Share | _Stored) -> str:
    return _adapter(type(record)).dump_json(record).decode()


def ledger_to_json(ledger: Ledger) -> str:
    return to_json(_Stored(*(getattr(ledger, key) for key in _KEYS)))


def allocation_from_document(document: Any) -> Allocation:
    if isinstance(document, list | tuple):  # Before version 4, its fields had no names.
        document = dict(zip(("size", "hosts", "generation", "free_by"), document, strict=True))
    return _validated(Allocation, document)


def share_from_document(document: Any) -> Share:
    if "grants" in document:  # Before version 4, it was in a list, and its keys were flat.
        (old,) = document["grants"]
        request = old | {"memory_bytes": old["memory"], "lease_s": old["lease"]}
        document = old | {"request": request, "gpu": old | {"memory_bytes": old["gpu_memory"]}}
    return _validated(Share, document)


def spec_from_document(document: Any) -> Spec:
    if "variants" in document:  # Before version 4, its keys had other names.
        document |= {"lease_s": document["lease_seconds"], "configurations": document["variants"]}
        for old in document["variants"]:
            old["pool"] = {"gpu_type": old["gpu_type"], "gpus_per_node": old["gpus_per_host"]}
            old["steps_per_s"] = old["steps_per_second"]
            old["profile"]["ranks"] = len(old["widths"])
    return _validated(Spec, document)


def ledger_from_document(document: Mapping[str, Any], inventory: Inventory) -> Ledger:
    """A ledger with no specs yet. Versions up to 3 held the allocations, and 1 the shares too."""
    if document["version"] < 3:
        document = _in_gpus(document)
    stored = _validated(_Stored, document if document["version"] > 3 else _named(document))
    ledger = Ledger(inventory, **{key: getattr(stored, key) for key in _KEYS})
    for name, held in document.get("holdings", {}).items():
        ledger.allocations[name] = allocation_from_document(held)
    if not ledger.scheduler.jobs.keys() >= {*ledger.allocations, *ledger.scheduler.reservations}:
        raise ValueError("it books GPUs for a job that it does not hold")
    ledger.scheduler.rescale_s = inventory.rescale_s
    shares = document["shares"]["grants"] if document["version"] == 1 else ()
    ledger.shares = {old["name"]: share_from_document({"grants": [old]}) for old in shares}
    return ledger


def _validated(kind: type[T], document: Any) -> T:
    record: T = _adapter(kind).validate_python(document)
    return record


def _named(document: Mapping[str, Any]) -> dict[str, Any]:
    """Before version 4, jobs and reservations were lists, and a job's request had no key."""
    old = document["scheduler"]
    scheduler = old | {
        "now": float("-inf") if old["now"] is None else old["now"],
        "jobs": {job["name"]: job | {"request": job} for job in old["jobs"]},
        "reservations": dict(old["itineraries"]),
        "provisional": dict(old.get("provisional", ())),
    }
    return {"broken_promises": (), **document, "scheduler": scheduler}


def _in_gpus(document: Mapping[str, Any]) -> dict[str, Any]:
    """Before version 3, sizes counted nodes. A pool's name begins with the GPUs of one node."""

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
