"""Moves through `hocket run`, the real relay and the real daemon, judged by FRR routers' counters.

The NIC is a model of libmlx5, whose queue pairs send UDP from whichever ports they have.
"""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.waiting import wait_for
from support import shimmed
from support.commands import HOCKET, hocket
from support.lab import leaf_spine
from support.shim import build_model_verbs

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.shim, pytest.mark.slow]

SPINES = {"s0", "s1", "s2"}
PROGRAM = """
import struct, sys, time
from shimmed import *

own, peer, has_capability = sys.argv[1:]
verbs = Verbs(os.environ["NCCL_IBVERBS_LIB"]).on_mlx5(has_capability=int(has_capability))
verbs.own_gid.value = f"::ffff:{own}".encode()
for _ in range(3):
    verbs.start(f"::ffff:{peer}")
wire = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)
for _ in range(10_000):
    for port in verbs.ports():
        wire.sendto(struct.pack("!4H1000x", port, 4791, 1008, 0), (peer, 0))
    time.sleep(0.02)
"""


def spines_used(network, leaf):
    before = network.sent_bytes()
    time.sleep(0.5)
    after, channels = network.sent_bytes(), network.fabric.channels
    busy = (channels[index] for index in after if after[index] - before[index] > 5000)
    return {channel.dst for channel in busy if channel.src == leaf} & SPINES


def test_open_queue_pairs_spread_leave_a_drained_link_and_return_where_the_nic_can(tmp_path):
    build_model_verbs(tmp_path)
    limits = "--probe-replies-per-second", "40", "--probe-replies-per-host", "40"
    with ExitStack() as stack:
        network = stack.enter_context(open_routed_network(leaf_spine(spines=3, hosts_per_leaf=1)))
        daemon = stack.enter_context(Daemon(network, "--forwarding", "hosts", *limits))
        env = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(Path(shimmed.__file__).parent)}
        env |= {"HOCKET_CONTROLLER": daemon.address, "HOCKET_JOB": "a"}

        def command(*arguments):
            return hocket(*arguments, "--controller", daemon.address)

        for own, peer, has_capability in ("h0", "h1", "1"), ("h1", "h0", "0"):
            addresses = (network.fabric.hosts[host].address for host in (own, peer))
            run = [*HOCKET, "run", "--steering", "ports", "--", sys.executable, "-c", PROGRAM]
            program = network.spawn([*run, *addresses, has_capability], own, log=own, env=env)
            stack.callback(program.kill)
        for leaf in "l0", "l1":
            wait_for(lambda leaf=leaf: spines_used(network, leaf) == SPINES, "a spread", 60)
        status = command("status").stdout
        assert "3 open queue pairs can be moved" in status
        assert "3 open queue pairs cannot be moved" in status

        assert command("drain", "l0", "s1").returncode == 0
        wait_for(lambda: spines_used(network, "l0") == SPINES - {"s1"}, "the link to empty", 30)
        assert spines_used(network, "l1") == SPINES
        wait_for(
            lambda: any(each.kind == "connections_stranded" for each in daemon.incidents()), "it"
        )

        assert command("undrain", "l0", "s1").returncode == 0
        wait_for(lambda: spines_used(network, "l0") == SPINES, "the link to be used again", 60)
        seen = daemon.state().observation
        assert seen.queue_pair_moves >= 2
        assert seen.queue_pair_moves_failed == 0
