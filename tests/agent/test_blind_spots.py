import sys
from types import ModuleType

import pytest

from hocket.agent import Agent, nics
from hocket.agent.rank import blind_spots
from hocket.agent.rank.blind_spots import find_blind_spots
from hocket.emulation.waiting import wait_for
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.rdma import add_port


@pytest.fixture(autouse=True)
def process(tmp_path, monkeypatch):
    """A process that has loaded NVSHMEM without starting it, on a server with no RDMA port."""
    monkeypatch.setattr(nics, "RDMA_DEVICES", tmp_path / "sysfs")
    monkeypatch.setattr(blind_spots, "PROCESS", tmp_path)
    (tmp_path / "maps").write_text("7f00-7f10 r-xp 0 08:01 7 /lib/libnvshmem_host.so.3\n")
    (tmp_path / "fd").mkdir()
    return tmp_path


@pytest.fixture
def deep_ep(monkeypatch):
    module = ModuleType("deep_ep")
    module.Buffer = type("Buffer", (), {})
    monkeypatch.setitem(sys.modules, "deep_ep", module)
    return module


def found(**environ):
    return " ".join(find_blind_spots(environ, uses_nccl=True))


def test_deep_ep_counts_once_it_has_a_buffer_and_not_when_it_is_only_imported(deep_ep):
    assert found() == ""
    buffer = deep_ep.Buffer()
    assert "DeepEP" in found()
    del buffer


def test_nvshmem_counts_once_it_has_loaded_a_transport(process):
    (process / "maps").write_text("7f00-7f10 r-xp 0 08:01 8 /lib/nvshmem_transport_ibgda.so.3\n")
    assert "NVSHMEM" in found()


def test_nccl_is_on_tcp_if_the_server_has_rdma_and_the_rank_has_not_opened_it(process):
    add_port(nics.RDMA_DEVICES, "mlx5_0", ["10.0.0.1"])
    assert "over TCP" in found()
    assert not list(find_blind_spots({}, uses_nccl=False))
    (process / "fd" / "9").symlink_to("/dev/infiniband/uverbs0")
    assert found() == ""
    assert "over TCP" in found(NCCL_NET="Socket")


def test_gids_that_are_not_ipv4_are_told(process):
    add_port(nics.RDMA_DEVICES, "mlx5_0", ["10.0.0.1", "fd00::1"])
    add_port(nics.RDMA_DEVICES, "mlx5_1", ["fd00::2"])
    (process / "fd" / "9").symlink_to("/dev/infiniband/uverbs0")
    assert found(NCCL_IB_ADDR_FAMILY="AF_INET6", NCCL_IB_GID_INDEX="1") == ""
    assert "not IPv4" in found(NCCL_IB_ADDR_FAMILY="AF_INET6")
    assert "not IPv4" in found(NCCL_IB_GID_INDEX="2")
    assert "not IPv4" in found(NCCL_IB_HCA="mlx5_1")


def test_a_blind_spot_is_logged_once_and_becomes_an_incident(tmp_path, deep_ep, caplog):
    fabric, buffer = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1), deep_ep.Buffer()
    with LocalDaemon(tmp_path, fabric) as daemon:
        settings = {"job": "moe", "ranks": 2, "controller": daemon.address}
        with Agent(rank=0, address=next(iter(fabric.hosts)), **settings) as agent:
            for _ in range(40):
                with agent.iteration():
                    assert buffer
            wait_for(lambda: "DeepEP sends outside" in str(daemon.state().incidents), "it")
    assert caplog.text.count("is not seen") == 1
