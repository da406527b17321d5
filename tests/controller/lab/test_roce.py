"""Real RoCEv2: unmodified perftest in two Soft-RoCE guests, on a fabric that the daemon drives."""

import re
from collections import Counter
from itertools import cycle, islice

import pytest

from hocket.agent.shim.library import shim_folder
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.guests import CONTROLLER, IPV4_GID_INDEX, Guest
from support.jobs import ring
from support.lab import leaf_spine, link_between

pytestmark = [
    pytest.mark.lab,
    pytest.mark.shim,
    pytest.mark.roce,
    pytest.mark.alone,
    pytest.mark.slow,
]

SPINES = ("s0", "s1", "s2", "s3")
MOVES = 20
COOKIE = 0x1AB
WRITES, WRITE_BYTES = 1200, 1024
RATE_BPS = 80e6
# At this rate the writes would take 210 s, so they outlast the moves on any machine.
HELD_RATE_BPS = 200e3
# A retransmission timeout of 4 s leaves room for queues, and for guests that wait for a processor.
PERFTEST = (
    f"ib_write_bw --gid-index {IPV4_GID_INDEX} --qp {len(SPINES)} --iters {WRITES} "
    f"--size {WRITE_BYTES} --tx-depth 2 --qp-timeout 20 --CPU-freq"
).split()
WHEN_TOLD = ["sh", "-c", 'until [ -e /run/go ]; do sleep 0.5; done; exec "$@"', "sh"]
PERFTEST_LISTENS = "until grep -qs ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.5; done"


def planned(daemon):
    """The spine of each queue pair from h0, by its source port."""
    paths = [path for flow in daemon.job("bw").flows if flow.src == "h0" for path in flow.paths]
    return {
        each.source_port: path.nodes[2]
        for path in paths
        for each in path.connections
        if each.destination_port == 4791
    }


def await_ranks(daemon, *ranks):
    """An emulated relay can take longer to reach the controller than `hocket run` waits."""
    try:
        wait_for(lambda: daemon.job("bw").agents_connected == len(ranks), "the ranks", 120)
    finally:
        print(*(rank.output() for rank in ranks), daemon.log_path.read_text(), sep="\n")


def await_plan(daemon, spines):
    def plan_if_whole():
        plan = planned(daemon)
        return plan if len(plan) == len(SPINES) and set(plan.values()) == set(spines) else None

    return wait_for(plan_if_whole, f"four queue pairs to be planned over {spines}", 60)


def count_at_spines(network, source_ports):
    """A spine has one way down to h1, so these rules of the test's own only count."""
    match = f"priority=2000,udp,nw_dst={network.fabric.hosts['h1'].address},tp_dst=4791"
    for spine in SPINES:
        link = network.fabric.links[link_between(network, "l1", spine)]
        down = link.a_port if link.a == spine else link.b_port
        rules = (f"cookie={COOKIE},{match},tp_src={port},actions={down}\n" for port in source_ports)
        network.ofctl(spine, "add-flows", "-", stdin="".join(rules))


def counted(network):
    """The packets that the spines have counted, by source port and spine."""
    return Counter(
        {
            (int(port), spine): int(packets)
            for spine in SPINES
            for packets, port in re.findall(
                r"n_packets=(\d+).*tp_src=(\d+)",
                network.ofctl(spine, "dump-flows", f"cookie={COOKIE}/-1"),
            )
        }
    )


def await_traffic_as_in(plan, network):
    """Waits for a time in which each queue pair is counted on its spine, and on no other."""
    since = counted(network)

    def is_as_planned():
        nonlocal since
        now = counted(network)
        seen = set(now - since)
        if seen - plan.items():
            since = now
        return seen == plan.items()

    wait_for(is_as_planned, f"packets as in {plan}")


def test_queue_pairs_take_their_planned_paths_and_move_without_failing(guest_image, tmp_path):
    shim = {"HOCKET_SHIM_DIR": shim_folder({"XDG_CACHE_HOME": str(tmp_path)})}
    fabric = leaf_spine(spines=4, hosts_per_leaf=1, link_rate=RATE_BPS, uplink_rate=RATE_BPS / 4)
    with open_network(fabric) as network:
        daemon = Daemon(network, "--max-paths", len(SPINES))
        sender, receiver = (
            Guest(network, host, guest_image, daemon.address) for host in fabric.hosts
        )
        with daemon, daemon.client() as stub:
            daemon.submit(ring("bw", "h0 h1", size_bytes=1e6, steering="ports"))
            cable = link_between(network, "h0", "l0")
            network.set_rates({cable: HELD_RATE_BPS})
            sender.await_ready()
            receiver.await_ready()

            def run(guest, rank, *command):
                options = ["--steering", "ports", "--controller", CONTROLLER, "--job", "bw"]
                options += ["--rank", rank, "--ranks", 2]
                return guest.spawn(["hocket", "run", *options, "--", *command], shim)

            server = run(receiver, 1, *PERFTEST)
            client = run(sender, 0, *WHEN_TOLD, *PERFTEST, receiver.address)
            await_ranks(daemon, server, client)
            receiver.spawn(["sh", "-c", PERFTEST_LISTENS]).wait()
            sender.spawn(["touch", "/run/go"]).wait()

            plan = await_plan(daemon, SPINES)
            count_at_spines(network, plan)
            await_traffic_as_in(plan, network)
            # A drain moves one queue pair off its spine, and the undrain moves one back.
            for drained in islice(cycle(SPINES), MOVES // 2):
                others = [spine for spine in SPINES if spine != drained]
                for change, spines in (stub.Drain, others), (stub.Undrain, SPINES):
                    change(DrainRequest(target=[drained], wait_seconds=30), timeout=60)
                    plan = await_plan(daemon, spines)
                    await_traffic_as_in(plan, network)

            before = counted(network)
            network.set_rates({cable: RATE_BPS})
            report = client.wait()
            server.wait()
            assert set(counted(network) - before) == plan.items()

    # perftest exits with an error at the first write that does not complete well.
    assert re.search(rf"^ *{WRITE_BYTES} +{len(SPINES) * WRITES} ", report, re.MULTILINE), report
