"""The ledger in the store. A change writes only the records that it touches."""

import json
import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from hocket.controller.store.base import LaterVersionError
from hocket.controller.store.records import StoredRecords
from hocket.planning.cluster import document
from hocket.planning.cluster.document import VERSION, ledger_from_document, ledger_to_json, to_json
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.cluster.specs import Spec
from hocket.planning.sharing.model import Grant as Share

LEDGER_KEY = "cluster/ledger"
SPEC_PREFIX = "cluster/specs/"
ALLOCATION_PREFIX = "cluster/allocations/"
SHARE_PREFIX = "cluster/shares/"

T = TypeVar("T", Spec, Allocation, Share)


def load_ledger(stored: StoredRecords, inventory: Inventory) -> Ledger:
    """All that can be read. A job whose spec or allocation is damaged is left out."""
    empty = Ledger.empty(inventory)
    ledger = stored.read(LEDGER_KEY, lambda text: _decode_ledger(text, inventory)) or empty
    if ledger.allocations or ledger.shares:  # An older version kept them inside the ledger.
        stored.add_to_next_write(writes_for(empty, ledger) | {LEDGER_KEY: ledger_to_json(ledger)})

    def read_all(prefix: str, decode: Callable[[object], T]) -> dict[str, T]:
        return stored.read_all(prefix, lambda _, text: decode(json.loads(text)))

    specs = read_all(SPEC_PREFIX, document.spec_from_document)
    held = read_all(ALLOCATION_PREFIX, document.allocation_from_document)
    ledger.allocations = {name: held[name] for name in ledger.scheduler.jobs if name in held}
    ledger.generation = max([ledger.generation, *(each.generation for each in held.values())])
    for name in list(ledger.scheduler.jobs):
        if name in specs and ALLOCATION_PREFIX + name not in stored.damaged:
            ledger.specs[name] = specs[name]
            known = {size[:2]: size for size in ledger.sizes.get(name, ())}
            ledger.sizes[name] = tuple(known.get(size[:2], size) for size in specs[name].sizes)
        else:
            ledger.end(name, ledger.scheduler.now)
    shares = read_all(SHARE_PREFIX, document.share_from_document).values()
    ledger.shares = {**ledger.shares, **{share.request.name: share for share in shares}}
    return ledger


def writes_for(before: Ledger, after: Ledger) -> dict[str, str | None]:
    writes = _writes(before.shares, after.shares, _share_key)
    writes |= _writes(before.specs, after.specs, lambda n, _: SPEC_PREFIX + n)
    held = before.allocations, after.allocations
    writes |= _writes(*held, lambda name, _: ALLOCATION_PREFIX + name)
    if (before.specs or after.specs) and _schedule(before) != _schedule(after):
        writes[LEDGER_KEY] = ledger_to_json(after)
    return writes


def damaged_shares(stored: StoredRecords) -> dict[str, tuple[str, str]]:
    """The node and the name of each share that cannot be read, by its key."""
    return {
        SHARE_PREFIX + rest: rest.rpartition("/")[::2]
        for rest in stored.damaged_under(SHARE_PREFIX)
    }


def _schedule(ledger: Ledger) -> object:
    """What the ledger's own record holds. Its generation can be told from the allocations."""
    return ledger.scheduler, ledger.sizes, ledger.steps_done, ledger.paces, ledger.broken_promises


def _writes(
    before: Mapping[str, T], after: Mapping[str, T], key_of: Callable[[str, T], str]
) -> dict[str, str | None]:
    """Values never change, so only those that were replaced are written."""
    if after is before:
        return {}
    gone = (key_of(name, old) for name, old in before.items() if after.get(name) is not old)
    new = {key_of(n, each): to_json(each) for n, each in after.items() if before.get(n) is not each}
    return dict.fromkeys(gone) | new


def _share_key(name: str, share: Share) -> str:
    """The key names the node, so that even a damaged record says which node is taken."""
    return f"{SHARE_PREFIX}{share.gpu.host}/{name}"


def _decode_ledger(text: str, inventory: Inventory) -> Ledger:
    found = json.loads(text)
    if (version := found["version"]) > VERSION:
        raise LaterVersionError(f"the store's grants were written by a later Hocket ({version})")
    ledger = ledger_from_document(found, inventory)
    # Damage can leave good JSON behind, which would only fail at the first decision.
    if math.isfinite(ledger.scheduler.now):
        ledger.scheduler.copy().allocate(ledger.scheduler.now + 1e-3)
    return ledger
