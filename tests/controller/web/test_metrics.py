import pytest

from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from support.fabrics import spelled_out
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

JOB = 'a"} 1 \\n<b>{x="\\'
SPINE = 's"\\n,é'
FABRIC = spelled_out({"h0": "l0", "h1": "l1"}, f"l0-{SPINE} l1-{SPINE} l0-s1 l1-s1")
(UPLINK,) = FABRIC.links_between("l0", SPINE)
(DEAD,) = FABRIC.links_between("l0", "s1")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with (
        WebDaemon(tmp_path_factory.mktemp("metrics"), FABRIC) as daemon,
        counting_switches(daemon, {2 * UPLINK: 4e6}, [DEAD]),
    ):
        yield daemon


def test_a_jobs_series_keep_its_name_and_end_with_it(daemon):
    daemon.submit(ring_request(JOB, "h0 h1"))
    wait_for(lambda: daemon.series("hocket_job_installed", training_job=JOB) == [1], "its paths")
    assert daemon.series("hocket_job_ideal_seconds") == [daemon.job(JOB).ideal_seconds]
    assert daemon.series("hocket_job_iteration_seconds") == []
    assert daemon.series("hocket_replan_causes_total", cause="job_arrived") == [1]
    daemon.call("FinishJob", FinishJobRequest(job=JOB))
    wait_for(lambda: daemon.series("hocket_jobs") == [0], "the job to end")
    assert not [sample for sample in daemon.samples() if JOB in sample.labels.values()]


def test_switches_and_links_are_as_the_switches_report_them(daemon):
    uplink = str(FABRIC.links[UPLINK])
    sent = "hocket_link_sent_bytes_total"
    wait_for(lambda: any(daemon.series(sent, link=uplink, sender="l0")), "a counter to rise")
    (probes_alone,) = daemon.series(sent, link=uplink, sender=SPINE)
    assert probes_alone < 1000
    assert daemon.series("hocket_link_rate_bytes_per_second", link=uplink) == [1.25e6]
    assert daemon.series("hocket_switch_connected", switch=SPINE) == [1]
    counts = [daemon.series(f"hocket_echo_{name}") for name in ("nodes", "links", "links_covered")]
    assert counts == [[0], [len(FABRIC.links) - 1], [0]]
    out_of_use = [s.labels for s in daemon.samples() if s.name == "hocket_link_out_of_use"]
    assert out_of_use == [{"link": str(FABRIC.links[DEAD]), "reason": "down"}]
