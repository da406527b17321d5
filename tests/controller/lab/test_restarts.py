import json
import random
import signal
import threading
import time

import grpc
import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, open_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from support.jobs import ring, ring_request
from support.lab import fat_tree, pings
from support.live import ages_on, path_of, rules_on, state_of

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def network():
    with open_network(fat_tree()) as network:
        yield network


@pytest.fixture
def daemon(network, request):
    with Daemon(network, name=request.node.name[-24:]) as daemon:
        daemon.submit(ring("steady", "h0 h15"))
        yield daemon


class Churn(threading.Thread):
    """Submits and finishes jobs until the daemon dies, and remembers what it was told.

    They keep out of the steady job's pods, where the router would be right to move it for them.
    """

    def __init__(self, daemon, prefix):
        super().__init__()
        self.target, self.prefix = daemon, prefix
        self.running, self.finished = set(), set()

    def run(self):
        with self.target.client() as stub:
            try:
                for number in range(500):
                    name = f"{self.prefix}-{number}"
                    request = ring_request(name, f"h{4 + number % 4} h{8 + number % 3}")
                    request.wait_seconds = 0.02
                    stub.SubmitJob(request, timeout=10)
                    self.running.add(name)
                    if len(self.running) > 3:
                        oldest = min(self.running)
                        self.running.remove(oldest)
                        stub.FinishJob(FinishJobRequest(job=oldest), timeout=10)
                        self.finished.add(oldest)
            except grpc.RpcError:
                pass


@pytest.mark.slow
def test_a_kill_at_any_point_loses_no_packet_and_no_job_and_rewrites_nothing(network, daemon):
    rng, started = random.Random(0), time.monotonic()
    base_rules = len(ages_on(network, "c0"))
    with numbered_traffic(network, "h0", "h15", Pattern()) as tally:
        for round_, away_s in enumerate((0, 0, 30)):
            churn = Churn(daemon, round_)
            churn.start()
            wait_for(lambda churn=churn: churn.finished, "jobs to come and go")
            time.sleep(rng.uniform(0, 0.3))
            daemon.kill()
            churn.join()
            time.sleep(away_s)
            assert pings(network, "h5", f"h{8 + round_}")
            daemon.start()
            jobs = {job.name for job in state_of(daemon).jobs}
            assert jobs >= churn.running | {"steady"}
            assert not jobs & churn.finished
    assert tally.sent > 6000
    assert tally.lost == 0
    elapsed_s = time.monotonic() - started - 1
    untouched = {s: sum(age > elapsed_s for age in ages_on(network, s)) for s in ("c0", "e0-0")}
    assert untouched == {"c0": base_rules, "e0-0": len(ages_on(network, "e0-0"))}


def test_a_restart_writes_no_rule_even_with_a_link_down(network, daemon):
    nodes = path_of(daemon, "steady", "h0")
    (link,) = network.fabric.links_between(*nodes[4:6])
    network.cut(link)
    try:
        wait_for(lambda: path_of(daemon, "steady", "h0") != nodes, "a new path")
        daemon.await_installed()
        time.sleep(1.5)  # The old path's rules have their grace.
        daemon.kill()
        daemon.start()
        assert {switch.rules_written for switch in state_of(daemon).switches} == {0}
    finally:
        network.restore(link)


def test_a_reload_loses_no_packet_and_a_bad_one_changes_nothing(network, daemon):
    good = json.loads(daemon.fabric_path.read_text())
    with numbered_traffic(network, "h0", "h15", Pattern()) as tally:
        daemon.fabric_path.write_text(json.dumps(good | {"linsk": []}))
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "kept the old configuration" in daemon.log_path.read_text(), "a refusal")
        assert state_of(daemon).receipt.installed

        good["hosts"][5]["address"] = "10.7.7.7"
        daemon.fabric_path.write_text(json.dumps(good))
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: rules_on(network, "e0-0", "10.7.7.7"), "the new address")
        daemon.await_installed()
    assert tally.lost == 0
    assert daemon.job("steady").installed


def test_a_change_made_while_a_switch_is_away_reaches_it(network, daemon):
    assert rules_on(network, "e0-0", "nw_src")
    network.set_controllers(["127.0.0.1:6699"], ["e0-0"])
    try:
        wait_for(lambda: "not connected: e0-0" in state_of(daemon).receipt.pending, "it to go")
        daemon.finish("steady")
        assert not state_of(daemon).links_down
        assert rules_on(network, "e0-0", "nw_src")
    finally:
        network.set_controllers([OPENFLOW_ADDRESS], ["e0-0"])
    wait_for(lambda: not rules_on(network, "e0-0", "nw_src"), "the finished job's rule to go")


def test_a_restarted_switch_daemon_gets_all_its_rules_back(network, daemon):
    network.restart_switches()
    wait_for(lambda: rules_on(network, "e0-0", "nw_src"), "the job's rule")
    daemon.await_installed()
    assert pings(network, "h0", "h15")
