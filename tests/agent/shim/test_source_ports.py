"""The relay's choice of source ports, on made-up files in place of /sys and /proc/sys."""

import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from queue import SimpleQueue

import pytest

from hocket.agent import ephemeral_ports
from hocket.agent.rank.connector import Connector, PortClass
from hocket.agent.relay import bonds, ranks, steering
from hocket.agent.settings import read_settings
from hocket.agent.shim.processes import Opener
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.framing import PLAIN, Framing, Traits
from hocket.proto.v1.probe_pb2 import PortReply, ProbingTerms
from support.bonds import bond_member
from support.shim import without_controller

PEERS = [f"10.0.0.{number}" for number in range(2, 40)]
OPENER = Opener("cafe", 0)


class Relay:
    def __init__(self):
        self.ranks, self.rank = without_controller(PEERS)
        self.steering = steering.RelaySteering(self.ranks)

    async def open(self, protocol=UDP, peer=PEERS[0], traits=PLAIN):
        asked = FiveTuple(protocol, "10.0.0.1", peer, 0, 4791)
        port, self.cause = await self.steering.choose(OPENER, asked, 1, traits)
        if port:
            self.steering.set_open(OPENER, asked._replace(src_port=port), True, traits)
        return asked._replace(src_port=port)


@pytest.fixture
def relay():
    relay = Relay()
    yield relay
    relay.ranks.leave(relay.rank.settings, relay.rank)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


@pytest.fixture
def bond(tmp_path, monkeypatch):
    monkeypatch.setattr(bonds, "INTERFACES", tmp_path / "net")
    monkeypatch.setattr(bonds, "RDMA_DEVICES", tmp_path / "rdma")

    def make(mode, policy, ports=2, interface="bond0"):
        slaves = " ".join(f"eth{number}" for number in range(ports))
        settings = {"mode": mode, "xmit_hash_policy": policy, "slaves": slaves}
        write(tmp_path / "net/bond0/bonding", settings)
        gid = {"gids/3": "0000:0000:0000:0000:0000:ffff:0a00:0001", "gid_attrs/ndevs/3": interface}
        write(tmp_path / "rdma/mlx5_bond_0/ports/1", gid)

    return make


@pytest.fixture
def kernel_ports(tmp_path, monkeypatch):
    monkeypatch.setattr(ephemeral_ports, "_SYSCTLS", tmp_path)
    return lambda ports, reserved: write(
        tmp_path, {"ip_local_port_range": ports, "ip_local_reserved_ports": reserved}
    )


@pytest.mark.parametrize("ports", [2, 4])
async def test_each_pair_uses_all_the_ports_of_a_bond_evenly(relay, bond, ports):
    bond("802.3ad 4", "layer3+4 1", ports)
    for peer in PEERS:
        opened = [await relay.open(peer=peer) for _ in range(ports)]
        relay.steering.set_open(OPENER, opened.pop(0), False)
        opened += [await relay.open(peer=peer) for _ in range(ports + 1)]
        members = Counter(bond_member(each, ports) for each in opened)
        assert members == dict.fromkeys(range(ports), 2)


@pytest.mark.parametrize("policy", ["layer2 0", "layer2+3 2"])
async def test_a_bond_that_ignores_ports_gets_no_label_and_the_user_is_told(relay, bond, policy):
    bond("802.3ad 4", policy)
    assert (await relay.open()).src_port == 0
    assert "on one port of bond0; set its xmit_hash" in relay.cause


@pytest.mark.parametrize(
    ("mode", "interface"), [("active-backup 1", "bond0"), ("802.3ad 4", "eth9")]
)
async def test_a_bond_that_does_not_choose_the_port_is_no_obstacle(relay, bond, mode, interface):
    bond(mode, "layer2 0", interface=interface)
    assert (await relay.open()).src_port


async def test_slow_tables_of_gids_are_read_once_and_never_on_the_relays_loop(relay, monkeypatch):
    threads = []

    def interface_of(_):
        threads.append(threading.current_thread())
        return bonds.Interface()

    monkeypatch.setattr(steering, "interface_of", interface_of)
    assert all([(await relay.open()).src_port for _ in range(3)])
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_a_movable_queue_pair_asks_nothing_and_is_followed_through_its_moves(relay, bond):
    bond("802.3ad 4", "layer3+4 1")
    prober = relay.ranks.launches["cafe"].prober
    prober._terms = ProbingTerms(probes=True, steers=True, wait_seconds=1)
    prober._outbox = outbox = SimpleQueue()
    traits = Traits(Framing("", 106, 77), movable=True)
    opened = await relay.open(traits=traits)
    told = Traits(Framing("bond0", 106, 77), movable=True, bond_ports=2)
    assert Traits.from_message(outbox.get_nowait().opened) == told
    moved = opened._replace(src_port=opened.src_port ^ 0x1000)
    relay.steering.moved(OPENER, opened, moved.src_port)
    assert outbox.get_nowait().moved.source_port == moved.src_port
    # A new stream would be told the present port.
    assert (prober._open, relay.rank.connections) == ({moved: told}, {moved})
    assert (relay.steering.is_free(opened), relay.steering.is_free(moved)) == (True, False)


async def test_light_queue_pairs_are_no_ranks_traffic_and_take_no_turn_on_a_bond(relay, bond):
    bond("802.3ad 4", "layer3+4 1")
    data = []
    for _ in range(4):
        await relay.open(traits=Traits(movable=True, light=True))
        data.append(await relay.open(traits=Traits(movable=True)))
    assert relay.rank.connections == set(data)
    assert Counter(bond_member(each, 2) for each in data) == {0: 2, 1: 2}


async def test_connections_past_the_limit_are_left_alone_and_the_user_is_told(relay, monkeypatch):
    for module in ranks, steering:
        monkeypatch.setattr(module, "MAX_CONNECTIONS", 2)
    first, second, third = [await relay.open() for _ in range(3)]
    assert (third.src_port, relay.cause) == (0, "more than 2 are open")
    relay.steering.set_open(OPENER, first._replace(protocol=TCP), True)
    assert relay.rank.connections == {first, second}


@pytest.mark.parametrize(
    ("reserved", "left"),
    [
        ("", [range(100, 201)]),
        ("22,100,150-159,199-300,400", [range(101, 150), range(160, 199)]),
        ("1-999", []),
    ],
)
def test_the_kernels_range_is_read_less_its_reservations(kernel_ports, reserved, left):
    kernel_ports("100\t200", reserved)
    assert ephemeral_ports.ephemeral_ports() == left


async def test_tcp_keeps_the_kernels_choice_unless_probes_find_a_port_that_it_could_give(
    relay, kernel_ports, monkeypatch
):
    kernel_ports("40000\t50000", "45000")
    assert ((await relay.open(TCP)).src_port, relay.cause) == (0, "")
    prober = relay.ranks.launches["cafe"].prober
    prober._terms = ProbingTerms(probes=True, steers=True, wait_seconds=1)
    for found, taken in (44999, 44999), (45000, 0), (50001, 0):
        (reply := Future()).set_result(PortReply(source_ports=[found]))
        monkeypatch.setattr(prober, "ask", lambda *_, reply=reply: reply)
        assert ((await relay.open(TCP)).src_port, bool(relay.cause)) == (taken, not taken)


@pytest.mark.parametrize(
    ("port_class", "port"), [(PortClass(5, 0xF, 1), 20053), (PortClass(0xF005, 0xF00F, 1), 65525)]
)
def test_agent_connect_takes_no_reserved_port_and_leaves_the_range_only_for_a_class_above_it(
    kernel_ports, listener, port_class, port
):
    kernel_ports("20000\t20063", "20000-20047,61440-65519")
    peer = "127.0.0.1", int(listener.address.split(":")[1])
    (opened,) = Connector(read_settings({})).connect(peer, [port_class], 10)
    with opened:
        assert opened.getsockname()[1] == port


@pytest.mark.parametrize(
    ("library", "is_followed"), [("libtorch_cpu.so", False), ("libc.so", True)]
)
def test_only_pytorchs_connection_to_its_store_is_kept_from_the_probes(
    relay, tmp_path, library, is_followed
):
    (tmp_path / library).write_text("mapped")
    program = (
        "import mmap, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0); "
        "print(flush=True); input()"
    )
    command = sys.executable, "-c", program, tmp_path / library
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    relay.ranks.launches["cafe"].prober._terms = ProbingTerms(probes=True)
    with subprocess.Popen(command, env=os.environ | {"MASTER_PORT": "29500"}, **options) as rank:
        rank.stdout.readline()
        opener, store = Opener("cafe", rank.pid), FiveTuple(TCP, "10.0.0.1", PEERS[0], 0, 29500)
        assert relay.steering.follows(opener, store) == is_followed
        assert relay.steering.follows(opener, store._replace(dst_port=29501))
