import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from threading import Event

import grpc
import pytest

from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.commands import HOCKET
from support.etcd import Etcd
from support.jobs import ring, ring_request
from support.lab import leaf_spine
from support.live import path_of, rules_on, state_of, training
from support.replicas import (
    addresses,
    client_of,
    dialled,
    openflow_received,
    record_openflow,
    replicas,
)

pytestmark = [pytest.mark.lab, pytest.mark.etcd, pytest.mark.alone, pytest.mark.slow]


@pytest.fixture
def network():
    with open_network(leaf_spine(2, 2, 3)) as network:
        record_openflow(network)
        yield network


@pytest.fixture
def etcd(network):
    with Etcd(3, "--election-timeout=500", spawn=network.spawn) as etcd:
        yield etcd


@contextmanager
def submitting(*daemons):
    """Yields the names of the jobs that were acknowledged, as they come."""
    acknowledged, enough = [], Event()

    def submit():
        for number in range(2000):
            try:
                with client_of(*daemons) as stub:
                    stub.SubmitJob(ring_request(f"job{number}", "h2"), timeout=5)
                acknowledged.append(f"job{number}")
            except grpc.RpcError:
                pass
            if enough.wait(0.05):
                return

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(submit)
        try:
            yield acknowledged
        finally:
            enough.set()
    running.result()


def await_more(acknowledged):
    count = len(acknowledged)
    wait_for(lambda: len(acknowledged) > count + 2, "jobs to be acknowledged")


def drain(switch, *daemons):
    with suppress(grpc.RpcError), client_of(*daemons) as stub:
        return stub.Drain(DrainRequest(target=[switch], wait_seconds=30), timeout=60)


def writers_in_turn(network):
    """Fails where a replica wrote after a later one's claim, or two shared a generation."""
    owner, latest, writers = None, 0, []
    for name, generation in openflow_received(network):
        if generation is None:
            writers.append(name)
        elif generation > latest:
            owner, latest = name, generation
        assert (name, generation or latest) == (owner, latest)
    return [name for name, _ in groupby(writers)]


def test_a_leader_that_is_killed_or_frozen_costs_no_packet_and_no_job(network, etcd):
    with replicas(network, etcd.url()) as (first, second):
        first.submit(ring("steady", "h0 h3"))
        both = addresses(first, second)
        with (
            numbered_traffic(network, "h0", "h3", Pattern()) as tally,
            training(network, ring("trained", "h1 h4", size_bytes=2e4), both) as worker,
            submitting(first, second) as acknowledged,
        ):
            path = path_of(first, "steady", "h0")
            await_more(acknowledged)
            first.kill()
            second.await_installed()
            assert path_of(second, "steady", "h0") == path
            second.submit(ring("by-second", "h2 h5"))
            wait_for(lambda: second.job("trained").agents_connected == 2, "the agents")

            first.follow()
            second.process.send_signal(signal.SIGSTOP)
            wait_for(lambda: drain(path[2], second, first), "the other to take over", 60)
            assert path[2] not in path_of(first, "steady", "h0")
            second.wake()
            wait_for(lambda: first.job("trained").agents_connected == 2, "the agents")
            await_more(acknowledged)
        assert tally.sent > 1000
        assert tally.lost == 0
        assert len(worker.marks) > 10
        assert {job.name for job in state_of(first).jobs} >= {"steady", "by-second", *acknowledged}
        assert writers_in_turn(network) == ["first", "second", "first"]

        # The worst case: the switches forget who leads, and the only one to reach them is stale.
        first.process.send_signal(signal.SIGSTOP)
        second.await_installed()
        second.finish("steady")
        second.kill()
        network.restart_switches()
        record_openflow(network)
        time.sleep(1.2)  # Every switch has dialled the frozen one by now.
        first.process.send_signal(signal.SIGCONT)
        first.await_installed()
        assert writers_in_turn(network)[-1] == "first"
        assert not rules_on(network, path[1], f"nw_src={network.fabric.hosts['h0'].address}")


def test_the_generation_that_switches_remember_locks_out_no_restored_store(network, etcd):
    old, new, file = etcd.url(), etcd.url(), network.folder / "backup.json"
    sqlite = network.folder / "restored.db"
    edge = network.fabric.edge_of("h0")
    with dialled(network, "first", old) as daemon:
        daemon.submit(ring("gpt", "h0 h3"))
        for _ in range(2):  # Each reload is a new term, so this ends in generation 3.
            daemon.log_path.write_text("")
            daemon.process.send_signal(signal.SIGHUP)
            daemon.await_log("serving")
        daemon.await_installed()
        network.run([*HOCKET, "store", "backup", file, "--store", old])
    for name, url in (("second", new), ("first", sqlite)):
        network.run([*HOCKET, "store", "restore", file, "--store", url])
        with dialled(network, name, url) as daemon:
            assert rules_on(network, edge, "nw_src")
            daemon.finish("gpt")
            wait_for(lambda: not rules_on(network, edge, "nw_src"), "the job's rules to go")
    claims = [claim for name, claim in openflow_received(network) if claim and name == "second"]
    assert (claims[0], claims[-1]) == (2, 4)
