"""Families of seeded scenarios, whose jobs spend a fifth to nearly half of their time sending."""

import random
from functools import partial

BYTES_PER_S = 100e9 / 8
GROUP = 4

# Each step is a share of an iteration's compute, or a collective with its share of the sending and
# the ranks that take part together.
STEPS = {
    "data": [1.0, ("all_reduce", 1.0, "all")],
    "sharded": [("all_gather", 0.5, "all"), 0.8, ("reduce_scatter", 0.5, "all"), 0.2],
    "pipeline": [
        *(0.35, ("send", 0.25, "near"), 0.65, ("send", 0.25, "back")),
        ("all_reduce", 0.5, "across"),
    ],
    "experts": [
        *(0.35, ("all_to_all", 0.25, "near"), 0.65, ("all_to_all", 0.25, "near")),
        ("all_reduce", 0.5, "across"),
    ],
}


def iteration(kind, ranks, compute_s, sending_s):
    near = [[first + rank for rank in range(GROUP)] for first in range(0, ranks, GROUP)]
    groupings = {
        "all": [list(range(ranks))],
        "near": near,
        "back": [sorted(group, reverse=True) for group in near],
        "across": [list(group) for group in zip(*near, strict=True)],
    }
    for step in STEPS[kind]:
        if isinstance(step, float):
            yield {"compute": step * compute_s}
            continue
        collective, share, grouping = step
        groups = groupings[grouping]
        sent = 1 if collective == "send" else 1 - 1 / len(groups[0])
        size = share * sending_s * BYTES_PER_S / sent / (1 + (collective == "all_reduce"))
        yield {"collective": collective, "size": size, "groups": groups}


def scattered_jobs(hosts, rng, sizes=(8, 8, 16), periods_s=None, together=1):
    """Jobs that fill the fabric. Hosts are dealt at random, `together` neighbours at a time."""
    firsts = rng.sample(range(0, hosts, together), hosts // together)
    free = [first + offset for first in firsts for offset in range(together)]
    while fitting := [size for size in sizes if size <= len(free)]:
        own = sorted(free.pop() for _ in range(rng.choice(fitting)))
        kind, sending = rng.choice(list(STEPS)), rng.uniform(0.2, 0.45)
        period_s = rng.choice(periods_s) if periods_s else rng.uniform(0.6, 2.0)
        yield kind, own, iteration(kind, len(own), period_s * (1 - sending), period_s * sending)


def small_jobs(hosts, rng):
    """Jobs of 3 to 7 hosts, with one to three collectives of any kind and of unequal sizes."""
    free = rng.sample(range(hosts), hosts)
    while len(free) >= 3:
        count = rng.randint(3, 7)
        own, free, phases = free[:count], free[count:], []
        for kind in rng.sample(["all_reduce", "all_to_all", "broadcast"], rng.randint(1, 3)):
            phases.append({"compute": rng.uniform(0.1, 0.5)})
            phases.append({"collective": kind, "size": rng.uniform(3e8, 2e9)})
        yield "job", own, phases


def fat_tree(k, hosts_per_edge, rng):
    fabric = {"kind": "fat-tree", "k": k, "hosts_per_edge": hosts_per_edge}
    return fabric, k * k // 2 * hosts_per_edge


def leaf_spine(leaves, rng, cut=False):
    """A 2:1 fabric. Each spine may lose a link, each to a different leaf."""
    fabric = {"kind": "leaf-spine", "leaves": leaves, "spines": 4, "hosts_per_leaf": 8}
    losers = rng.sample(range(leaves), 4 * cut)
    return fabric | {"missing": [[f"l{a}", f"s{b}"] for b, a in enumerate(losers)]}, leaves * 8


def mixed_rates(rng):
    """Spines of three generations, as after two upgrades."""
    hosts, spines_bps = [f"h{number}" for number in range(48)], (200e9, 100e9, 100e9, 40e9)
    links = [[host, f"l{number // 6}", 100e9] for number, host in enumerate(hosts)]
    links += [[f"l{a}", f"s{b}", rate] for b, rate in enumerate(spines_bps) for a in range(8)]
    return {"hosts": hosts, "links": links}, len(hosts)


FAMILIES = {
    "full": (partial(fat_tree, 6, 3), scattered_jobs),
    "sweep": (partial(leaf_spine, 8), partial(scattered_jobs, periods_s=[1.0])),
    "damaged": (partial(leaf_spine, 8, cut=True), scattered_jobs),
    "tapered": (partial(fat_tree, 4, 8), scattered_jobs),
    "rates": (mixed_rates, scattered_jobs),
    "ratios": (partial(leaf_spine, 6), partial(scattered_jobs, periods_s=[0.5, 1.0, 2.0])),
    "small": (partial(fat_tree, 4, 5), small_jobs),
    "1k": (partial(fat_tree, 16, 8), partial(scattered_jobs, sizes=(16, 32, 64, 128))),
    "4k": (
        partial(fat_tree, 16, 32),
        partial(scattered_jobs, sizes=(32, 64, 128, 256), together=4),
    ),
    "16k": (
        partial(fat_tree, 32, 32),
        partial(scattered_jobs, sizes=(64, 128, 256, 1024), together=4),
    ),
}


def scenario_document(family, seed):
    rng, (fabric_of, jobs_of) = random.Random(seed), FAMILIES[family]
    fabric, hosts = fabric_of(rng)
    jobs = [
        {"name": f"{kind}{number}", "hosts": [f"h{host}" for host in own], "phases": list(phases)}
        for number, (kind, own, phases) in enumerate(jobs_of(hosts, rng))
    ]
    return {"fabric": fabric, "jobs": jobs}
