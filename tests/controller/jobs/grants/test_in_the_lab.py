"""Jobs with deadlines on the live controller, with workers that send real traffic."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from hocket.controller.api.profile_messages import profile_message
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.elastic import ElasticWorker
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.traffic.profile import Collective, Compute, Profile
from support.cluster import cluster_file, job_request, listing
from support.lab import leaf_spine, link_between

pytestmark = [pytest.mark.lab, pytest.mark.alone, pytest.mark.slow]


def profile_for(gpus):
    return Profile(gpus, (Compute(0.2 / gpus), Collective("all_reduce", 10e3)))


def test_workers_follow_a_change_of_allocation_and_a_failed_host(tmp_path):
    fabric = leaf_spine(leaves=3, spines=2, hosts_per_leaf=2)
    cluster = cluster_file(tmp_path, ("h[0-5]", "A100-40", 1), rescale="8s")
    with ExitStack() as stack:
        network = stack.enter_context(open_network(fabric))
        daemon = stack.enter_context(Daemon(network, "--cluster", cluster))
        threads = stack.enter_context(ThreadPoolExecutor())

        def start(name, steps, within_s, rates):
            profile = profile_message(profile_for(4))
            with daemon.client() as stub:
                request = job_request(name, steps, within_s, rates, profile=profile)
                grant = stub.ScheduleJob(request, timeout=120).grant
            assert grant.promised
            worker = ElasticWorker(network, daemon.address, name, profile_for)
            stack.callback(worker.close)
            return worker, threads.submit(worker.run)

        def trained(worker, attempts):
            wait_for(
                lambda: len(worker.attempts) >= attempts and worker.attempts[-1].steps >= 3,
                f"steps on the job's hosts number {attempts}",
            )
            return worker.attempts[-1].hosts

        long, long_run = start("long", 3000, 2600, {2: 1, 4: 4})
        assert len(trained(long, 1)) == 4
        wait_for(lambda: daemon.job("long").installed, "the job's paths")
        assert any(len(flow.paths[0].nodes) == 5 for flow in daemon.job("long").flows)

        # By its table this takes so long that the first job cannot wait, and must shrink.
        urgent, urgent_run = start("urgent", 20, 2200, {4: 0.01})
        assert len(trained(long, 2)) == 2
        urgent_run.result(timeout=60)
        assert (urgent.steps_done, len(urgent.attempts)) == (20, 1)
        assert not set(urgent.attempts[0].hosts) & set(long.attempts[1].hosts)

        failed, *_ = trained(long, 3)
        network.cut(link_between(network, failed, fabric.edge_of(failed)))
        hosts = trained(long, 4)
        assert failed not in hosts
        wait_for(lambda: daemon.job("long").installed, "the new paths")
        assert tuple(daemon.job("long").hosts) == hosts
        assert daemon.job("long").agents_connected == 4
        (grant,) = listing(daemon).grants
        assert grant.promised
        assert grant.steps_done >= sum(attempt.steps for attempt in long.attempts[:3])

        with daemon.client() as stub:
            stub.FinishJob(FinishJobRequest(job="long"), timeout=30)
        long_run.result(timeout=30)
        assert listing(daemon).pools[0].idle_hosts == 5
