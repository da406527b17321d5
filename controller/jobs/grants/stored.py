"""The ledger in the store. A change writes only the records that it touches."""

import json
import math
from collections.abc import Mapping

from hocket.controller.store.base import LaterVersionError
from hocket.controller.store.records import StoredRecords
from hocket.planning.cluster.document import VERSION, ledger_from_document, ledger_to_document
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.specs import spec_from_document, spec_to_document
from hocket.planning.sharing.document import grants_from_document, grants_to_document
from hocket.planning.sharing.model import Grant as Share

LEDGER_KEY = "cluster/ledger"
SPEC_PREFIX = "cluster/specs/"
SHARE_PREFIX = "cluster/shares/"


def load_ledger(stored: StoredRecords, inventory: Inventory) -> Ledger:
    """All that can be read. A job whose spec is damaged is left out."""
    ledger = stored.read(LEDGER_KEY, lambda text: _decode_ledger(text, inventory))
    ledger = ledger or Ledger.empty(inventory)
    specs = stored.read_all(SPEC_PREFIX, lambda _, text: spec_from_document(json.loads(text)))
    for name in list(ledger.scheduler.jobs):
        if name in specs:
            ledger.specs[name] = specs[name]
            known = {size[:2]: size for size in ledger.sizes.get(name, ())}
            ledger.sizes[name] = tuple(known.get(size[:2], size) for size in specs[name].sizes)
        else:
            ledger.end(name, ledger.scheduler.now)
    if ledger.shares:  # They are still inside a ledger of version 1.
        schedule = json.dumps(ledger_to_document(ledger))
        stored.add_to_next_write({LEDGER_KEY: schedule, **_share_writes({}, ledger.shares)})
    shares = stored.read_all(SHARE_PREFIX, lambda _, text: _decode_share(text)).values()
    ledger.shares = {**ledger.shares, **{share.request.name: share for share in shares}}
    return ledger


def writes_for(before: Ledger, after: Ledger) -> dict[str, str | None]:
    writes = _share_writes(before.shares, after.shares)
    if after.scheduler is not before.scheduler and (before.specs or after.specs):
        writes[LEDGER_KEY] = json.dumps(ledger_to_document(after))
        writes |= {SPEC_PREFIX + name: None for name in before.specs.keys() - after.specs.keys()}
        for name, spec in after.specs.items():
            if before.specs.get(name) is not spec:
                writes[SPEC_PREFIX + name] = json.dumps(spec_to_document(spec))
    return writes


def damaged_shares(stored: StoredRecords) -> dict[str, tuple[str, str]]:
    """The node and the name of each share that cannot be read, by its key."""
    return {
        SHARE_PREFIX + rest: rest.rpartition("/")[::2]
        for rest in stored.damaged_under(SHARE_PREFIX)
    }


def _share_writes(before: Mapping[str, Share], after: Mapping[str, Share]) -> dict[str, str | None]:
    writes: dict[str, str | None] = {
        _share_key(share): None for name, share in before.items() if after.get(name) is not share
    }
    for name, share in after.items():
        if before.get(name) is not share:
            writes[_share_key(share)] = json.dumps(grants_to_document([share]))
    return writes


def _share_key(share: Share) -> str:
    """The key names the node, so that even a damaged record says which node is taken."""
    return f"{SHARE_PREFIX}{share.gpu.host}/{share.request.name}"


def _decode_share(text: str) -> Share:
    (share,) = grants_from_document(json.loads(text))
    return share


def _decode_ledger(text: str, inventory: Inventory) -> Ledger:
    document = json.loads(text)
    if (version := document["version"]) > VERSION:
        raise LaterVersionError(f"the store's grants were written by a later Hocket ({version})")
    ledger = ledger_from_document(document, inventory)
    # Damage can leave good JSON behind, which would only fail at the first decision.
    if math.isfinite(ledger.scheduler.now):
        ledger.scheduler.copy().allocate(ledger.scheduler.now + 1e-3)
    return ledger
