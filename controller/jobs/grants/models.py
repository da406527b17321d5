"""Sizing a model for this cluster: its best plan on each number of hosts."""

import json
from contextlib import suppress
from dataclasses import replace

from hocket.controller.jobs.grants.inventory import Inventory, Pool
from hocket.controller.jobs.grants.specs import Variant
from hocket.formats.errors import InputError
from hocket.planning.sizing.document import plan_to_document
from hocket.planning.sizing.model import Workload
from hocket.planning.sizing.search import Goal, NoPlanError, search
from hocket.planning.sizing.traffic import profile_of


def variants_of_model(workload: Workload, inventory: Inventory) -> tuple[Variant, ...]:
    known = {name.upper() for name in workload.hardware.gpus}
    variants = []
    for pool, hosts in inventory.pools.items():
        for power in range(hosts.bit_length() if pool.gpu_type.upper() in known else 0):
            with suppress(NoPlanError):
                variants.append(_best(workload, pool, 2**power))
    if not variants:
        raise InputError(
            "model: no plan fits in the memory of this cluster's GPUs, of those whose type is one "
            f"of {', '.join(workload.hardware.gpus)}"
        )
    return tuple(variants)


def _best(workload: Workload, pool: Pool, hosts: int) -> Variant:
    hardware = workload.hardware
    name = hardware.gpu_named(pool.gpu_type)
    gpus = {**hardware.gpus, name: replace(hardware.gpus[name], per_node=pool.gpus_per_host)}
    workload = replace(workload, hardware=replace(hardware, gpus=gpus))
    choice = search(workload, {name: hosts * pool.gpus_per_host}, Goal(uniform=True))
    widths = tuple(worker.degree for worker in choice.plan.workers)
    if max(widths) > pool.gpus_per_host:
        raise NoPlanError("its profiles need more GPUs in one host")
    profile, plan = profile_of(workload, choice.plan), json.dumps(plan_to_document(choice.plan))
    return Variant(pool, 1 / choice.estimate.iteration_s, profile, widths, plan)
