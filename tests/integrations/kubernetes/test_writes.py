"""What the bridge writes, given what it has watched. `test_cluster.py` has the real API server."""

from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event

import pytest

from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.integrations.health import Cap, Verdict
from hocket.integrations.kubernetes import keys, nodes
from hocket.integrations.kubernetes.api import RefusalError
from hocket.integrations.kubernetes.cluster import Cluster, Options
from hocket.integrations.kubernetes.domains import domains_of
from hocket.integrations.kubernetes.mirror import Mirror
from hocket.integrations.scheduler import SchedulerError, View
from hocket.proto.v1.controller_pb2 import Incident, State
from hocket.topology.document import fabric_from_document
from support.fabrics import AWKWARD, generated
from support.pods import indexed_pod

RAILS = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2, rails=2)
DOWN = Incident(id="link_down/h2", kind="link_down", summary="it is down", hosts=["h2"])


def node(name, version=1, spec=None, **metadata):
    identity = {"name": name, "uid": name, "resourceVersion": str(version)}
    return {"metadata": identity | metadata, "spec": spec or {}}


class ScriptedApi:
    """It lists what it was given, and notes writes without making them."""

    def __init__(self, **lists):
        self.lists, self.writes, self.refusals = lists, [], {}
        self.changes = SimpleQueue()

    def pages(self, path, _):
        if (items := self.lists.get(path.rpartition("/")[2], [])) is None:
            raise RefusalError(404, "there is no such CRD")
        yield {"metadata": {"resourceVersion": "10"}, "items": items}

    @contextmanager
    def watch(self, *_):
        yield iter(self.changes.get, None)

    def call(self, method, path, body=None, kind=None):
        self.writes.append((path.rpartition("/v1/")[2], body))
        if status := self.refusals.get(self.writes[-1][0]):
            raise RefusalError(status, "it is not allowed")
        return node("reply", version=0)


def view(faults=(), incidents=(), has_watched=True):
    return View(
        RAILS,
        State(incidents=incidents),
        Verdict(dict(faults), frozenset(dict(faults)), has_watched, 4),
    )


def writes_for(api, options, seen):
    cluster = Cluster(api, options)
    cluster.read()
    cluster.act(seen)
    return api.writes


def test_a_fat_tree_has_racks_pods_and_one_core_whatever_is_down():
    fabric = generated("fat-tree", k=4)
    domains = domains_of(fabric)
    assert [len({own[tier] for own in domains.values()}) for tier in range(3)] == [8, 4, 1]
    assert all(domains[name][0] == fabric.edge_of(name) for name in fabric.hosts)
    assert domains_of(fabric.with_down(range(len(fabric.links)))) == domains


@pytest.mark.parametrize("name", AWKWARD)
def test_the_domains_of_any_fabric_make_a_tree(name):
    domains = domains_of(AWKWARD[name])
    assert domains.keys() == AWKWARD[name].servers.keys()
    parents = {
        (tier, own[tier], own[tier + 1]) for own in domains.values() for tier in range(len(own) - 1)
    }
    assert len(parents) == len({each[:2] for each in parents}) > 0


def test_leaves_that_are_cabled_to_each_other_are_racks_of_one_domain():
    links = [["a", "left"], ["b", "right"], ["left", "right"]]
    fabric = fabric_from_document({"hosts": ["a", "b"], "links": links, "link_rate": "1Gbps"})
    assert domains_of(fabric) == {"a": ("left", "left"), "b": ("right", "left")}


def test_any_switchs_name_gives_a_valid_value_of_its_own():
    names = ["leaf 1", "leaf/1", "leaf-1", "Leaf-1", "-", "叶", "x" * 64, "x" * 65]
    for convert in (keys.label_value, keys.object_name):
        values = list(map(convert, names))
        assert len(set(values)) == len(names)
        assert keys.label_keys(",".join(values)) == tuple(values)
    for bad in ("a/b/c", "Example.com/leaf", "leaf,leaf", "-"):
        with pytest.raises(InputError):
            keys.label_keys(bad)


def test_only_labels_that_hocket_wrote_are_removed():
    marked = {"labels": {"old": "l0", "theirs": "x"}, "annotations": {"hocket/labels": "old"}}
    api = ScriptedApi(
        nodes=[node("cpu", labels={"new": "x"}), node("gone", **marked), node("server2", **marked)]
    )
    written = {
        path: body["metadata"]["labels"]
        for path, body in writes_for(api, Options(("new",)), view())
    }
    assert written == {"nodes/gone": {"old": None}, "nodes/server2": {"old": None, "new": "l2"}}


def test_taints_are_opt_in_and_those_left_over_go():
    left = {"taints": [{"key": keys.TAINT, "effect": "NoSchedule"}]}
    api = ScriptedApi(nodes=[node("server0", spec=left), node("server1")])
    written = dict(writes_for(api, Options(), view({"server1": DOWN})))
    assert written.keys() == {"nodes/server0", "nodes/server1/status"}
    assert written["nodes/server0"]["spec"] == {"taints": []}


def test_the_room_of_a_recovered_node_is_not_used_until_its_taint_is_gone():
    left = {"taints": [{"key": keys.TAINT, "effect": "NoSchedule"}]}
    known = {
        "server0": nodes.node_from(node("server0", spec=left)),
        "server1": nodes.node_from(node("server1")),
    }
    health = view({"server1": DOWN}).health
    assert nodes.removals_of(known, health, Cap.parse("1"))[:2] == (["server0"], [])
    assert nodes.removals_of(known, health, Cap.parse("2"))[:2] == (["server0"], ["server1"])


def test_a_condition_is_not_rewritten_for_new_figures_nor_cleared_by_a_new_controller():
    condition = {"type": "FabricFault", "status": "True", "message": f"it was worse [{DOWN.id}]"}
    faulty = [node("server1") | {"status": {"conditions": [condition]}}]
    for seen in (view({"server1": DOWN}), view(has_watched=False), None):
        assert writes_for(ScriptedApi(nodes=faulty), Options(), seen) == []
    assert len(writes_for(ScriptedApi(nodes=faulty), Options(), view())) == 1


def test_a_link_between_switches_warns_the_jobs_that_it_harms():
    pods = [indexed_pod(name, 0, "server0", uid=name) for name in ("harmed", "spared")]
    for number, pod in enumerate(pods):
        pod["metadata"] |= {"uid": str(number), "resourceVersion": "1"}
    cluster = Cluster(api := ScriptedApi(pods=pods), Options())
    harmed = cluster.read().jobs[0].id
    lossy = Incident(
        id="lossy_link/x", kind="lossy_link", summary="é" * 900, jobs=[harmed, "slurm-1"]
    )
    cluster.act(view(incidents=[lossy]))
    ((path, event),) = api.writes
    assert (path, event["regarding"]["name"], event["reason"]) == (
        "namespaces/ml/events",
        "harmed",
        "LossyLink",
    )
    assert event["note"] == "é" * 512


def test_a_refusal_or_a_missing_crd_stops_nothing_else():
    api = ScriptedApi(nodes=[node("server0"), node("server1")], hypernodes=None)
    api.refusals["nodes/server0"] = 403
    cluster = Cluster(api, Options(("leaf",), hypernodes=True))
    for _ in range(2):
        cluster.read()
        with pytest.raises(SchedulerError, match="refused"):
            cluster.act(view())
    assert [path for path, _ in api.writes] == ["nodes/server0", "nodes/server1", "nodes/server1"]


def test_no_jobs_are_given_while_the_pods_cannot_be_read():
    with pytest.raises(SchedulerError):
        Cluster(ScriptedApi(pods=None), Options()).read()


def test_a_watch_that_lags_does_not_undo_a_write_nor_a_late_reply_a_deletion():
    api = ScriptedApi(nodes=[node("a"), node("b")])
    mirror = Mirror(api, nodes.PATH, nodes.node_from, Event())
    mirror.tried.wait()
    mirror.note_write(node("a", 12, labels={"is": "written"}))
    api.changes.put({"type": "MODIFIED", "object": node("a", 11)})
    api.changes.put({"type": "DELETED", "object": node("b", 14)})
    wait_for(lambda: len(mirror.items()) == 1, "the deletion")
    mirror.note_write(node("b", 13))
    assert [each.labels for each in mirror.items()] == [{"is": "written"}]
