"""The ledger in the store: one key that changes often, and one for each job that never does."""

import json
from collections.abc import Mapping
from dataclasses import astuple

from hocket.controller.jobs.grants.inventory import Inventory
from hocket.controller.jobs.grants.ledger import Holding, Ledger
from hocket.controller.jobs.grants.specs import spec_from_document, spec_to_document
from hocket.formats.errors import InputError
from hocket.planning.scheduling.jobs import Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.scheduling.state import scheduler_from_document, scheduler_to_document
from hocket.planning.sharing.document import grants_from_document, grants_to_document

VERSION = 1
_LEDGER_KEY = "cluster/ledger"
_SPEC_PREFIX = "cluster/specs/"


def writes_for(before: Ledger, after: Ledger) -> dict[str, str | None]:
    document = {
        "version": VERSION,
        "scheduler": scheduler_to_document(after.scheduler),
        "steps_done": after.steps_done,
        "holdings": {name: astuple(holding) for name, holding in after.holdings.items()},
        "shares": grants_to_document(after.shares),
        "generation": after.generation,
    }
    writes: dict[str, str | None] = {_LEDGER_KEY: json.dumps(document)}
    writes |= {_SPEC_PREFIX + name: None for name in before.specs.keys() - after.specs.keys()}
    for name, spec in after.specs.items():
        if before.specs.get(name) is not spec:
            writes[_SPEC_PREFIX + name] = json.dumps(spec_to_document(spec))
    return writes


def ledger_from(stored: Mapping[str, str], inventory: Inventory) -> Ledger:
    if _LEDGER_KEY not in stored:
        return Ledger(inventory, Scheduler({}, inventory.rescale_s))
    kept = json.loads(stored[_LEDGER_KEY])
    if kept["version"] > VERSION:
        raise InputError(f"the store's grants were written by a later Hocket ({kept['version']})")
    scheduler = scheduler_from_document(kept["scheduler"])
    scheduler.rescale_s = inventory.rescale_s
    holdings = {
        name: Holding(Size(*size), tuple(hosts), generation, free_by)
        for name, (size, hosts, generation, free_by) in kept["holdings"].items()
    }
    shares = tuple(grants_from_document(kept["shares"]))
    ledger = Ledger(
        inventory, scheduler, {}, kept["steps_done"], holdings, shares, kept["generation"]
    )
    for name in list(scheduler.jobs):
        if spec := stored.get(_SPEC_PREFIX + name):
            ledger.specs[name] = spec_from_document(json.loads(spec))
        else:  # The write that ended it was reported as failed, and took effect all the same.
            ledger.end(name, scheduler.now)
    return ledger
