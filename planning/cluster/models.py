"""Sizing a model for this cluster: its best plan on each number of GPUs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import mode

from hocket.formats.errors import FieldError, InputError
from hocket.planning.cluster.inventory import Inventory, Pool
from hocket.planning.cluster.specs import Configuration
from hocket.planning.estimators import Question
from hocket.planning.sailor import traffic
from hocket.planning.sailor.document import plan_to_document
from hocket.planning.sailor.loading import load_hardware
from hocket.planning.sailor.model import Workload
from hocket.planning.sailor.search import search
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.planning.sizing.model_file import ModelFile
from hocket.planning.sizing.parallelism import search_job
from hocket.topology.fabric import Fabric
from hocket.topology.nvlink import domain_size
from hocket.topology.servers import Server, ServerShape
from hocket.training.document import job_to_document
from hocket.training.gpus import GpuType
from hocket.training.phases import profile_of


def configurations_of(
    question: Question, inventory: Inventory, fabric: Fabric
) -> tuple[Configuration, ...]:
    """The model's best plan at each size, on the fabric's servers and not the question's."""
    model, hardware = question.for_default_estimator(), load_hardware(question.profiles)
    workload = None if model else question.workload()
    configurations, causes = list[Configuration](), []
    for pool in inventory.pools:
        try:
            name = hardware.gpu_named(pool.gpu_type)
        except InputError:
            causes.append(f"the speed of a {pool.gpu_type} is not known")
            continue
        server, gpu = server_of(pool, inventory, fabric), hardware.gpus[name]
        nodes = (node for node in inventory.nodes.values() if node.pool == pool)
        memory_bytes = min(node.memory_bytes or gpu.memory_bytes for node in nodes)
        gpu = replace(gpu, memory_bytes=memory_bytes, per_node=server.gpus)
        own, found = replace(hardware, gpus={**hardware.gpus, name: gpu}), list[Configuration]()
        # The largest comes first, since no plan fits on fewer GPUs if none fits on more.
        for gpus in reversed(list(_gpu_counts(pool, inventory))):
            try:
                if workload:
                    found.append(_staged(replace(workload, hardware=own), pool, name, gpus))
                elif model:
                    found.append(_job(question, model, pool, {name: gpus}, server, own.gpus))
            except NoPlanError as error:
                causes += [f"on {gpus:,} {name}, {error}"] * (not found)
                if model:  # Sailor's plan may fail for its profiles' degrees, and not for memory.
                    break
        configurations += {each.size: each for each in found}.values()
    if not configurations:
        raise FieldError((), "; ".join(causes))
    return tuple(configurations)


def _gpu_counts(pool: Pool, inventory: Inventory) -> Iterator[int]:
    """The GPU counts of 1, 2, 4, ... nodes within a server, of as many servers, and of all."""
    width, total = inventory.gpus_a_server(pool), inventory.pools[pool] * pool.gpus_per_node
    for gpus, limit in ((pool.gpus_per_node, width), (width, total // width * width)):
        yield from (gpus << power for power in range(limit.bit_length()) if gpus << power < limit)
    yield total // width * width


def server_of(pool: Pool, inventory: Inventory, fabric: Fabric) -> ServerShape:
    """The commonest server of a pool, with the NICs of the GPUs that the pool has there."""
    nodes = [node for node in inventory.nodes.values() if node.pool == pool]
    width = inventory.gpus_a_server(pool)
    node_bps = mode(sum(map(fabric.rate_of, node.hosts)) for node in nodes)
    inside_bps = mode(node.server.interconnect_bps for node in nodes)
    domain_gpus = mode(_domain_gpus(node.server, fabric) for node in nodes)
    return ServerShape(width, node_bps * width / pool.gpus_per_node, inside_bps, domain_gpus)


def least_of(servers: Sequence[ServerShape]) -> ServerShape:
    """The smallest server. Where NVLink domains differ, each type of GPU keeps its usual one."""
    least = min(servers, key=lambda server: (server.gpus, server.network_bps))
    is_alike = all(server.nvlink_gpus == least.nvlink_gpus for server in servers)
    return least if is_alike else replace(least, nvlink_gpus=None)


def _domain_gpus(server: Server, fabric: Fabric) -> int | None:
    """None where the fabric says nothing of NVLink domains, so that the GPU type's are used."""
    entry = fabric.hardware.get(server.name)
    return server.nvlink_gpus if entry and (entry.nvlink_domain or domain_size(entry)) else None


def _job(
    question: Question,
    model: ModelFile,
    pool: Pool,
    gpus: Mapping[str, int],
    server: ServerShape,
    gpu_types: Mapping[str, GpuType],
) -> Configuration:
    training, framework = question.training(model), question.framework
    best = search_job(model.transformer, gpus, training, None, server, gpu_types, framework)
    job, plan = best.job, json.dumps(job_to_document(best.job, model.config, gpu_types))
    steps_per_s, together = 1 / best.estimate.iteration_s, min(job.gpus, server.gpus)
    found = Configuration(pool, steps_per_s, profile_of(job), (1,) * job.gpus, plan, together)
    if framework is None:
        return found
    arguments = tuple(framework.arguments(job))
    return replace(found, arguments=arguments, variables=framework.variables(job))


def _staged(workload: Workload, pool: Pool, gpu_type: str, gpus: int) -> Configuration:
    choice = search(workload, {gpu_type: gpus}, Goal(uniform=True))
    widths = tuple(worker.degree for worker in choice.plan.workers)
    if max(widths) > workload.hardware.gpus[gpu_type].per_node:
        raise NoPlanError("its profiles need more GPUs in one server")
    profile = traffic.profile_of(workload, choice.plan)
    plan = json.dumps(plan_to_document(choice.plan))
    return Configuration(pool, 1 / choice.estimate.iteration_s, profile, widths, plan)
