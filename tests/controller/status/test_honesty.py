"""What is stopped, unknown or cut off is shown as that by commands, page and metrics."""

import time
from dataclasses import replace

import pytest

from hocket.agent import Agent
from hocket.controller.api.messages import submit_request
from hocket.diagnosis import stalls
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, ExplainRequest, GetLoadRequest
from hocket.traffic.profile import Block, Checkpoint, Collective, Compute, Join, Profile
from support.commands import hocket
from support.daemons import refused
from support.fabrics import generated
from support.jobs import ring, ring_request
from support.web import WebDaemon, counting_switches

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def told(daemon, *command):
    result = hocket(*command, "--controller", daemon.address)
    assert result.returncode == 0, result.stderr
    return result.stdout


def causes(daemon, job):
    return [each.cause for each in daemon.call("Explain", ExplainRequest(job=job)).findings]


def test_a_job_that_stops_is_stalled_everywhere_until_it_steps_again(tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "SHORTEST_STALL_S", 1.5)
    with (
        WebDaemon(tmp_path, FABRIC) as daemon,
        Agent(job="gpt", rank=0, ranks=1, address="h0", controller=daemon.address) as agent,
    ):

        def steps():
            with agent.iteration():
                time.sleep(0.01)
            return any(job.measured_seconds for job in daemon.state().jobs)

        wait_for(steps, "an iteration time")
        wait_for(lambda: daemon.job("gpt").stalled_seconds, "a stall")
        assert daemon.job("gpt").measured_seconds == 0
        assert "job 'gpt' is stalled: it has reported no step" in daemon.state().alarms[0]
        assert "stalled for" in told(daemon, "job", "list")
        assert causes(daemon, "gpt")[0] == "stalled"
        assert daemon.data("live")["stalled_count"] == 1
        assert daemon.series("hocket_job_stalled") == [1]
        assert daemon.series("hocket_job_iteration_seconds") == []

        wait_for(steps, "it to run again")
        assert not daemon.job("gpt").stalled_seconds


def test_links_and_counters_are_unknown_until_their_switches_report(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.submit(ring_request("gpt", "h0 h2"))
        assert "8 links are unknown" in told(daemon, "status")
        rows = [line.split() for line in told(daemon, "links").splitlines() if "gpt" in line]
        assert {row[4] for row in rows} == {"unknown"}
        assert set(daemon.data("live")["percents"]) == {None}
        assert len(daemon.series("hocket_link_unknown")) == 8

        def unread():
            return daemon.call("GetLoad", GetLoadRequest()).unmeasured_channels

        with counting_switches(daemon, {}):
            wait_for(lambda: unread() == 0, "the counters")
            assert daemon.state().links_unknown == 0
        wait_for(lambda: unread() == 16, "the readings to lapse")
        wait_for(lambda: not daemon.series("hocket_link_sent_bytes_total"), "a fresh scrape")


def test_explain_names_a_host_that_is_cut_off_and_blames_no_healthy_link(tmp_path):
    dead = FABRIC.links_between("h2", "l1")
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}, dead):
        for name, hosts in (("pair", "h0 h2"), ("three", "h1 h2 h3")):
            daemon.submit(ring_request(name, hosts))
            assert causes(daemon, name) == ["cut_off"]
        assert "rank 1 is cut off: h2 has no link in use" in told(daemon, "explain", "pair")
        assert daemon.data("explanation?name=pair")["predicted_seconds"] is None
        assert "job 'pair' is cut off: 'h2' has no link in use" in daemon.state().alarms


def test_explain_blames_hashing_where_there_are_no_routes(tmp_path):
    fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=2)
    with WebDaemon(tmp_path, fabric, policy="ecmp") as daemon:
        daemon.submit(ring_request("gpt", "h0 h2 h1 h3"))
        assert causes(daemon, "gpt") == ["hashing"]


def test_jitter_is_not_put_down_to_the_network(tmp_path):
    phases = (Collective("all_reduce", 2.5e5, wait=False), Compute(0.2))
    job = replace(ring("gpt", "h0 h2"), profile=Profile(2, phases, jitter=0.3))
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.submit(submit_request(job))
        assert causes(daemon, "gpt") == ["jitter"]


def test_a_drained_server_keeps_its_job_routed_and_gets_no_new_one(tmp_path):
    fabric = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2, rails=2)
    hosts = fabric.nics_by_server
    with WebDaemon(tmp_path, fabric) as daemon, counting_switches(daemon, {}):
        daemon.submit(ring_request("gpt", f"{hosts['server0'][0]} {hosts['server2'][0]}"))
        flows = daemon.job("gpt").flows
        assert "(6 hosts): installed" in told(daemon, "drain", "server[0-2]")
        assert (daemon.job("gpt").flows, daemon.job("gpt").installed) == (flows, True)
        assert causes(daemon, "gpt") == []
        placed = daemon.call("SubmitJob", SubmitJobRequest(name="new", ranks=2)).hosts
        assert sorted(placed) == sorted(hosts["server3"])
        with refused("RESOURCE_EXHAUSTED"):
            daemon.call("SubmitJob", SubmitJobRequest(name="more", ranks=1))
        daemon.call("Undrain", DrainRequest(target=["server1"]))
        assert len(daemon.state().drained) == 4
        with refused("INVALID_ARGUMENT", "did you mean 'server1'"):
            daemon.call("Drain", DrainRequest(target=["Server1"]))
        with refused("FAILED_PRECONDITION", "which runs a job"):
            daemon.call("Drain", DrainRequest(target=flows[0].paths[0].nodes[:2]))


@pytest.mark.parametrize("ports", [{}, {"dual_tor": True}, {"dual_plane": True}], ids=str)
def test_every_kind_of_phase_is_stored_explained_and_drawn_on_any_nics(tmp_path, ports):
    fabric = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2, storage_hosts=1, **ports)
    layer = Block((Compute(0.01), Collective("all_gather", 1e4, wait=False)), repeat=3)
    phases = (layer, Join(), Block((Checkpoint(1e6),), every=50))
    job = replace(ring("gpt", "h0 h2", connections=4), profile=Profile(2, phases))
    with WebDaemon(tmp_path, fabric, policy="least-loaded") as daemon:
        daemon.submit(submit_request(job))
    with WebDaemon(tmp_path, fabric, policy="least-loaded") as daemon:
        assert daemon.pipeline.registry.get("gpt").job == job
        wait_for(lambda: daemon.job("gpt").ideal_seconds, "a plan")
        assert daemon.data("explanation?name=gpt")["predicted_seconds"] > 0.03
        links = (daemon.data(f"link/{link}") for link in daemon.data("job?name=gpt")["links"])
        lanes = [lane for link in links for way in link["directions"] for lane in way["lanes"]]
        kinds = {(burst["kind"], burst["every"]) for lane in lanes for burst in lane["bursts"]}
        assert kinds == {("all_gather", 1), ("checkpoint", 50)}
        assert daemon.call("Drain", DrainRequest(target=[[*fabric.switches][-1]])).links
