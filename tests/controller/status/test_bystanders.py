"""Who is harmed by a faulty link that their data does not cross."""

import time

from hocket.diagnosis import costs
from hocket.diagnosis.incidents import Incident
from hocket.emulation.waiting import wait_for
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

FABRIC = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2)
JOBS = {"gpt": "h0 h2", "t5": "h1 h3", "far": "h4 h6"}


def test_a_job_that_a_detour_slows_is_harmed_but_not_one_that_slows_elsewhere(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(costs, "_SUSPECT_S", 0.0)
    monkeypatch.setattr(costs, "_SAMPLE_EVERY_S", 0.0)
    monkeypatch.setattr(costs, "_SAMPLES_OF_A_CHANGE", 1)
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}) as cut:
        for name, hosts in JOBS.items():
            daemon.submit(ring_request(name, hosts, size_bytes=1e7))
        crossed = daemon.pipeline.replanner.outcome.routes_of
        gpt, t5 = (
            {hop for route in crossed(job).values() for path, _ in route for hop in path}
            for job in ("gpt", "t5")
        )
        cable = next(FABRIC.links[hop // 2] for hop in gpt if FABRIC.channels[hop].src[0] == "s")
        assert cable not in {FABRIC.links[hop // 2] for hop in t5}
        read = []
        daemon.pipeline.progress.period_s = lambda job: read.append(time.time()) or 1.0
        wait_for(lambda: read and read[-1] - read[0] > 2, "the usual paces")

        cut(cable.a, cable.b)
        incidents = daemon.pipeline.network_status.incidents
        wait_for(lambda: [each for each in incidents.latest if each.link == cable], "the cut")
        daemon.measure(gpt=1.5, t5=1.25, far=1.25)

        def delays():
            (lost,) = (each for each in incidents.latest if each.link == cable)
            return {each.job: each.delay_s for each in lost.costs}, lost.jobs

        wait_for(lambda: delays()[0].get("t5"), "the neighbour's cost")
        assert delays() == ({"gpt": 0.5, "t5": 0.25}, ("gpt", "t5"))


def test_a_job_that_stalls_beside_a_black_hole_is_harmed_but_not_one_out_of_its_reach(tmp_path):
    (link,) = FABRIC.links_between("l0", "s1")
    hole = Incident.of_link("black_hole", FABRIC, link, "it passes no packets", ["gpt"])
    with WebDaemon(tmp_path, FABRIC) as daemon:
        for name, hosts in JOBS.items():
            daemon.submit(ring_request(name, hosts))
        began = time.time() - 3
        daemon.pipeline.progress.stalled_s = lambda _: time.time() - began
        daemon.find(hole)

        def stopped():
            (found,) = (each for each in daemon.state().incidents if each.kind == "black_hole")
            return {each.job for each in found.costs if each.summary.startswith("stopped for")}

        wait_for(lambda: "t5" in stopped(), "the job that lost its acknowledgements")
        assert stopped() == {"gpt", "t5"}
