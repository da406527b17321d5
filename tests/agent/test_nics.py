"""From a server's sysfs and variables to the host that the controller gives a rank."""

import os
from dataclasses import asdict

import pytest

from hocket.agent import Agent, nics
from hocket.agent.nics import confine_nccl, gpu_of, locate, nccl_filter
from hocket.controller.api.hellos import host_of
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import agent_pb2 as pb
from hocket.topology.document import fabric_from_document
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request
from support.rdma import add_port

RAILS = generated("leaf-spine", leaves=8, spines=2, hosts_per_leaf=4, rails=8)


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(nics, "RDMA_DEVICES", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("", "mlx5_1:1 mlx5_1:2 mlx5_10:1 rxe0:1"),
        ("mlx5_1", "mlx5_1:1 mlx5_1:2 mlx5_10:1"),
        ("=mlx5_1", "mlx5_1:1 mlx5_1:2"),
        ("=mlx5_1:2,,rxe0:1,", "mlx5_1:2 rxe0:1"),
        ("^mlx5_1", "rxe0:1"),
        ("^=mlx5_1:1,rxe", "mlx5_1:2 mlx5_10:1 rxe0:1"),
    ],
)
def test_device_lists_are_read_as_nccl_reads_them(text, chosen):
    ports = ("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("rxe0", 1)
    assert " ".join(f"{n}:{p}" for n, p in ports if nccl_filter(text)(n, p)) == chosen


def test_nccl_is_kept_to_the_ports_that_have_the_granted_addresses(sysfs):
    for index in (0, 1, 10):
        add_port(sysfs, f"mlx5_{index}", [f"10.9.{index}.1", f"10.0.{index}.1"])
    granted = ["10.0.1.1", "10.0.10.1"]
    assert confine_nccl({}, granted) == "=mlx5_1:1,mlx5_10:1"
    assert confine_nccl({"NCCL_IB_HCA": "^=mlx5_1"}, granted) == "=mlx5_10:1"
    assert confine_nccl({}, ["10.0.7.1"]) is None


def test_only_active_allowed_ports_with_an_address_count(sysfs):
    add_port(sysfs, "mlx5_0", ["10.0.0.1", "10.0.0.2"])
    add_port(sysfs, "mlx5_0", ["10.0.1.1"], port=2)
    add_port(sysfs, "mlx5_1", ["10.0.2.1"], state="1: DOWN")
    add_port(sysfs, "ib0", [])

    def found(address="", **environ):
        return locate(environ, address, uses_nccl=True).nics

    assert found() == ("10.0.0.1", "10.0.1.1")
    assert found(NCCL_IB_HCA="^mlx5_0:1") == ("10.0.1.1",)
    assert found(NCCL_IB_GID_INDEX="2") == ("10.0.0.2",)
    assert found(NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME="l") == ("127.0.0.1",)
    assert found("h7") == ("h7",)


def test_nccls_own_file_chooses_the_ports_too(sysfs):
    for index in range(2):
        add_port(sysfs, f"mlx5_{index}", [f"10.0.{index}.1"])
    (sysfs / "conf").write_text("NCCL_IB_HCA=^mlx5_0\nNCCL_IB_QPS_PER_CONNECTION=4\n")
    environ = {"NCCL_CONF_FILE": str(sysfs / "conf")}
    place = locate(environ, "", uses_nccl=True)
    assert (place.nics, place.queue_pairs) == (("10.0.1.1",), 8)
    assert confine_nccl(environ, ["10.0.0.1", "10.0.1.1"]) == "=mlx5_1:1"


def test_gloo_has_all_its_interfaces_and_no_rdma_device(sysfs):
    add_port(sysfs, "mlx5_0", ["10.0.0.1"])
    place = locate({"GLOO_SOCKET_IFNAME": "absent0, lo,lo"}, "", uses_nccl=False)
    assert (place.address, place.nics) == ("127.0.0.1", ("127.0.0.1",) * 2)


@pytest.mark.parametrize(
    ("environ", "device", "gpu"),
    [
        ({}, None, None),
        ({}, 6, 6),
        ({"LOCAL_RANK": "3", "SLURM_LOCALID": "0"}, None, 3),
        ({"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "4, 6"}, None, 6),
        ({"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "4,6"}, 0, 4),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "5"}, 0, 5),
        ({"SLURM_LOCALID": "2", "CUDA_VISIBLE_DEVICES": "0"}, 0, 2),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0", "SLURM_STEP_GPUS": "4,5"}, 0, 5),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_STEP_GPUS": "6,7"}, 1, 7),
        ({"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "GPU-8932,GPU-77ab"}, None, 1),
    ],
)
def test_the_gpu_is_counted_among_all_the_servers(environ, device, gpu):
    assert gpu_of(environ, device) == gpu


def test_an_unmodified_job_on_four_servers_of_eight_nics_gets_32_hosts(tmp_path, monkeypatch):
    """The devices' names are not in rail order, and the ranks meet on a network of no fabric."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    agents = []
    with LocalDaemon(tmp_path, RAILS) as daemon:
        for server in RAILS.servers.values():
            monkeypatch.setattr(nics, "RDMA_DEVICES", tmp_path / server.name)
            add_port(nics.RDMA_DEVICES, "mlx5_0", ["192.0.2.1"])
            for rail, nic in enumerate(server.nics):
                add_port(nics.RDMA_DEVICES, f"mlx5_{12 - rail}", [RAILS.hosts[nic].address])
            for gpu in range(8):
                monkeypatch.setenv("LOCAL_RANK", str(gpu))
                options = {"job": "gpt", "controller": daemon.address, "backend": "nccl"}
                agents.append(Agent(rank=len(agents), ranks=32, **options))
            assert all(agent.wait_for_orders(20) for agent in agents)
        hosts = list(daemon.job("gpt").hosts)
        for agent in agents:
            agent.close()
    assert hosts == [nic for server in RAILS.servers.values() for nic in server.nics]
    assert len(set(hosts)) == 32


def test_nccls_queue_pairs_are_not_pinned_together_to_their_cost(sysfs, monkeypatch):
    fabric = generated("leaf-spine", leaves=2, spines=4, hosts_per_leaf=1, uplink_rate="2Mbps")
    monkeypatch.setenv("NCCL_IB_QPS_PER_CONNECTION", "4")
    add_port(sysfs, "mlx5_0", [fabric.hosts["h0"].address])
    with LocalDaemon(sysfs, fabric) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h1", size_bytes=1e6))
        wait_for(lambda: daemon.job("gpt").flows, "its pins", 120)
        options = {"job": "gpt", "ranks": 2, "controller": daemon.address, "backend": "nccl"}
        with Agent(rank=0, address="h0", **options) as agent:
            assert agent.wait_for_orders(20)
        wait_for(lambda: "better hashed" in daemon.job("gpt").note, "its pins to go", 120)
    assert locate(os.environ, "", uses_nccl=True).queue_pairs == 8
    assert locate({"NCCL_IB_DISABLE": "1"}, "", uses_nccl=True).queue_pairs == 0


def test_the_fabric_gives_the_nic_of_a_rank_that_knows_only_its_server(sysfs):
    fabric = fabric_from_document(
        {
            "hosts": [
                *({"name": f"nic{n}", "server": "gpu7"} for n in range(4)),
                {"name": "mgmt", "server": "gpu7", "role": "front-end", "address": "192.0.2.7"},
            ],
            "links": [[host, "leaf"] for host in ("nic0", "nic1", "nic2", "nic3", "mgmt")],
            "link_rate": "10Mbps",
        }
    )

    def host(address, **said):
        return host_of(pb.Hello(address=address, **said), fabric)

    assert host("192.0.2.7", gpu=2) == host("gpu7", gpu=2) == host("nic0", gpu=2) == "nic2"
    assert host("198.51.100.1", host_name="gpu7.example.net", gpu=3) == "nic3"
    assert [host("gpu7", nics=["nic3", "nic1"], gpu=n) for n in range(4)] == [
        *["nic1"] * 2,
        *["nic3"] * 2,
    ]
    assert host(**asdict(locate({"LOCAL_RANK": "2"}, "nic0", uses_nccl=True))) == "nic0"
    assert (host("nic1"), host("192.0.2.7"), host("other", gpu=1)) == ("nic1", "mgmt", "other")
