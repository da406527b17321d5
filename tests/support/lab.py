"""Small fabrics, and looking at a running lab."""

from pathlib import Path

from hocket.topology.document import fabric_from_document

EXAMPLES = Path(__file__).parents[2] / "examples"
RATE_BPS = 10e6


def fat_tree(**options):
    return fabric_from_document({"kind": "fat-tree", "k": 4, "link_rate": RATE_BPS} | options)


def leaf_spine(leaves=2, spines=2, hosts_per_leaf=2, **options):
    sizes = {"leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf}
    return fabric_from_document({"kind": "leaf-spine", "link_rate": RATE_BPS} | sizes | options)


def link_between(network, a, b):
    return network.fabric.links_between(a, b)[0]


def pings(network, src, dst, wait_s=2, port=None):
    """Whether one echo request from host `src` to host `dst` is answered."""
    command = ["ping", "-n", "-c", 1, "-W", wait_s, network.fabric.hosts[dst].address]
    if port is not None:
        command += ["-I", network.interface(src, port)]
    return network.run(command, src, check=False).returncode == 0


def unreachable_pairs(network):
    hosts = network.fabric.hosts
    return [(a, b) for a in hosts for b in hosts if a != b and not pings(network, a, b)]
