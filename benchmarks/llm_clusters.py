"""Rail-optimised clusters of H100 servers, filled with jobs that are given by their models."""

import random
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

MODELS = Path(__file__).parents[1] / "examples" / "models"
RAILS = 8


def dense(gpus, rng):
    pp = rng.choice([2, 4] if gpus > 64 else [4])
    return "dense-70b", {"tp": 8, "pp": pp, "dp": gpus // 8 // pp, "zero": 1}, rng.choice([16, 32])


def sharded(gpus, rng):
    return "dense-8b", {"dp": gpus, "zero": 3}, rng.choice([1, 2])


def experts(gpus, rng):
    tp, pp = rng.choice([(2, 2), (2, 4), (4, 2)])
    parallel = {"tp": tp, "pp": pp, "dp": gpus // tp // pp, "ep": 8, "zero": 1}
    return "experts-8x7b", parallel, rng.choice([8, 16])


def leaf_spine(spines, down=0.0, leaves=32, hosts_per_leaf=32):
    def fabric(rng):
        uplinks = [[f"l{a}", f"s{b}"] for a, b in product(range(leaves), range(spines))]
        sizes = {"leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf}
        missing = rng.sample(uplinks, round(down * len(uplinks)))
        return {"kind": "leaf-spine", **sizes, "missing": missing}, leaves * hosts_per_leaf

    return fabric


def fat_tree(k, hosts_per_edge):
    gpus = k * k // 2 * hosts_per_edge
    return lambda rng: ({"kind": "fat-tree", "k": k, "hosts_per_edge": hosts_per_edge}, gpus)


class Shape(NamedTuple):
    """A fabric and its jobs, whose `sizes` are in servers. Batches are cut by `batch_divisor`."""

    fabric_of: Callable
    sizes: tuple[int, ...] = (8, 16, 16, 32)
    link_rate: str = "400Gbps"
    sequence: int = 8192
    batch_divisor: int = 1


NETWORK_BOUND = {"link_rate": "200Gbps", "sequence": 4096, "batch_divisor": 2}
"""Slower NICs and less work in an iteration, so that compute hides far less of the traffic."""

SHAPES = {
    "full": Shape(leaf_spine(32)),
    "2:1": Shape(leaf_spine(16)),
    "full, 5% down": Shape(leaf_spine(32, 0.05)),
    "2:1, 5% down": Shape(leaf_spine(16, 0.05)),
    "4:1": Shape(leaf_spine(8)),
    "large, 5% down": Shape(leaf_spine(16, 0.05), (32, 64)),
    "three tiers": Shape(fat_tree(16, 8)),
    "bound, full, 5% down": Shape(leaf_spine(32, 0.05), **NETWORK_BOUND),
    "bound, 2:1, 5% down": Shape(leaf_spine(16, 0.05), **NETWORK_BOUND),
    "16k": Shape(fat_tree(32, 32), (32, 64, 128, 256)),
}


def cluster_document(name, seed, connections=4):
    """Dense, sharded and expert jobs in turn, each on servers drawn from the whole cluster."""
    rng, shape = random.Random(seed), SHAPES[name]
    fabric, gpus = shape.fabric_of(random.Random(-seed))
    free, jobs = rng.sample(range(gpus // RAILS), gpus // RAILS), []
    while free:
        count = rng.choice([size for size in shape.sizes if size <= len(free)])
        servers, free = free[:count], free[count:]
        kind = (dense, sharded, experts)[len(jobs) % 3]
        model, parallel, microbatches = kind(count * RAILS, rng)
        batch = max(1, microbatches // shape.batch_divisor) * parallel["dp"]
        jobs.append(
            {
                "name": f"{kind.__name__}{len(jobs)}",
                "model": str(MODELS / f"{model}.json"),
                "gpu": "H100-80",
                "parallel": parallel,
                "training": {"sequence": shape.sequence, "global_batch": batch},
                "servers": [f"server{number}" for number in servers],
                "connections": connections,
            }
        )
    return {"fabric": fabric | {"rails": RAILS, "link_rate": shape.link_rate}, "jobs": jobs}
