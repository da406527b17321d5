"""Which servers incidents put at fault, and how the loop keeps an outage from clearing them."""

import json
from unittest.mock import Mock

import grpc
import pytest

from hocket.formats.errors import InputError
from hocket.integrations import scheduler
from hocket.integrations.health import Cap, ServerHealth, faults_in
from hocket.integrations.scheduler import Bridge, SchedulerError
from hocket.proto.v1.batch_pb2 import GetFabricReply, SyncJobsReply
from hocket.proto.v1.controller_pb2 import Incident, State
from hocket.topology.document import fabric_from_document
from support.slurm import LEAF_OF, fabric_document

FABRIC = fabric_from_document(fabric_document())


def on_nic(kind, nic):
    return Incident(id=f"{kind}/{nic}", kind=kind, link=[nic, LEAF_OF[nic[:2]]], hosts=[nic])


def test_only_a_fault_of_its_own_nic_is_a_servers():
    innocent = [
        on_nic("congestion", "n1-0"),
        Incident(kind="link_down", link=["left", "spine"]),
        *(Incident(kind=kind, hosts=["n1-0"]) for kind in ("hang", "crash", "late_rank")),
        Incident(kind="node_silent", component="n1"),
    ]
    guilty = [
        on_nic("slow_link", "n2-0"),
        on_nic("lossy_link", "n3-0"),
        on_nic("link_down", "n3-1"),
    ]
    faults = faults_in(innocent + guilty, FABRIC)
    assert [(name, each.kind) for name, each in faults.items()] == [
        ("n3", "link_down"),
        ("n2", "slow_link"),
    ]


def test_a_fault_must_last_to_count_and_stay_away_to_be_over():
    health, down = ServerHealth(confirm_s=10, recover_s=100), [on_nic("link_down", "n1-0")]
    silent = [Incident(kind="node_silent", component="n1")]
    story = [(0, down), (5, []), (12, down), (22, down), (121, []), (122, []), (130, silent)]
    verdicts = [health.review(incidents, FABRIC, now) for now, incidents in story]
    assert [now for (now, _), each in zip(story, verdicts, strict=True) if each.faults] == [22]
    assert [each.is_sound("n1") for each in verdicts] == [False] * 5 + [True, False]
    assert [each.is_sound("n2") for each in verdicts] == [False] * 4 + [True] * 3


def test_no_server_is_sound_until_a_new_survey_has_covered_the_fabric_for_long_enough():
    health = ServerHealth(confirm_s=10, recover_s=100)
    covered = {0: 32, 100: 31, 110: 32, 120: 0, 200: 20, 300: 32, 399: 32, 400: 32}
    sound = [at for at, n in covered.items() if health.review([], FABRIC, at, n).is_sound("n1")]
    assert sound == [100, 110, 400]


def test_a_server_is_not_sound_while_its_leaf_is_away():
    away = Incident(kind="switch_away", component="left", switches=["left"])
    verdict = ServerHealth(0, 0).review([away], FABRIC, 0)
    assert (list(filter(verdict.is_sound, LEAF_OF)), verdict.faults) == (["n2", "n4"], {})


def test_the_cap_counts_the_servers_that_are_out_already():
    down = [on_nic("link_down", f"{name}-0") for name in ("n1", "n2", "n3")]
    restarted, watched = (ServerHealth(0, wait_s).review(down, FABRIC, 0) for wait_s in (100, 0))
    two = Cap.parse("50%")
    assert restarted.removals({"n4"}, LEAF_OF, two) == ([], ["n1"], ["n2", "n3"])
    assert watched.removals({"n4"}, LEAF_OF, two) == (["n4"], ["n1", "n2"], ["n3"])
    assert watched.removals({"n1", "n2"}, LEAF_OF, Cap.parse("1")) == ([], [], ["n3"])
    assert watched.removals((), {"n3"}, two) == ([], ["n3"], [])


def test_a_cap_is_a_count_or_a_percentage():
    caps = {"0": 0, " 7 ": 7, "0%": 0, "0.01%": 1, "2.9 %": 29, "100%": 1000}
    assert {text: Cap.parse(text).of(1000) for text in caps} == caps
    for text in ("", "-1", "0.5", "101%", "five"):
        with pytest.raises(InputError, match="not a count or a percentage"):
            Cap.parse(text)


class AwayError(grpc.RpcError):
    def code(self):
        return grpc.StatusCode.DEADLINE_EXCEEDED

    def details(self):
        return "frozen"


def test_a_controller_that_comes_back_knowing_nothing_clears_nothing_at_once(monkeypatch):
    cluster, controller, clock = Mock(), Mock(), Mock()
    controller.SyncJobs.return_value = SyncJobsReply()
    controller.GetFabric.return_value = GetFabricReply(document=json.dumps(fabric_document()))
    controller.GetState.return_value = State()
    monkeypatch.setattr(scheduler, "time", clock)
    bridge = Bridge(cluster, controller, ServerHealth(0, 100))

    def round_at(now, trouble=None):
        clock.monotonic.return_value, controller.GetState.side_effect = now, trouble
        assert bridge.sync() == (not trouble)
        (view,) = cluster.act.call_args.args
        return view and view.health.is_sound("n1")

    story = round_at(0), round_at(100), round_at(110, AwayError), round_at(500), round_at(600)
    assert story == (False, True, None, False, True)
    assert controller.GetFabric.call_count == 1

    cluster.read.side_effect = SchedulerError("no answer")
    assert (bridge.sync(), controller.SyncJobs.call_count) == (False, 5)
