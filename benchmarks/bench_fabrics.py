"""Reading, tabulating and placing on large fabrics, each beside a baseline in the same run."""

import time

import yaml

from hocket.formats.yaml_text import parse_yaml
from hocket.planning.placement import place
from hocket.planning.placement.packing import pack
from hocket.topology.document import fabric_from_document
from hocket.topology.paths import Paths
from hocket.topology.readers.survey import Reading
from hocket.topology.writers import WRITERS
from hocket.traffic.profile import Block, Collective, Compute, Profile


def timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def rails(leaves, **more):
    shape = {"kind": "leaf-spine", "leaves": leaves, "spines": 32, "hosts_per_leaf": 32, "rails": 8}
    return fabric_from_document(shape | more)


def reading():
    content = WRITERS["yaml"](Reading(rails(256))).encode()
    ours, _ = timed(parse_yaml, content)
    theirs, _ = timed(yaml.load, content, yaml.CBaseLoader)
    print(
        f"{len(content) / 1e6:.1f} MB of YAML: {ours:.2f} s, {ours / theirs:.2f} of PyYAML's time"
    )


def tables():
    one_s, one = timed(Paths, rails(512))
    two_s, two = timed(Paths, rails(512, dual_tor=True))
    one_mb, two_mb = (2 * each.tables.hops.nbytes / 1e6 for each in (one, two))
    print(
        f"paths of 16,384 two-port NICs: {two_s:.2f} s and {two_mb:.1f} MB; "
        f"{two_s / one_s:.1f} and {two_mb / one_mb:.1f} times those of one-port NICs"
    )


def placing():
    fabric = rails(32)
    busy = [
        nic for n, each in enumerate(fabric.servers.values()) for nic in each.nics * (n % 3 == 0)
    ]
    stages = tuple(tuple(range(first, 512, 128)) for first in range(128))
    replicas = tuple(
        tuple(range(stage + shard, stage + 128, 8))
        for stage in range(0, 512, 128)
        for shard in range(8)
    )
    microbatches = Block((Compute(0.1), Collective("send", 1e8, stages)), repeat=16)
    profile = Profile(512, (microbatches, Collective("all_reduce", 4e9, replicas)), "nccl")
    place(fabric, profile, busy)  # Compiles.
    ours, packed = (timed(choose, fabric, profile, busy)[0] for choose in (place, pack))
    print(
        f"placing 512 ranks on 1,024 GPUs: {ours:.2f} s, {ours / packed:.1f} times best fit alone"
    )


if __name__ == "__main__":
    reading()
    tables()
    placing()
