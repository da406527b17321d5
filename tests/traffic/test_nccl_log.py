"""What `hocket profile --nccl-log` makes of the logs of two servers of eight GPUs."""

import json

import pytest

from hocket.routing.flows import job_flows
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.traces.profiling import profile_traces

SIZE = 16e9
ON_EVERY_RAIL = {(h, (h + 8) % 16): SIZE * 15 / 64 for h in range(16)}


def said(rank, message):
    return f"node{rank // 8}:{100 + rank}:1 [{rank % 8}] NCCL INFO {message}"


def connected(what, ranks=range(16)):
    return [said(rank, f"Connected {what}") for rank in ranks]


def rings(devices, gpus=range(8), net="IB", gpu_name=str):
    """Channel c enters each server at its c-th GPU, and takes `devices[c]` both ways."""
    lines, local = [], len(gpus)

    def of(rank, message):
        return said(rank // local * 8 + gpus[rank % local], message)

    for c, device in enumerate(devices):
        order = [s * local + (c + i) % local for s in range(2) for i in range(local)]
        lines.append(of(0, f"Channel {c:02}/{len(devices):02} : {' '.join(map(str, order))}"))
        for src, dst in (order[local - 1 : local + 1], (order[-1], order[0])):
            hop = " -> ".join(f"{rank}[{gpu_name(gpus[rank % local])}]" for rank in (src, dst))
            for rank, side in ((src, "send"), (dst, "receive")):
                lines.append(of(rank, f"Channel {c:02}/0 : {hop} [{side}] via NET/{net}/{device}"))
    return lines + [of(rank, "Connected all rings") for rank in range(2 * local)]


@pytest.fixture
def traced(tmp_path):
    def run(lines, ranks=16):
        args = {"Collective name": "allreduce", "In msg nelems": SIZE // 4, "dtype": "Float"}
        events = [
            {"ph": "X", "tid": 1, "ts": 100 * step, "dur": 100, **event}
            for step in range(3)
            for event in (
                {"cat": "user_annotation", "name": f"ProfilerStep#{step}"},
                {"cat": "kernel", "name": "ncclDevKernel_AllReduce", "args": args},
            )
        ]
        trace = {"distributedInfo": {"rank": 0, "world_size": ranks}, "traceEvents": events}
        (tmp_path / "trace.json").write_text(json.dumps(trace))
        (tmp_path / "log").write_text("\n".join(lines))
        return profile_traces([tmp_path / "trace.json"], nccl_logs=[tmp_path / "log"])

    return run


def sent(traced, hosts=range(16), rails=8):
    shape = {"leaves": rails, "spines": 2, "hosts_per_leaf": 2, "rails": rails}
    fabric = fabric_from_document(
        {"kind": "leaf-spine", "link_rate": "400G", "gpu": "H100", **shape}
    )
    flows = job_flows(fabric, Job("j", tuple(f"h{host}" for host in hosts), traced.profile))
    return {(int(flow.src[1:]), int(flow.dst[1:])): size for flow, size in flows.items()}


@pytest.mark.parametrize("gpu_name", [str, lambda gpu: f"{gpu + 1}b000"])
@pytest.mark.parametrize("devices", [range(8), [0, 1, 3, 4, 5, 6, 8, 9], range(2, 10)])
def test_devices_on_other_networks_do_not_shift_the_rails(traced, devices, gpu_name):
    assert sent(traced(rings(devices, gpu_name=gpu_name))) == ON_EVERY_RAIL


def test_half_a_server_takes_the_nics_of_its_own_gpus(traced):
    hosts = [0, 1, 2, 3, 8, 9, 10, 11]
    flows = sent(traced(rings([0, 1, 3, 4], gpus=range(4)), ranks=8), hosts)
    assert set(flows) == {(host, (host + 8) % 16) for host in hosts}


def test_gpus_that_share_nics_take_the_devices_in_order(traced):
    flows = sent(traced(rings([0, 1, 4, 5])), [rank // 2 for rank in range(16)], rails=4)
    assert set(flows) == {(host, (host + 4) % 8) for host in range(8)}


def test_a_communicator_keeps_its_nics_whichever_were_made_before_it(traced):
    inside = [said(0, "Channel 00/01 : 0 1 2 3 4 5 6 7")]
    for rank in range(16):
        inside.append(said(rank, f"Channel 00/0 : {rank % 8}[0] -> {(rank + 1) % 8}[1] via P2P"))
    inside += connected("all rings")
    one_nic = rings([0, 0])
    expected = dict.fromkeys([(0, 8), (8, 0)], SIZE * 15 / 8)
    for lines in (one_nic, inside + one_nic, one_nic + inside, inside + inside + one_nic):
        assert sent(traced(lines)) == expected


def test_a_log_that_connects_trees_leaves_the_choice_to_nccls_model(traced):
    lines = rings(range(8)) + connected("NVLS tree")
    assert sent(traced(lines)) == dict.fromkeys(ON_EVERY_RAIL, SIZE / 8)
    for setting in (
        "NCCL_ALGO set by environment to Ring",
        "NCCL_NVLS_ENABLE set by environment to 0.",
    ):
        assert traced([said(0, setting), *lines]).profile.nccl.items[0][0] == setting.split()[0]
    assert sent(traced([said(0, "NCCL_ALGO set by environment to Ring"), *lines])) == ON_EVERY_RAIL


def test_a_fall_back_to_tcp_is_said_and_names_no_rail(traced):
    on_tcp = traced(rings([0, 0], net="Socket"))
    assert "NCCL fell back to TCP" in " ".join(on_tcp.notes)
    assert on_tcp.profile.nccl.uses_tcp
    assert not any(getattr(phase, "nics", None) for phase in on_tcp.profile.phases)
