"""The ledger as JSON. Each spec, allocation and share has a record of its own, since few change.

A ledger that is read back decides exactly as the one that was written.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config

from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.cluster.specs import Spec
from hocket.planning.scheduling.jobs import Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.sharing.document import grants_from_document

VERSION = 4


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass
class _Stored:
    scheduler: Scheduler
    sizes: dict[str, tuple[Size, ...]]
    steps_done: dict[str, float]
    generation: int
    broken_promises: frozenset[str]
    version: int = VERSION


_LEDGER, _ALLOCATION, _SPEC = TypeAdapter(_Stored), TypeAdapter(Allocation), TypeAdapter(Spec)
_KEYS = [field.name for field in fields(_Stored) if field.name != "version"]


def ledger_to_json(ledger: Ledger) -> str:
    return _LEDGER.dump_json(_Stored(*(getattr(ledger, key) for key in _KEYS))).decode()


def allocation_to_json(allocation: Allocation) -> str:
    return _ALLOCATION.dump_json(allocation).decode()


def allocation_from_json(text: str) -> Allocation:
    return _ALLOCATION.validate_json(text)


def spec_to_json(spec: Spec) -> str:
    return _SPEC.dump_json(spec).decode()


def spec_from_json(text: str) -> Spec:
    document = json.loads(text)
    if "variants" in document:  # Before version 4, its keys had other names.
        document["lease_s"], document["configurations"] = (
            document["lease_seconds"],
            document["variants"],
        )
        for old in document["variants"]:
            old["pool"] = {"gpu_type": old["gpu_type"], "gpus_per_node": old["gpus_per_host"]}
            old["steps_per_s"] = old["steps_per_second"]
            old["profile"]["ranks"] = len(old["widths"])
    return _SPEC.validate_python(document)


def ledger_from_document(document: Mapping[str, Any], inventory: Inventory) -> Ledger:
    """A ledger with no specs yet. Versions up to 3 held the allocations, and 1 the shares too."""
    shares = grants_from_document(document["shares"]) if document["version"] == 1 else []
    if document["version"] < 3:
        document = _in_gpus(document)
    stored = _LEDGER.validate_python(document if document["version"] > 3 else _named(document))
    ledger = Ledger(inventory, **{key: getattr(stored, key) for key in _KEYS})
    for name, values in document.get("holdings", {}).items():
        held = dict(zip(("size", "hosts", "generation", "free_by"), values, strict=True))
        ledger.allocations[name] = _ALLOCATION.validate_python(held)
    if not ledger.scheduler.jobs.keys() >= {*ledger.allocations, *ledger.scheduler.reservations}:
        raise ValueError("it books GPUs for a job that it does not hold")
    ledger.scheduler.rescale_s = inventory.rescale_s
    ledger.shares = {share.request.name: share for share in shares}
    return ledger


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
