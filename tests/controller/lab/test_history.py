import time
from contextlib import ExitStack

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.history_pb2 import ListRunsRequest
from support.commands import hocket_json
from support.jobs import ring
from support.lab import leaf_spine, link_between
from support.live import training

pytestmark = [pytest.mark.lab, pytest.mark.alone, pytest.mark.slow]

ITERATIONS = 16


def iterate(workers):
    wanted = [len(worker.marks) + ITERATIONS for worker in workers]
    wait_for(
        lambda: all(len(w.marks) >= n for w, n in zip(workers, wanted, strict=True)), "steps", 120
    )


def test_the_cost_of_a_cut_is_explained_after_the_jobs_end_and_the_daemon_is_killed():
    jobs = [ring(name, hosts, size_bytes=6e5) for name, hosts in (("a", "h0 h2"), ("b", "h1 h3"))]
    with (
        open_network(leaf_spine()) as network,
        Daemon(network, "--history-interval", "1") as daemon,
    ):

        def run_of_a():
            with daemon.client() as stub:
                return stub.ListRuns(ListRunsRequest(job="a"), timeout=60).runs[0]

        with ExitStack() as stack:
            for job in jobs:
                daemon.submit(job)
            workers = [stack.enter_context(training(network, j, daemon.address)) for j in jobs]
            iterate(workers)
            healthy, ideal_s = run_of_a(), daemon.job("a").ideal_seconds
            first = len(workers[0].marks)
            network.cut(link_between(network, "l0", "s1"))
            iterate(workers)
            at, marks, after = time.time() - 2, workers[0].marks[first:], run_of_a()
        for job in jobs:
            daemon.finish(job.name)
        wait_for(lambda: run_of_a().state == "ended", "the end to be recorded")
        daemon.kill()

        def ask(*command):
            return hocket_json(*command, "--history", f"{daemon.store_path}.history")

        finding = ask("explain", "a", "--at", at)["findings"][0]
        shared = ask("links", "l0", "s0", "--at", at)["channels"][0]
        events = ask("history", "events", "l0", "s1")["events"]

    assert (finding["cause"], finding["neighbour"]) == ("neighbour", "b")
    assert shared["jobs"] == ["a", "b"]
    assert shared["measured_bps"] > 0.5 * shared["rate_bps"]
    assert [event["kind"] for event in events][:2] == ["fault", "moves"]
    # The senders' own clocks say how much of their time the cut cost.
    timed = 1 - ideal_s * (len(marks) - 1) / (marks[-1] - marks[0])
    lost = (after.lost_gpu_hours - healthy.lost_gpu_hours) / (after.gpu_hours - healthy.gpu_hours)
    assert timed > 0.15
    assert lost == pytest.approx(timed, abs=0.12)
