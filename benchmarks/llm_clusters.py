"""Rail-optimised clusters of H100 servers, filled with jobs that are given by their models."""

import random
from itertools import product
from pathlib import Path

MODELS = Path(__file__).parents[1] / "examples" / "models"
RAILS = 8
SEQUENCE = 8192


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


USUAL, LARGE = (8, 16, 16, 32), (32, 64)
SHAPES = {
    "full": (leaf_spine(32), USUAL),
    "2:1": (leaf_spine(16), USUAL),
    "full, 5% down": (leaf_spine(32, 0.05), USUAL),
    "2:1, 5% down": (leaf_spine(16, 0.05), USUAL),
    "4:1": (leaf_spine(8), USUAL),
    "large, 5% down": (leaf_spine(16, 0.05), LARGE),
    "three tiers": (fat_tree(16, 8), USUAL),
    "16k": (fat_tree(32, 32), (32, 64, 128, 256)),
}
"""Each shape's fabric, and the sizes of its jobs in servers."""


def cluster_document(shape, seed, connections=4):
    """Dense, sharded and expert jobs in turn, each on servers drawn from the whole cluster."""
    rng, (fabric_of, sizes) = random.Random(seed), SHAPES[shape]
    fabric, gpus = fabric_of(random.Random(-seed))
    free, jobs = rng.sample(range(gpus // RAILS), gpus // RAILS), []
    while free:
        count = rng.choice([size for size in sizes if size <= len(free)])
        servers, free = free[:count], free[count:]
        kind = (dense, sharded, experts)[len(jobs) % 3]
        model, parallel, microbatches = kind(count * RAILS, rng)
        jobs.append(
            {
                "name": f"{kind.__name__}{len(jobs)}",
                "model": str(MODELS / f"{model}.json"),
                "gpu": "H100-80",
                "parallel": parallel,
                "training": {"sequence": SEQUENCE, "global_batch": microbatches * parallel["dp"]},
                "servers": [f"server{number}" for number in servers],
                "connections": connections,
                "steering": "ports",
            }
        )
    return {"fabric": fabric | {"rails": RAILS, "link_rate": "400Gbps"}, "jobs": jobs}
