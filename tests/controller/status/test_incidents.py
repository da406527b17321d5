"""An incident is the same in the command, the RPC, the page's data and the metrics."""

import json

from hocket.controller.web.metrics import MOST_COMPONENTS
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetStateRequest
from support.commands import hocket
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def test_a_cut_link_is_one_incident_everywhere_with_the_jobs_that_crossed_it(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}) as cut:
        daemon.submit(ring_request("gpt", "h0 h2"))
        assert not daemon.state().incidents
        route = next(iter(daemon.pipeline.replanner.outcome.routes_of("gpt").values()))
        _, leaf, spine, *_ = FABRIC.nodes_of(route[0].path)
        cut(leaf, spine)
        (first,) = wait_for(lambda: list(daemon.state().incidents), "the incident")
        wait_for(lambda: daemon.state().incidents[0].jobs, "the jobs that it harmed")

        status = hocket("status", "--json", "--controller", daemon.address)
        (shown,) = json.loads(status.stdout)["incidents"]
        assert (shown["kind"], shown["jobs"]) == ("link_down", ["gpt"])
        assert sorted(shown["link"]) == [leaf, spine]
        assert (shown["id"], shown["began_unix_seconds"]) == (first.id, first.began_unix_seconds)
        assert [each["summary"] for each in daemon.data("live")["incidents"]] == [first.summary]
        assert daemon.series("hocket_incidents", kind="link_down", component=first.component) == [1]


def test_a_switch_is_an_incident_once_it_has_left_and_until_it_returns(tmp_path):
    with WebDaemon(tmp_path, FABRIC, policy="ecmp") as daemon:

        def away():
            return {each.component for each in daemon.state().incidents}

        assert not away()
        with counting_switches(daemon, {}):
            pass
        wait_for(lambda: away() == set(FABRIC.switches), "the switches to be missed")
        with counting_switches(daemon, {}):
            assert not away()


def test_an_incident_that_nobody_asked_about_is_kept_after_it_ends(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon:
        pipeline = daemon.pipeline
        daemon.in_loop(pipeline.errors.current.update, {"test": "could not test"})
        wait_for(lambda: pipeline.network_status.incidents._log.open, "a review")
        daemon.in_loop(pipeline.errors.current.clear)
        state = daemon.call("GetState", GetStateRequest(with_ended_incidents=True))
        (ended,) = state.ended_incidents
        assert ended.began_unix_seconds < ended.ended_unix_seconds
        assert not state.incidents


def test_the_metric_is_bounded_and_keeps_names_as_text(tmp_path):
    names = [f'a"}} 1\n\\{index}' for index in range(3 * MOST_COMPONENTS)]
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.in_loop(daemon.pipeline.errors.current.update, dict.fromkeys(names, "failed"))
        counts = daemon.series("hocket_incidents")
        assert (len(counts), sum(counts)) == (MOST_COMPONENTS + 1, len(names))
        assert daemon.series("hocket_incidents", component=names[0]) == [1]


def test_flows_that_a_cut_leaves_with_no_route_are_not_called_moved(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}) as cut:
        daemon.submit(ring_request("gpt", "h0 h2"))
        cut("l0", "h0")
        (link,) = FABRIC.links_between("l0", "h0")
        jobs = wait_for(lambda: daemon.data(f"link/{link}")["taken_off"]["jobs"], "the replan")
        assert jobs == [["gpt", 0, 2]]
