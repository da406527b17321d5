"""The model of NCCL beside the answers of NCCL's own code, which the two tables hold.

NCCL 2.30.7's search, tuning and connection code was run without GPUs, on descriptions of 2 to 128
servers with an NVSwitch and Intel CPUs. The cases had A100s, H100s and B200s, 1 to 8 ranks and NICs
of 100 to 800 Gbps, sizes from 98 kB to 52 GB, and eight settings of the variables. The tables hold
a part of them.
"""

import zlib
from pathlib import Path

import pytest

from hocket.routing.flows import JobTraffic
from hocket.topology.document import fabric_from_document
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job
from hocket.traffic.nccl.channels import Communicator, generation_of
from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.nccl.tuning import choose_algorithm
from hocket.traffic.profile import Collective, Profile

SERVERS = range(2, 129)


def rows(name, key_length):
    lines = (Path(__file__).parent / name).read_text().splitlines()
    fields = [line.split() for line in lines if not line.startswith("#")]
    return [pytest.param(row, id=" ".join(row[:key_length])) for row in fields]


def settings(variable, **more):
    return NcclSettings.parse(dict([variable.split("=")] if variable != "-" else []) | more)


@pytest.mark.parametrize("row", rows("nccl_choices.txt", 6))
def test_the_algorithm_is_the_one_that_nccl_chooses(row):
    capability, local, nics, gbps, variable, kind, *changes = row
    generation, given = generation_of(float(capability), None), settings(variable)
    expected = {int(servers): letters for servers, letters in (c.split(":") for c in changes)}
    is_usual = (capability, gbps, variable) == ("9.0", "400", "-") and local == nics
    # Other servers are tried on both sides of each change, which keeps the test short.
    for servers in SERVERS if is_usual else {*expected, *(n - 1 for n in expected if n > 2), 128}:
        group = Communicator(
            servers, servers * int(local), int(nics), int(gbps) * 125e6, generation
        )
        chosen = (choose_algorithm(kind, 1.5 * 2**power, group, given) for power in range(16, 36))
        letters = "".join(algorithm[0].upper() for algorithm in chosen)
        assert letters == expected[max(n for n in expected if n <= servers)], servers


@pytest.fixture(scope="module")
def layout():
    shape = {"leaves": 8, "spines": 1, "hosts_per_leaf": 128, "rails": 8, "link_rate": "400G"}
    return layout_of(fabric_from_document({"kind": "leaf-spine", **shape}))


@pytest.mark.parametrize("row", rows("nccl_peers.txt", 3))
def test_the_peers_are_those_that_nccl_connects(layout, row):
    local, variable, algorithm, *checksums = row
    phase = Collective("all_reduce", 1e9, algorithm=algorithm)
    if algorithm.startswith("pat_"):
        phase = Collective(algorithm.removeprefix("pat_"), 1e9, algorithm="pat")
    given = settings(variable, compute_capability=9)
    for servers, expected in zip(SERVERS, checksums, strict=True):
        hosts = tuple(f"h{8 * s + rail}" for s in range(servers) for rail in range(int(local)))
        job = Job("j", hosts, Profile(len(hosts), (phase,), "nccl", nccl=given))
        sent = JobTraffic(layout, job).by_name(phase)
        pairs = sorted((int(src[1:]), int(dst[1:]), size) for (src, dst), size in sent.items())
        total = sum(sent.values())
        text = " ".join(f"{a}>{b}:{round(size / total * 1e6 + 1e-3)}" for a, b, size in pairs)
        assert f"{zlib.crc32(text.encode()):08x}" == expected, servers
