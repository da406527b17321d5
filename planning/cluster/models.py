"""Sizing a model for this cluster: its best plan on each number of GPUs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import mode

from hocket.formats.errors import InputError
from hocket.planning.cluster.inventory import Inventory, Pool
from hocket.planning.cluster.specs import Configuration
from hocket.planning.sizing import traffic
from hocket.planning.sizing.document import plan_to_document
from hocket.planning.sizing.model import Workload
from hocket.planning.sizing.parallelism import JobChoice, search_job
from hocket.planning.sizing.search import Goal, NoPlanError, search
from hocket.topology.fabric import Fabric
from hocket.training.document import job_to_document
from hocket.training.frameworks import Framework
from hocket.training.gpus import GPU_TYPES, gpu_named
from hocket.training.job import ServerShape, Training
from hocket.training.phases import profile_of
from hocket.training.transformer import Transformer


def configurations_of_config(
    model: Transformer,
    config: object,
    training: Training,
    inventory: Inventory,
    fabric: Fabric,
    framework: Framework | None = None,
) -> tuple[Configuration, ...]:
    """For a Hugging Face model, on the fabric's own servers. `config` goes into each plan."""
    configurations, causes = [], []
    for pool in inventory.pools:
        try:
            gpu_type = gpu_named(pool.gpu_type)
        except InputError:
            causes.append(f"the speed of a {pool.gpu_type} is not known")
            continue
        server = _server_of(pool, inventory, fabric)
        found: dict[int, JobChoice] = {}
        memory_bytes = min(
            node.memory_bytes or GPU_TYPES[gpu_type].memory_bytes
            for node in inventory.nodes.values()
            if node.pool == pool
        )
        types = {**GPU_TYPES, gpu_type: replace(GPU_TYPES[gpu_type], memory_bytes=memory_bytes)}
        # The largest comes first, since no plan fits on fewer GPUs if none fits on more.
        for gpus in reversed(list(_gpu_counts(pool, inventory))):
            try:
                best = search_job(model, {gpu_type: gpus}, training, None, server, types, framework)
            except NoPlanError as error:
                causes += [f"on {gpus:,} {gpu_type}, {error}"] * (not found)
                break
            found[best.job.gpus] = best
        configurations += [
            Configuration(
                pool,
                1 / best.estimate.iteration_s,
                profile_of(best.job),
                (1,) * gpus,
                json.dumps(job_to_document(best.job, config, types)),
                together=min(gpus, server.gpus),
            )
            for gpus, best in found.items()
        ]
    if not configurations:
        raise InputError(f"model: {'; '.join(causes)}")
    return tuple(configurations)


def configurations_of_model(workload: Workload, inventory: Inventory) -> tuple[Configuration, ...]:
    """For a model given by its layers' profiles, or by its dimensions."""
    known = {name.upper() for name in workload.hardware.gpus}
    configurations = []
    for pool in inventory.pools:
        for gpus in _gpu_counts(pool, inventory) if pool.gpu_type.upper() in known else ():
            with suppress(NoPlanError):
                configurations.append(_staged(workload, pool, gpus, inventory.gpus_a_server(pool)))
    if not configurations:
        raise InputError(
            "model: no plan fits in the memory of this cluster's GPUs, of those whose type is one "
            f"of {', '.join(workload.hardware.gpus)}"
        )
    return tuple(configurations)


def _gpu_counts(pool: Pool, inventory: Inventory) -> Iterator[int]:
    """Those of 1, 2, 4, ... nodes within a server, then of as many servers, and then all."""
    width, total = inventory.gpus_a_server(pool), inventory.pools[pool] * pool.gpus_per_node
    for gpus, limit in ((pool.gpus_per_node, width), (width, total // width * width)):
        yield from (gpus << power for power in range(limit.bit_length()) if gpus << power < limit)
    yield total // width * width


def _server_of(pool: Pool, inventory: Inventory, fabric: Fabric) -> ServerShape:
    """The commonest server of a pool, with the NICs of the GPUs that the pool has there."""
    nodes = [node for node in inventory.nodes.values() if node.pool == pool]
    width = inventory.gpus_a_server(pool)
    node_bps = mode(sum(map(fabric.rate_of, node.hosts)) for node in nodes)
    inside_bps = mode(node.server.interconnect_bps for node in nodes)
    return ServerShape(width, node_bps * width / pool.gpus_per_node, inside_bps)


def _staged(workload: Workload, pool: Pool, gpus: int, gpus_a_server: int) -> Configuration:
    hardware = workload.hardware
    name = hardware.gpu_named(pool.gpu_type)
    types = {**hardware.gpus, name: replace(hardware.gpus[name], per_node=gpus_a_server)}
    workload = replace(workload, hardware=replace(hardware, gpus=types))
    choice = search(workload, {name: gpus}, Goal(uniform=True))
    widths = tuple(worker.degree for worker in choice.plan.workers)
    if max(widths) > gpus_a_server:
        raise NoPlanError("its profiles need more GPUs in one server")
    profile = traffic.profile_of(workload, choice.plan)
    plan = json.dumps(plan_to_document(choice.plan))
    return Configuration(pool, 1 / choice.estimate.iteration_s, profile, widths, plan)
