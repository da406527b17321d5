"""Sizing a model for this cluster: its best plan on each number of nodes."""

import json
from contextlib import suppress
from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.planning.cluster.inventory import Inventory, Pool
from hocket.planning.cluster.specs import Configuration
from hocket.planning.sizing.document import plan_to_document
from hocket.planning.sizing.model import Workload
from hocket.planning.sizing.search import Goal, NoPlanError, search
from hocket.planning.sizing.traffic import profile_of


def configurations_of_model(workload: Workload, inventory: Inventory) -> tuple[Configuration, ...]:
    known = {name.upper() for name in workload.hardware.gpus}
    configurations = []
    for pool, nodes in inventory.pools.items():
        for power in range(nodes.bit_length() if pool.gpu_type.upper() in known else 0):
            with suppress(NoPlanError):
                configurations.append(_best(workload, pool, 2**power))
    if not configurations:
        raise InputError(
            "model: no plan fits in the memory of this cluster's GPUs, of those whose type is one "
            f"of {', '.join(workload.hardware.gpus)}"
        )
    return tuple(configurations)


def _best(workload: Workload, pool: Pool, nodes: int) -> Configuration:
    hardware = workload.hardware
    name = hardware.gpu_named(pool.gpu_type)
    gpus = {**hardware.gpus, name: replace(hardware.gpus[name], per_node=pool.gpus_per_node)}
    workload = replace(workload, hardware=replace(hardware, gpus=gpus))
    choice = search(workload, {name: nodes * pool.gpus_per_node}, Goal(uniform=True))
    widths = tuple(worker.degree for worker in choice.plan.workers)
    if max(widths) > pool.gpus_per_node:
        raise NoPlanError("its profiles need more GPUs in one node")
    profile, plan = profile_of(workload, choice.plan), json.dumps(plan_to_document(choice.plan))
    return Configuration(pool, 1 / choice.estimate.iteration_s, profile, widths, plan)
