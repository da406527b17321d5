from dataclasses import replace

import pytest

from hocket.controller.api.messages import submit_request
from hocket.controller.telemetry import load, verification
from hocket.emulation.waiting import wait_for
from hocket.traffic.profile import Profile
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_job_that_is_being_learned_or_checked_is_not_taken_for_background(
    tmp_path, monkeypatch, is_routed
):
    monkeypatch.setattr(load, "WINDOW_S", 0.02)
    fabric = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=1)
    job = ring("gpt", "h0 h1", size_bytes=1e3)
    if is_routed:
        monkeypatch.setattr(verification, "_is_checkable", lambda record: True)
    else:
        job = replace(job, profile=Profile(2, ()))

    with LocalDaemon(tmp_path, fabric) as daemon:

        def crowded_leaves():
            links = (fabric.links[link] for link in daemon.pipeline.links.usable_bps)
            return {end for link in links for end in (link.a, link.b) if end in fabric.hosts_at}

        daemon.call("SubmitJob", submit_request(job))
        wait_for(lambda: ("gpt" in daemon.pipeline.replanner.outcome.jobs) == is_routed, "a plan")
        monkeypatch.setattr(daemon.pipeline.meter, "rate_bps", lambda *_: 8e6)
        assert wait_for(crowded_leaves, "background traffic") == {fabric.edge_of("h2")}

        monkeypatch.setattr(load, "NEW_FOR_S", 0.0)
        wait_for(lambda: crowded_leaves() == set(fabric.hosts_at), "a job never learned to count")
